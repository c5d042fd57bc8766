// With M = w P + (1 - w) Q, JS is the sum of w K(P, M) + (1 - w) K(Q, M), where K is the
// elementwise kl_div. That is never negative, and is given P - M and Q - M as multiples of Q - P.
//
// The gradient toward p is w P (L - mean of L), with L = log(P / M); likewise toward q. JS needs
// both normalisers before any term, so it reads the rows once more than KL does.
#pragma once

#include "rows/math/double_comparison.h"
#include "rows/math/float_comparison.h"

namespace pn {
namespace {

// log(x / mean) in float32, for one reciprocal of the mean and no table. x is first moved by k
// octaves to within [2/3, 3/2] of the mean, where its difference from the mean is exact. An x of
// 0 gets a finite result, which every caller multiplies by x.
template <class T>
struct LogOfShare {
  using Mask = decltype(T() == T());
  Mask is_near;  // k is 0. Then `over`, which is x - mean, has more digits than x has.
  T f;           // the moved x over the mean, less 1
  T linear;      // k log 2 + f

  PN_FUNCTION LogOfShare(T x, T over, T mean, T inverse) {
    const BitsOf<T> bits = to_bits(x);
    const BitsOf<T> octaves =
        (bits - to_bits(mean) + Float32::kMinNormal / 2) & ~(Float32::kMinNormal - 1);
    const T k = bits_from<0>(octaves);  // times 2^23
    is_near = k == 0;
    f = pick(is_near, over, from_bits<T>(bits - octaves) - mean) * inverse;
    linear = fused(k, T(0x1.62e43p-24), f);
  }
  // Returns kl_div(x, mean). Near the mean, the linear terms are cancelled on paper.
  PN_FUNCTION T divergence(T x, T over, T mean) const {
    const T leading = pick(is_near, over * f, fused(x, linear, mean - x));
    return fused(x * (f * f), wide_log1p_tail(f), leading);
  }
  // A gradient may have ten times the error of a value, and so takes a shorter polynomial.
  PN_FUNCTION T for_gradient() const { return fused(f * f, short_log1p_tail(f), linear); }
};

struct Js {
  static constexpr bool kIsHeavy = true, kUsesWideVectors = false;
  static constexpr int kReductionsInFloat = 3;

  // What is known of one operand's L. Only the differences of L count, so float64 subtracts its
  // value at the operand's top class. Rows that hardly overlap use log(w P / M), which is near 0
  // there.
  template <class T>
  struct Side {
    T mean, at_top, is_disjoint;
  };
  template <class T>
  struct State {
    T kind, value;
    Comparison<T> comparison;
    Side<T> sides[2];
    Peak<T> peak;

    PN_FUNCTION void adopt(const FromFloat<T>& factors) {
      comparison.adopt(factors), peak.adopt(factors);
    }
  };

  // How far Q - P is taken from the series of expm1, and not from the two weights. With none,
  // `excess` has only an absolute accuracy. The short one is enough for a gradient in float32.
  enum class Series { kNone, kShort, kUsual, kWide };
  static constexpr float kShortSeriesLimit = 0.25;

  // The weights of one class under P, Q and M, on the common scale.
  template <class T, Series kSeries>
  struct Mixture {
    T shares[2], own[2], difference, excess[2], mean;
    T inverse = 0;  // of the mean, in float32
    decltype(T() == T()) is_empty;

    PN_FUNCTION Mixture(const Comparison<T>& c, const Scale<T>& scale, Pair<ElementOf<T>> w, T p,
                        T q) {
      const auto at = c.at(scale, p, q);
      shares[0] = w.hi, shares[1] = w.lo, own[0] = at.p, own[1] = at.q, difference = at.q - at.p;
      if constexpr (kSeries != Series::kNone) {
        constexpr bool kIsShort = kSeries == Series::kShort, kWide = kSeries == Series::kWide;
        const auto is_near =
            magnitude(at.d) < (kIsShort ? kShortSeriesLimit : kSeriesLimit<kWide>)*c.series_share;
        const T expm1 = kIsShort ? at.d * horner(at.d, 1, 1 / 2., 1 / 6., 1 / 24., 1 / 120.)
                                 : at.d + expm1mx<kWide>(at.d);
        // Two weights that are close both come from p's, so that its error cancels in their ratio.
        difference = pick(is_near, at.p * expm1, difference);
        own[1] = pick(is_near, at.p + difference, at.q);
      }
      excess[0] = -shares[1] * difference, excess[1] = shares[0] * difference;
      mean = fused(shares[0], own[0], shares[1] * own[1]);
      is_empty = mean < min_normal<T>() * 64;
      mean = pick(is_empty, T(1), mean);
      if constexpr (kIsSingle<T>) inverse = ordinary_reciprocal(mean);
    }

