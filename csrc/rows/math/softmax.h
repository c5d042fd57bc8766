// The softmax of one row, which every function of one operand starts from.
//
// The sum of the weights is kept as 1 + rest, with `rest` summed without the top class. So a nearly
// one-hot row loses nothing: its log-sum is log1p(rest), and no term cancels another.
#pragma once

#include "rows/math/second_order.h"
#include "rows/math/top_apart.h"

namespace pn {
namespace {

// It summarises the classes other than the top one.
// With kHasRoughTiles, only its merges have kPrecision.
template <class T, Precision kPrecision, bool kHasRoughTiles = false>
struct WeightSummariser {
  struct Summary {
    T top, sum, error;  // `error` is what `sum` has lost to rounding, from Precision::kFull on
    T moment;           // the sum of weight times gap, with Precision::kMiddle or in double
  };
  static constexpr int kLongestTile = kPrecision >= Precision::kFull && !kHasRoughTiles ? 16 : 32;
  static constexpr ElementOf<T> kOne = kWeightOfTop<T>;
  static constexpr bool kHasMoment =
      kPrecision == (kIsSingle<T> ? Precision::kMiddle : Precision::kFull);

  Scale<T> scale;

  static PN_FUNCTION TopClass<T> no_class() { return {-infinity<T>(), 0}; }
  PN_FUNCTION Summary empty() const { return {kLowest<T>, 0, 0, 0}; }
  PN_FUNCTION Summary of_one(TopClass<T> one) const {
    return {highest(one.p, T(kLowest<T>)), zero_where(one.p == -infinity<T>(), T(kOne)), 0, 0};
  }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile, TopClass<T>& held) const {
    T logits[Tile::kCapacity], top = kLowest<T>;
    tile.each([&](int i) PN_INLINED {
      logits[i] = held.exchange({scale.prescaled(tile[i].p), 0}).p, top = highest(logits[i], top);
    });
    return about(top, tile, logits);
  }
  template <class Tile>
  PN_FUNCTION Summary about(T top, const Tile& tile, const T* logits) const {
    // A tile has too few classes for those far below its top to matter. So the error that grows
    // with the gap is harmless there, unless a GPU's rough exponential adds to it.
    constexpr Precision kInTile =
        kHasRoughTiles || (kIsCpuFloat<T> && kPrecision == Precision::kFull) ? Precision::kMiddle
                                                                             : kPrecision;
    // The top's own weight is added last, so that it rounds fewer of the small ones.
    constexpr bool kIsExact = kPrecision == Precision::kFinest;
    Summary s = {top, kIsExact ? 0 : -kOne, 0, 0};
    tile.each([&](int i) PN_INLINED {
      const Weight<T> w = scale.template weigh<kInTile>(logits[i], top);
      const Pair<T> sum = exact_sum(s.sum, w.value);
      s.sum = sum.hi;
      if constexpr (kIsExact) s.error = s.error + (kIsSingle<T> ? sum.lo : sum.lo + w.lacking);
      if constexpr (kHasMoment) s.moment = fused(w.value, w.gap, s.moment);
    });
    if constexpr (!kIsExact) s.sum = s.sum + kOne;
    return s;
  }

  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    const auto a_leads = a.top >= b.top;
    const auto high = [&](T of_a, T of_b) PN_INLINED { return pick(a_leads, of_a, of_b); };
    const T top = high(a.top, b.top), low_sum = high(b.sum, a.sum);
    const Weight<T> low = scale.template weigh<kPrecision>(high(b.top, a.top), top);
    const T shrinking = low.value * (1 / kOne), added = shrinking * low_sum;
    const Pair<T> sum = exact_sum(high(a.sum, b.sum), added);
    T error = fused(shrinking, high(b.error, a.error), high(a.error, b.error) + sum.lo);
    if constexpr (kPrecision == Precision::kFinest)
      error = error + fused(low.lacking, low_sum * (1 / kOne), fused(shrinking, low_sum, -added));
    const T moment = fused(added, low.gap, shrinking * high(b.moment, a.moment));
    return {top, sum.hi, kPrecision >= Precision::kFull ? error : T(0),
            kHasMoment ? high(a.moment, b.moment) + moment : T(0)};
  }
};

template <class T, Precision kPrecision>
using SoftmaxSummariser = TopApart<T, WeightSummariser<T, kPrecision>>;

template <class T>
struct Softmax {
  T kind, top;
  T log_sum;  // NaN for an undefined row. Most derivatives do without it, and leave it 0.
  T inverse;  // a weight about the top times this is a probability
  T mean;     // of the scaled gaps
  // The other classes are weighed about the second highest logit, and then shrunk to the top's
  // scale. `sum` and `moment` are `rest` and `mean` before that.
  T second, sum, moment;
  SplitWeight<T> shrinking;

