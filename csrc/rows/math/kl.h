// KL(P || Q). Its gradient is P (mean of u - u) toward p, and Q - P toward q.
#pragma once

#include "rows/math/double_comparison.h"
#include "rows/math/float_comparison.h"

namespace pn {
namespace {

// KL in float32, from the excess of GapSummariser.
template <class T>
struct FloatKl : FloatComparison<T> {
  using Mask = decltype(T() == T());
  using FloatComparison<T>::comparison, FloatComparison<T>::rest;

  T kl;
  Mask has_kl, is_same;  // The first says that `kl` and c meet their bounds.
  T spread;              // how far below the mean the least scaled u lies
  Mask is_narrow;        // That is within kWidestSpread.
  Mask rest_is_near;     // to the top class in u
  T expm1_of_rest;       // the sum of its weights in p times expm1 of the scaled u, if it is near

  template <class OfRest, class Summary>
  PN_FUNCTION FloatKl(const OfRest& of_rest, const Summary& summary)
      : FloatComparison<T>(of_rest.scale, summary) {
    constexpr bool kWide = OfRest::kWide;
    const Scale<T>& scale = of_rest.scale;
    const auto& r = summary.rest;
    const SplitWeight<T> shrunk = rest.shrinking;
    const T inverse = comparison.inverse, q_to_p = scale.exponential(this->log_ratio);
    // Each of the two parts takes the series where its v is small, and its weights elsewhere.
    const T v_top = -scale.scaled(this->mean), v = scale.scaled(rest.u * inverse);
    const T of_v = expm1mx<kWide>(v), near = fused(r.excess, (1 + v) + of_v, r.sum_p * of_v);
    rest_is_near = OfRest::is_near(v, r.excess, r.sum_p), expm1_of_rest = fused(r.sum_p, v, near);
    const T excess =
        select(magnitude(v_top) < kSeriesLimit<kWide>, expm1mx<kWide>(v_top),
               fused(this->q_of_top, q_to_p, T(-1)) - v_top) +
        select(rest_is_near, shrunk(near), fused(rest.in_q, q_to_p, -shrunk(r.sum_p * (1 + v))));
    kl = log1p_of(excess * inverse);
    // Where the excess overflows, KL is so large that the plain formula loses nothing.
    if (const auto is_moderate = excess < kHugeDifference<T>; !everywhere(is_moderate)) {
      kl = pick(is_moderate, kl,
                scale.scaled(this->log_ratio) + log_of_quotient(this->sum_q, this->sum_p));
    }
    comparison.c = kl - v_top, comparison.series_share = pick(kl < 1, T(1), T(0));

    // What follows tells whether float32 has met the bounds.
    is_same = all(this->has_one_difference, rest.u == 0, r.excess == 0);
    spread = scale.scaled((comparison.pivot.hi - this->least) + this->mean);
    // What the other classes would add to KL if they were not shrunk, or a little less.
    const T unshrunk = smaller(fused(r.sum_p * v, v, r.excess) * inverse, T(1));
    const T least_kl = larger(spread * T(1 / kWidestSpread), T(1)) * T(kLeastDivergence);
    const T moment = scale.scaled(r.largest_moment);
    is_narrow = spread <= (1 + kl) * T(kWidestSpread);
    const auto has_c =
        any(is_narrow, rest.is_slight_in_p, kl <= magnitude(comparison.c) * T(kMostCancellation));
    has_kl = all(has_c, any(is_same, larger(kl, unshrunk) >= least_kl), kl < T(kLargestDivergence),
                 spread < T(kLargestDivergence * kWidestSpread),
                 larger(shrunk(moment) * inverse, magnitude(v_top)) <= (1 + kl) * T(kLargestMoment),
                 moment <= (r.sum_p * (1 + kl) + r.excess) * T(kLargestMoment));
  }
};

struct Kl {
  static constexpr bool kIsHeavy = true, kUsesWideVectors = true;
  static constexpr int kReductionsInFloat = 1;

  template <class T>
  struct State {
    T kind, value;
    T mean;                    // of u, not yet scaled
    Comparison<T> comparison;  // about p's top class, or the gradient would cancel there
    Peak<T> peak;
    T depth_in_p;

    PN_FUNCTION void adopt(const FromFloat<T>& factors) {
      mean = mean * factors.of_logits, depth_in_p = depth_in_p * factors.of_logits;
      comparison.adopt(factors), peak.adopt(factors);
    }
  };