    // Returns x / mean. `over` is x - mean, and is more accurate than that subtraction would be.
    PN_FUNCTION Ratio<T> ratio(T x, T over) const {
      const Ratio<T> far = ratio_of_normal(larger(x, min_normal<T>()), mean);
      return {far.k, pick(far.k == 0, over, far.f), pick(far.k == 0, mean, far.b)};
    }
    // Returns K(P, M) or K(Q, M).
    PN_FUNCTION T term(int i) const {
      if constexpr (kIsSingle<T>) {
        return LogOfShare<T>(own[i], excess[i], mean, inverse).divergence(own[i], excess[i], mean);
      } else {
        return divergence(own[i], excess[i], ratio(own[i], excess[i]));
      }
    }
    PN_FUNCTION T log(int i, const Side<T>& side) const {
      const auto apart = side.is_disjoint != 0;
      const T x = own[i] * pick(apart, shares[i], T(1));
      const T over = pick(apart, -shares[1 - i] * own[1 - i], excess[i]);
      if constexpr (kIsSingle<T>) {
        return LogOfShare<T>(x, over, mean, inverse).for_gradient();
      } else {
        const Pair<T> log = log_of(ratio(x, over));
        return (log.hi + log.lo) - side.at_top;
      }
    }
    PN_FUNCTION Side<T> anchor(int i) const {
      Side<T> side = {0, 0, pick(shares[i] * own[i] * own[i] > mean * mean, T(1), T(0))};
      side.at_top = log(i, side);
      return side;
    }
  };

  template <class T>
  static PN_FUNCTION Pair<ElementOf<T>> shares_of(const RowJob& job) {
    return {job.shares<T>().of_p, job.shares<T>().of_q};
  }

  // In float32, returns the sum of Q - P. It would be 0 if c had no error.
  template <class Team, class T>
  static PN_FUNCTION T add_up(Team& team, State<T>& s) {
    const Scale<T> scale(team.job);
    const auto w = shares_of<T>(team.job);
    // A CPU is slow at products that underflow, so there the small weights of a cold row are
    // raised.
    constexpr ElementOf<T> kHeadroom = kIsCpuFloat<T> ? 0x1p32 : 1;
    constexpr Series kSeries = kIsSingle<T> && !Team::kReadsHalves ? Series::kWide : Series::kUsual;
    Comparison<T> c = s.comparison;
    c.of_p = c.of_p * kHeadroom, c.of_q = c.of_q * kHeadroom;
    Numbers<T, 3> totals = sums<kOfBoth, 3>(team, [=](Inputs<T> in) PN_INLINED {
      const Mixture<T, kSeries> m(c, scale, w, scale.prescaled(in.p), scale.prescaled(in.q));
      if constexpr (kIsSingle<T>) {
        // P L is K(P, M) + P - M, so the means of L follow from these three sums.
        const auto is_left_out = any(m.is_empty, in.p > s.peak.limit);
        const auto kept = [&](T term) PN_INLINED { return pick(is_left_out, T(0), term); };
        return Numbers<T, 3>{kept(m.term(0)), kept(m.term(1)), kept(m.difference)};
      } else {
        return Numbers<T, 3>{zero_where(m.is_empty, w.hi * m.term(0) + w.lo * m.term(1)),
                             zero_where(m.is_empty, m.own[0] * m.log(0, s.sides[0])),
                             zero_where(m.is_empty, m.own[1] * m.log(1, s.sides[1]))};
      }
    });
    const T inverse = c.inverse * (1 / kHeadroom), surplus = totals[2] * inverse;
    if constexpr (kIsSingle<T>) {
      totals = {w.hi * totals[0] + w.lo * totals[1], totals[0] - w.lo * totals[2],
                totals[1] + w.hi * totals[2]};
    }
    s.value = totals[0] * inverse, s.sides[0].mean = totals[1] * inverse,
    s.sides[1].mean = totals[2] * inverse;
    return surplus;
  }

