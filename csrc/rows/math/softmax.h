// The softmax of one row, which every function of one operand starts from.
//
// The sum of the weights is kept as 1 + rest, with `rest` summed without the top class. So a nearly
// one-hot row loses nothing: its log-sum is log1p(rest), and no term cancels another.
#pragma once

#include "rows/math/second_order.h"

namespace pn {
namespace {

template <class T, Precision kPrecision>
struct SoftmaxSummariser {
  struct Summary {
    T top, rest, error;  // `error` is what `rest` has lost to rounding, from Precision::kFull on
    T moment;            // the sum of weight times gap, or 0 with Precision::kFinest
  };
  static constexpr int kLongestTile = kPrecision >= Precision::kFull ? 16 : 32;
  static constexpr ElementOf<T> kOne = kWeightOfTop<T>;

  Scale<T> scale;

  PN_FUNCTION Summary empty() const { return {kLowest<T>, -kOne, 0, 0}; }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    T top = kLowest<T>, rest = 0, error = 0, ties = -kOne, moment = 0;
    tile.each([&](int i) PN_INLINED { top = highest(scale.shrunk(tile[i].p), top); });
    tile.each([&](int i) PN_INLINED {
      const Weight<T> w = scale.template weigh<kPrecision>(scale.shrunk(tile[i].p), top);
      const T of_other = zero_where(w.gap == 0, w.value);
      const Pair<T> sum = exact_sum(rest, of_other);
      rest = sum.hi, ties = ties + (w.value - of_other);
      if constexpr (kPrecision == Precision::kFinest) {
        error = error + (kIsSingle<T> ? sum.lo : sum.lo + w.lacking);
      } else {
        moment = fused(w.value, w.gap, moment);
      }
    });
    return {top, rest + ties, error, moment};
  }

  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    const auto a_leads = a.top >= b.top;
    const auto high = [&](T of_a, T of_b) PN_INLINED { return pick(a_leads, of_a, of_b); };
    const T top = high(a.top, b.top);
    const Weight<T> low = scale.template weigh<kPrecision>(high(b.top, a.top), top);
    const T shrinking = low.value * (1 / kOne),
            added = fused(shrinking, high(b.rest, a.rest), low.value);
    const Pair<T> rest = exact_sum(high(a.rest, b.rest), added);
    T error = fused(shrinking, high(b.error, a.error), high(a.error, b.error) + rest.lo);
    if constexpr (!kIsSingle<T> && kPrecision == Precision::kFinest)
      error = fused(low.lacking, fused(high(b.rest, a.rest), T(1 / kOne), T(1)), error);
    const T moment = fused(added, low.gap, shrinking * high(b.moment, a.moment));
    return {top, rest.hi, kPrecision >= Precision::kFull ? error : T(0),
            high(a.moment, b.moment) + moment};
  }
};

template <class T, Precision kInFloat>
constexpr Precision kPrecisionFor = kIsSingle<T> ? kInFloat : Precision::kFull;

template <class T>
struct Softmax {
  T kind, top, rest;
  T log_sum;  // NaN for an undefined row
  T inverse;  // a weight times this is a probability
  T mean;     // of the scaled gaps

  template <Precision kPrecision, class Team>
  static PN_FUNCTION Softmax of(Team& team) {
    const Scale<T> scale(team.job);
    return from(scale, summary_of_row<kOfP>(
                           team, SoftmaxSummariser<T, kPrecisionFor<T, kPrecision>>{scale}));
  }

  template <class Summary>
  static PN_FUNCTION Softmax from(const Scale<T>& scale, const Summary& s) {
    constexpr ElementOf<T> kUnit = 1 / kWeightOfTop<T>;
    const T rest = (s.rest + s.error) * kUnit, inverse = kUnit / (1 + rest);
    // In float, weights that have underflowed must not matter, and no gap may overflow.
    const auto is_regular = kIsSingle<T>
                                ? all(rest >= T(kLeastRest), magnitude(s.top) < kHugeDifference<T>)
                                : rest >= 0;
    return {pick(is_regular, T(kRegular), T(kUndefined)),
            s.top,
            rest,
            pick(rest >= 0, log1p_of(rest), not_a_number<T>()),
            inverse,
            scale.scaled(s.moment) * inverse};
  }

  PN_FUNCTION void adopt(const FromFloat<T>& factors) {
    top = top * factors.of_logits, inverse = inverse * factors.of_inverses;
  }

  PN_FUNCTION T log_probability(const Scale<T>& scale, T logit) const {
    return scale.scaled(scale.boosted(scale.shrunk(logit) - top)) - log_sum;
  }
  // The mean is negative, so nothing cancels.
  PN_FUNCTION T entropy() const { return log_sum - mean; }

  // Returns the probability of a class, and the entropy's slope there divided by that probability.
  template <Precision kPrecision>
  PN_FUNCTION Pair<T> at(const Scale<T>& scale, T logit) const {
    const Weight<T> w = scale.template weigh<kPrecision>(scale.shrunk(logit), top);
    return {w.value * inverse, mean - scale.scaled(w.gap)};
  }
  PN_FUNCTION auto is_lone_top(const Scale<T>& scale, T logit) const {
    return all(scale.shrunk(logit) == top, rest < 1);
  }
  // The gradient own - P (own + others) at a lone top class, in a form that does not cancel.
  PN_FUNCTION T slope_at_top(T own, T others) const {
    return fused(own, rest, -others) * (inverse * kWeightOfTop<T>);
  }
};

}  // namespace
}  // namespace pn