  // Returns P x, even where P would underflow and x is huge.
  template <class T>
  static PN_FUNCTION T times_probability(const Comparison<T>& c, const Weight<T>& w, T x,
                                         T undo = 1) {
    if constexpr (kIsSingle<T>) return w.value * (undo * c.inverse) * x;
    const T root = w.root * T(0x1p-32);
    return root * x * (root * (c.inverse * kWeightOfTop<T>));
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION State<T> find(Team& team) {
    if constexpr (kIsSingle<T>) {
      using OfRest = GapSummariser<T, Team::kReadsHalves, true>;
      const OfRest of_rest = {Scale<T>(team.job)};
      const auto summary = summary_of_row<kOfBoth>(team, TopApart<T, OfRest>{of_rest});
      return find_in_float(team.job, FloatKl<T>(of_rest, summary));
    } else {
      return find_in_double(team, DoubleComparison<T>::of(team));
    }
  }

  template <class T>
  static PN_FUNCTION State<T> find_in_float(const RowJob& job, const FloatKl<T>& found) {
    const Scale<T> scale(job);
    const auto& rest = found.rest;
    State<T> s = {found.kind, found.kl, found.mean, found.comparison, {}, 0};
    Comparison<T>& c = s.comparison;
    // There are two regimes. In an ordinary row, every class takes the same formula for its
    // gradient. In a peaked row, the top class has nearly all of P, and its gradient would cancel.
    // The other classes are then weighed about the highest of themselves, `depth_in_p` further
    // down.
    s.depth_in_p = zero_where(!rest.is_slight_in_p, rest.top_p - c.top_p);
    found.set_top_apart(scale, rest.is_slight_in_p, c, s.peak);
    // The top class's gradient is minus the sum of the others'. Toward q, that comes from a series
    // where the others lie near the top class in u, and from the two sums of weights elsewhere.
    s.peak.slopes[0] = smaller(scale.scaled(rest.u) * rest.sum_p, T(kHugeDifference<T>));
    s.peak.slopes[1] = pick(found.rest_is_near, -c.of_p * found.expm1_of_rest,
                            fused(c.of_p, rest.sum_p, -c.of_q * rest.sum_q));

    // Weights that underflow must not be all of the top class's gradient.
    const T at_top = pick(rest.is_slight_in_p, s.peak.slopes[0], scale.scaled(found.mean));
    const T least = fused(found.spread, T(1 / kWidestSpread), 1 + found.kl) * T(kLeastTopSlope);
    const auto has_slopes = any(found.is_same, rest.sum_p == 0, magnitude(at_top) >= least);
    // A CPU may drop weights that are too small to show beside the largest slope.
    const T in_q = pick(rest.is_slight_in_p, magnitude(s.peak.slopes[1]), found.kl);
    const T largest_u = found.spread + found.kl + T(kDeepestGap) - scale.scaled(s.depth_in_p);
    s.peak.harmless = smaller(smaller(magnitude(at_top), in_q) * c.inverse / largest_u, T(1)) *
                      T(kHarmlessWeight);
    // The two parts of its gradient toward q must not cancel.
    const T part =
        c.of_p * rest.sum_p * pick(found.rest_is_near, magnitude(scale.scaled(rest.u)), T(1));
    const auto is_distinct = any(found.is_narrow, !rest.is_slight_in_p,
                                 part <= magnitude(s.peak.slopes[1]) * T(kMostCancellation));
    // A row that fails any of these tests is done again in float64, unless its KL is infinite.
    const auto meets_bounds =
        all(found.has_kl, has_slopes, is_distinct, found.kl < T(kShareOfOverflow * job.limit));
    const auto is_masked_in_q = found.least == -infinity<T>();
    const T kind =
        pick(is_masked_in_q, T(kInfinite), pick(meets_bounds, T(kRegular), T(kNeedsDouble)));
    s.kind = pick(s.kind == kRegular, kind, s.kind);
    s.value = pick(s.kind == kUndefined, not_a_number<T>(),
                   pick(s.kind == kInfinite, infinity<T>(), s.value));
    return s;
  }

  template <class Team, class T>
  static PN_FUNCTION State<T> find_in_double(Team& team, const DoubleComparison<T>& in_double) {
    const Scale<T> scale(team.job);
    const Comparison<T> c = in_double.comparison;
    const Pair<T> at_top = exact_sum(in_double.peaks.q_at_top, -c.top_p);
    // A term with a huge D would overflow on the scale of the weights, so it has a sum of its own.
    constexpr double kHugeLogRatio = 1e60;
    const Numbers<T, 3> s = sums<kOfBoth, 3>(team, [=](Inputs<T> in) PN_INLINED {
      const T p = scale.prescaled(in.p), q = scale.prescaled(in.q);
      const auto at = c.at(scale, p, q);
      const auto is_huge = magnitude(at.d) > T(kHugeLogRatio);
      const T far = fused(-at.weight.root * zero_where(is_huge, at.d), at.weight.root, at.q - at.p);
      return Numbers<T, 3>{
          pick(c.template is_near<false>(at), at.p * expm1mx<false>(at.d), far),
          zero_where(!is_huge, times_probability(c, at.weight, -at.u)),
          times_probability(c, at.weight, difference_from_pivot(scale, q, p, at_top))};
    });
    const T value = magnitude(fused(s[0], c.inverse, scale.scaled(s[1])));
    const auto is_infinite =
        any(in_double.peaks.p_where_q_masks > -infinity<T>(), value >= T(team.job.limit));
    State<T> state = {
        pick(in_double.is_defined, pick(is_infinite, T(kInfinite), T(kRegular)), T(kUndefined)),
        pick(in_double.is_defined, pick(is_infinite, infinity<T>(), value), not_a_number<T>()),
        s[2],
        c,
        Peak<T>::none(),
        0};
    state.comparison.pivot = at_top;
    state.comparison.series_share = pick(in_double.is_about_top, T(1), T(0));
    return state;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const State<T>& s) {
    team.write(kValue, 0, s.value);
  }

  template <class T>
  static PN_FUNCTION Slopes<T> slopes(const State<T>& s, const Flushing<T>& flushing, T g, T p,
                                      T q) {
    const Scale<T>& scale = flushing.scale;
    const Comparison<T>& c = s.comparison;
    const auto at = c.at(scale, scale.prescaled(p), scale.prescaled(q));
    const T of_p = at.p * c.inverse, of_q = at.q * c.inverse;
    const T toward_p = scale.scaled(times_probability(c, at.weight, s.mean - at.u, flushing.undo));
    return {of_p,
            of_q,
            toward_p,
            c.template difference<false>(at) * c.inverse,
            g * (toward_p + of_p),
            -g * of_p,
            g * of_q};
  }

  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const State<T>& s) {
    return store_gradients(team, s, s.depth_in_p,
                           [](auto... arguments) PN_INLINED { return slopes(arguments...); });
  }
  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const State<T>& s) {
    store_second_order(team, s, [](auto... arguments) PN_INLINED { return slopes(arguments...); });
  }
};

}  // namespace
}  // namespace pn