  // Returns c, for the difference of the two tops as the pivot. It is the logarithm of the quotient
  // of the two sums, but their error is too large for rows that nearly agree. There the mean of u
  // is better, which falls short of c by KL.
  template <class T>
  static PN_FUNCTION T estimate_c(const Scale<T>& scale, const FloatComparison<T>& found) {
    const auto& rest = found.rest;
    Ratio<T> ratio = ratio_of_normal(found.sum_q, found.sum_p);
    // Two top classes with a weight of 1 cancel on paper, and leave the error of the rest alone.
    const auto is_near = ratio.k == 0;
    ratio.f = pick(is_near, ((found.q_of_top - 1) + rest.in_q) - rest.in_p, ratio.f);
    ratio.b = pick(is_near, found.sum_p, ratio.b);
    const Pair<T> log = log_of(ratio);
    const T from_sums = log.hi + log.lo, from_mean = -scale.scaled(found.log_ratio);
    const T share_of_rest = smaller(rest.in_p + rest.in_q, T(1));
    return pick(magnitude(from_sums - from_mean) < share_of_rest * T(kLargestKlOfMean), from_mean,
                from_sums);
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION State<T> find(Team& team) {
    if constexpr (kIsSingle<T>) {
      const Scale<T> scale(team.job);
      const TopApart<T, GapSummariser<T, Team::kReadsHalves, false>> summariser = {{scale}};
      const auto summary = summary_of_row<kOfBoth>(team, summariser);
      return find_in_float(team, FloatComparison<T>(scale, summary));
    } else {
      return find_in_double(team, DoubleComparison<T>::of(team));
    }
  }

  template <class Team, class T>
  static PN_FUNCTION State<T> find_in_float(Team& team, const FloatComparison<T>& found) {
    const Scale<T> scale(team.job);
    const auto w = shares_of<T>(team.job);
    State<T> s = {found.kind, 0, found.comparison, {}, {}};
    Comparison<T>& c = s.comparison;
    c.pivot = exact_sum(c.top_q, -c.top_p), c.c = estimate_c(scale, found);
    // A class that has nearly all of both P and Q adds nothing to JS.
    const auto is_peaked = all(found.rest.is_slight_in_p, found.rest.is_slight_in_q);
    const Pair<T> depth = found.set_top_apart(scale, is_peaked, c, s.peak);
    const T error_of_c = magnitude(add_up(team, s));

    // That error adds its square to JS, and a rounding of its own size to the gradient.
    const T size = s.value * (1 / (w.hi * w.lo));
    const auto has_c =
        any(is_peaked, all(error_of_c * error_of_c <= size * T(2 * kLargestKlOfMean),
                           error_of_c <= (magnitude(c.c) + size) * T(kMostCancellation)));
    const auto is_same = all(found.has_one_difference, s.value == 0);
    const auto is_empty = all(found.rest.sum_p == 0, found.rest.sum_q == 0);
    const auto meets_bounds = all(has_c, any(is_same, is_empty, s.value >= T(kLeastDivergence)));
    s.kind = pick(any(s.kind != kRegular, meets_bounds), s.kind, T(kNeedsDouble));
    const T on_own_scale = s.value;
    s.value = scale.split_weight(depth.hi, -depth.lo)(s.value);
    // Its gradient is minus the sum of the others', and beside their logarithms the means are 0.
    unrolled<2>([&](int i) PN_INLINED {
      s.peak.slopes[i] = -s.sides[i].mean * (i ? w.lo : w.hi);
      s.sides[i].mean = zero_where(is_peaked, s.sides[i].mean);
    });

    const T most = w.hi * log_of_quotient(T(1), T(w.hi)) + w.lo * log_of_quotient(T(1), T(w.lo));
    const auto is_disjoint = all(s.kind == kRegular, s.value >= most * T(kLargestShareOfJs));
    // The largest slope of other rows is not far below JS over the number of classes.
    s.peak.harmless = zero_where(
        is_disjoint, smaller(on_own_scale, T(1)) * T(float(kHarmlessWeight / kDeepestGap) /
                                                     float(team.job.split.all_classes)));
    if (!everywhere(!is_disjoint)) find_overlap(team, is_disjoint, s);
    s.value = pick(s.kind == kUndefined, not_a_number<T>(), s.value);
    return s;
  }

  // The gradient of rows that hardly overlap comes from classes that are improbable in one of them.
  // So their means are summed again, with weights that are raised to keep those classes normal.
  template <class Team, class Mask, class T>
  static PN_FUNCTION void find_overlap(Team& team, Mask is_disjoint, State<T>& s) {
    const Scale<T> scale(team.job);
    const auto w = shares_of<T>(team.job);
    Comparison<T>& c = s.comparison;
    const T lowering =
        zero_where(!is_disjoint, T(float(kOverlapLift * team.job.options.temperature)));
    const auto lower = [&](T& top) PN_INLINED {
      const T before = top;
      return scale.template weigh<Precision::kFull>(top = top - lowering, before).value;
    };
    const T in_p = lower(c.top_p), in_q = lower(c.top_q);
    c.inverse = c.inverse * in_p, c.of_q = c.of_q * (in_q / in_p);
    const Numbers<T, 2> totals = sums<kOfBoth, 2>(team, [=](Inputs<T> in) PN_INLINED {
      const Mixture<T, Series::kNone> m(c, scale, w, in.p, in.q);
      return Numbers<T, 2>{zero_where(m.is_empty, m.own[0] * m.log(0, {0, 0, 1})),
                           zero_where(m.is_empty, m.own[1] * m.log(1, {0, 0, 1}))};
    });
    unrolled<2>([&](int i) PN_INLINED {
      s.sides[i].mean = pick(is_disjoint, totals[i] * c.inverse, s.sides[i].mean);
      s.sides[i].is_disjoint = zero_where(!is_disjoint, T(1));
    });
    // Huge logits round the lift. A split row could not be summarised again for a large gradient.
    const auto has_lift =
        larger(magnitude(c.top_p), magnitude(c.top_q)) < lowering * T(kLargestLiftedLogit);
    const auto is_lost =
        team.job.has_other_ranks ? any(!has_lift, has_faint_overlap(s)) : !has_lift;
    s.kind = pick(all(is_disjoint, is_lost), T(kNeedsDouble), s.kind);
  }

  template <class T>
  static PN_FUNCTION auto has_faint_overlap(const State<T>& s) {
    return all(s.sides[0].is_disjoint != 0, s.sides[0].mean + s.sides[1].mean > T(-kFaintOverlap));
  }
  template <class Team, class T>
  static PN_FUNCTION auto suits_overlap(Team& team, const State<T>& s) {
    const T g = Scale<T>(team.job).divide_incoming(team.read(kG, 0));
    return any(!has_faint_overlap(s), magnitude(g) <= T(kLargestGradientOfFaintOverlap));
  }

  template <class Team, class T>
  static PN_FUNCTION State<T> find_in_double(Team& team, const DoubleComparison<T>& found) {
    const Scale<T> scale(team.job);
    const auto mixture = [&](T p, T q) PN_OUTLINED {
      return Mixture<T, Series::kUsual>(found.comparison, scale, shares_of<T>(team.job), p, q);
    };
    State<T> s = {pick(found.is_defined, T(kRegular), T(kUndefined)),
                  0,
                  found.comparison,
                  {mixture(found.peaks.top_p, found.peaks.q_at_top).anchor(0),
                   mixture(found.peaks.p_at_top, found.peaks.top_q).anchor(1)},
                  Peak<T>::none()};
    add_up(team, s);
    s.value = pick(found.is_defined, s.value, not_a_number<T>());
    return s;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const State<T>& s) {
    team.write(kValue, 0, s.value);
  }

  template <class T>
  static PN_FUNCTION auto slopes_for(const RowJob& job) {
    return [w = shares_of<T>(job)](const State<T>& s, const Flushing<T>& flushing, T g, T p,
                                   T q) PN_INLINED {
      const Scale<T>& scale = flushing.scale;
      constexpr Series kSeries = kIsSingle<T> ? Series::kShort : Series::kUsual;
      const Mixture<T, kSeries> m(s.comparison, scale, w, scale.prescaled(p), scale.prescaled(q));
      const T inverse = s.comparison.inverse;
      const auto toward = [&](int i) PN_INLINED {
        const T log = m.log(i, s.sides[i]) - s.sides[i].mean;
        return zero_where(m.is_empty, m.own[i] * (m.shares[i] * log) * inverse);
      };
      const T toward_p = toward(0), toward_q = toward(1);
      const T coupling = m.shares[0] * m.own[0] * inverse * (m.shares[1] * m.own[1] / m.mean);
      return Slopes<T>{m.own[0] * inverse,
                       m.own[1] * inverse,
                       toward_p,
                       toward_q,
                       g * (toward_p + coupling),
                       -g * coupling,
                       g * (toward_q + coupling)};
    };
  }

  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const State<T>& s) {
    return all(store_gradients(team, s, s.peak.depth, slopes_for<T>(team.job)),
               suits_overlap(team, s));
  }
  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const State<T>& s) {
    store_second_order(team, s, slopes_for<T>(team.job));
  }
};

}  // namespace
}  // namespace pn