  template <Precision kInFloat, class Team>
  static PN_FUNCTION Softmax of(Team& team) {
    constexpr Precision kPrecision = kIsSingle<T> ? kInFloat : Precision::kFull;
    const Scale<T> scale(team.job);
    const auto s = summary_of_row<kOfP>(team, SoftmaxSummariser<T, kPrecision>{{scale}});
    return from<Precision::kFull>(scale, s.top.p, s.rest, team.job.order == 0);
  }

  template <Precision kPrecision, class Summary>
  static PN_FUNCTION Softmax from(const Scale<T>& scale, T top, const Summary& others,
                                  bool needs_log) {
    constexpr ElementOf<T> kUnit = 1 / kWeightOfTop<T>;
    Softmax s;
    s.top = top, s.second = others.top, s.sum = (others.sum + others.error) * kUnit;
    s.shrinking = scale.template split_weight<kPrecision>(s.second, top);
    const T rest = s.shrinking(s.sum), of_top = 1 / (1 + rest);
    s.inverse = of_top * kUnit;
    s.moment = scale.scaled(fused(s.sum, s.gap_of_second(scale), others.moment * kUnit)) * of_top;
    s.mean = s.shrinking(s.moment);

    const auto is_defined = all(s.sum >= 0, magnitude(top) < infinity<T>());
    s.log_sum = 0;
    if (needs_log) s.log_sum = pick(is_defined, log1p_of(rest), not_a_number<T>());
    s.kind = pick(is_defined, regular_unless_huge(top), T(kUndefined));
    return s;
  }

  PN_FUNCTION void adopt(const FromFloat<T>& factors) {
    top = top * factors.of_logits, second = second * factors.of_logits;
    inverse = inverse * factors.of_inverses;
    shrinking = factors.split_weight(shrinking, second, top);
  }

  PN_FUNCTION T gap_of_second(const Scale<T>& scale) const {
    return scale.within_reach(scale.rescaled(second - top));
  }
  PN_FUNCTION T log_probability(const Scale<T>& scale, T logit) const {
    return scale.scaled(scale.rescaled(scale.prescaled(logit) - top)) - log_sum;
  }
  // The mean is negative, so nothing cancels.
  PN_FUNCTION T entropy() const { return log_sum - mean; }

  // In a gradient, a class above this prescaled logit is the lone top one, and has a formula of its
  // own. A near tie has no such class.
  PN_FUNCTION T lone_top_limit(const Scale<T>& scale) const {
    const auto leads = scale.scaled(gap_of_second(scale)) < T(-kLeadOfLoneTop);
    return pick(leads, halfway(second, top), infinity<T>());
  }
  // The gradient own - P (own + others) at a lone top class, in a form that does not cancel.
  PN_FUNCTION T slope_at_top(T own, T others) const {
    return (shrinking(own * sum) - others) * probability_of_top();
  }
  PN_FUNCTION T probability_of_top() const { return inverse * kWeightOfTop<T>; }

  // For second derivatives: the probability of any class, and the entropy's slope there over that.
  PN_FUNCTION Pair<T> at(const Scale<T>& scale, T logit) const {
    const Weight<T> w = scale.template weigh<Precision::kFull>(scale.prescaled(logit), top);
    return {w.value * inverse, mean - scale.scaled(w.gap)};
  }
};

// Gives P x for the classes other than a lone top one, even where P itself would underflow. It is
// times(weight(logit), folded(x)), and what is folded must not be larger than about `size`.
template <class T>
class OtherClasses {
 public:
  // Weights below `harmless` times the second highest one may be taken for 0.
  PN_FUNCTION OtherClasses(const Softmax<T>& s, const Scale<T>& scale, T size,
                           T harmless = T(kHarmlessWeight))
      : second_(s.second),
        inverse_(s.inverse),
        shrinking_(s.shrinking),
        flushing_(scale, s.shrinking(size * s.inverse), harmless) {}

  template <Precision kPrecision>
  PN_FUNCTION Weight<T> weight(T logit) const {
    return flushing_.scale.template weigh<kPrecision>(flushing_.scale.prescaled(logit), second_);
  }
  PN_FUNCTION T folded(T x) const {
    if constexpr (!kIsSingle<T>) return x;
    if constexpr (!kIsCpuFloat<T>) return shrinking_(x * inverse_);
    return x * (shrinking_.value * (shrinking_.unit * flushing_.undo) * inverse_);
  }
  PN_FUNCTION T times(const Weight<T>& w, T x) const {
    if constexpr (kIsSingle<T>) return w.value * x;
    return shrinking_(w.value * inverse_ * x);
  }

 private:
  T second_, inverse_;
  SplitWeight<T> shrinking_;
  Flushing<T> flushing_;
};

}  // namespace
}  // namespace pn
