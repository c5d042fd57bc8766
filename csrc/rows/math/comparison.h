// What KL and JS share. They keep a small relative error also where the two rows nearly agree.
//
// All rests on D = log Q - log P = u - c. Here u is the scaled difference of a class's two logits,
// less that of one class, the pivot, and is found without rounding the logits. c belongs to the
// row, and where it is small its error is relative too. Then
//
//   Q - P = P expm1(D)        KL = sum of P (e^D - 1 - D)
//
// Where D is large, little cancels, and these are taken from the weights themselves.
#pragma once

#include "rows/math/second_order.h"
#include "scalar/log_ratio.h"

namespace pn {
namespace {

// Returns u, not yet scaled, for shrunk logits. If one of them is infinite, u is kHugeDifference.
template <class T>
PN_FUNCTION T difference_from_pivot(const Scale<T>& scale, T q, T p, Pair<T> pivot) {
  const Pair<T> u = exact_sum(q, -p);
  const T result =
      lowest(scale.boosted((u.hi - pivot.hi) + (u.lo - pivot.lo)), T(kHugeDifference<T>));
  return kIsSingle<T> ? result : highest(result, T(-kHugeDifference<T>));
}

template <class T>
PN_FUNCTION T log_of_quotient(T a, T b) {
  const Pair<T> log = log_of(ratio_of_normal(a, b));
  return log.hi + log.lo;
}

template <class T>
struct Comparison {
  T top_p, top_q;
  Pair<T> pivot;
  T c, series_share;  // D is used up to a size of `series_share` times kSeriesLimit
  T ratio, inverse;   // q's weights times `ratio` are on the scale of p's, which `inverse` makes P

  PN_FUNCTION void adopt(const FromFloat<T>& factors) {
    top_p = top_p * factors.of_logits, top_q = top_q * factors.of_logits;
    pivot = {pivot.hi * factors.of_logits, pivot.lo * factors.of_logits};
    inverse = inverse * factors.of_inverses;
  }

  struct Class {
    Weight<T> p;
    T q;     // on the scale of p's weights
    T u, d;  // u is not yet scaled
  };
  PN_FUNCTION Class at(const Scale<T>& scale, T p, T q) const {
    const T u = difference_from_pivot(scale, q, p, pivot);
    return {scale.template weigh<Precision::kLow>(p, top_p),
            scale.template weigh<Precision::kLow>(q, top_q).value * ratio, u, scale.scaled(u) - c};
  }
  template <bool kWide>
  PN_FUNCTION auto is_near(const Class& at) const {
    return magnitude(at.d) < series_share * kSeriesLimit<kWide>;
  }
  // Returns Q - P, on the scale of p's weights.
  template <bool kWide>
  PN_FUNCTION T difference(const Class& at) const {
    return select(is_near<kWide>(at), at.p.value * (at.d + expm1mx<kWide>(at.d)),
                  at.q - at.p.value);
  }
};

// slopes(state, scale, g, p, q) gives the Slopes of a class.
template <class Team, class State, class SlopesOf, class T = typename Team::Number>
PN_FUNCTION auto store_gradients(Team& team, const State& state, SlopesOf slopes) {
  const T g = team.read(kG, 0);
  const Scale<T> scale(team.job);
  const GradientOverride<T> unless_special(state.kind, g == 0);
  const T factor = scale.divided(g);  // which in double may overflow
  const auto finish = [=](T slope) PN_INLINED {
    return unless_special(kIsSingle<T> ? slope * factor : scale.divided(slope * g));
  };
  team.template map<kOfBoth, 2>([=](Inputs<T> in) PN_INLINED {
    const Slopes<T> s = slopes(state, scale, g, in.p, in.q);
    return Numbers<T, 2>{finish(s.toward_p), finish(s.toward_q)};
  });
  return suits_float(g);
}

template <class Team, class State, class SlopesOf, class T = typename Team::Number>
PN_FUNCTION void store_second_order(Team& team, const State& state, SlopesOf slopes) {
  const T g = team.read(kG, 0);
  const Scale<T> scale(team.job);
  const DirectionalChange<T> changed =
      change_gradients<true>(team, GradientOverride<T>(state.kind, g == 0),
                             [=](T p, T q) PN_INLINED { return slopes(state, scale, g, p, q); });
  const GradientOverride<T> for_g(state.kind, changed.p.size + changed.q.size == 0);
  team.write(kTowardG, 0, for_g(changed.value));
}

// In float32, KL takes one reading of the rows. docs/design.md derives this summary, under
// "KL in one pass", with the same names.
template <class T, bool kWide>
struct GapSummariser {
  struct Summary {
    T top_p, top_q;
    T sum_p, sum_q;    // of the weights
    T q_at_top;        // where p is highest. That class is the pivot
    T mean;            // of u, not yet scaled
    T excess;          // the sum of p's weights times e^v - 1 - v
    T least, most;     // of q - p
    T largest_moment;  // the largest weight times mean of any part, for kLargestMoment

    PN_FUNCTION Pair<T> pivot() const { return exact_sum(q_at_top, -top_p); }
    // The logarithm of what turns q's weights into p's times e^v, not yet scaled.
    PN_FUNCTION T log_ratio_of_weights() const { return (top_q - q_at_top) - mean; }
  };
  static constexpr int kLongestTile = 32;

  Scale<T> scale;

  PN_FUNCTION Summary empty() const {
    return {kLowest<T>,         kLowest<T>,          0, 0, kLowest<T>, 0, 0,
            kHugeDifference<T>, -kHugeDifference<T>, 0};
  }
  PN_FUNCTION T weight(T logit, T top) const {
    return scale.template weigh<Precision::kLow>(logit, top).value;
  }
  static PN_FUNCTION T mean_of(T moment, T sum) {
    return moment * ordinary_reciprocal(highest(sum, T(1)));
  }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    Summary s = empty();
    tile.each([&](int i) PN_INLINED {
      s.q_at_top = pick(tile[i].p > s.top_p, tile[i].q, s.q_at_top);
      s.top_p = highest(tile[i].p, s.top_p), s.top_q = highest(tile[i].q, s.top_q);
    });
    const Pair<T> pivot = s.pivot();
    T w[Tile::kCapacity], f[Tile::kCapacity], u[Tile::kCapacity], moment = 0;
    // Each of these loops is short enough for a CPU to keep its vectors in registers.
    tile.each([&](int i) PN_INLINED { s.sum_p = s.sum_p + (w[i] = weight(tile[i].p, s.top_p)); });
    tile.each([&](int i) PN_INLINED {
      const T difference = tile[i].q - tile[i].p;
      s.least = lowest(difference, s.least), s.most = highest(difference, s.most);
      moment =
          fused(w[i], u[i] = difference_from_pivot(scale, tile[i].q, tile[i].p, pivot), moment);
    });
    s.mean = mean_of(moment, s.sum_p), s.largest_moment = magnitude(moment);
    tile.each([&](int i) PN_INLINED { s.sum_q = s.sum_q + (f[i] = weight(tile[i].q, s.top_q)); });
    const T q_to_p = scale.exponential(s.log_ratio_of_weights()), shift = -scale.scaled(s.mean),
            one = scale.scaled(T(1));
    tile.each([&](int i) PN_INLINED {
      const T v = fused(u[i], one, shift), far = fused(-w[i], v, fused(f[i], q_to_p, -w[i]));
      s.excess =
          s.excess + select(magnitude(v) < kSeriesLimit<kWide>, w[i] * expm1mx<kWide>(v), far);
    });
    return s;
  }

  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    const auto a_leads = a.top_p >= b.top_p;
    const auto high = [&](T of_a, T of_b) PN_INLINED { return pick(a_leads, of_a, of_b); };
    Summary s;
    s.top_p = high(a.top_p, b.top_p), s.q_at_top = high(a.q_at_top, b.q_at_top);
    s.top_q = highest(a.top_q, b.top_q);
    s.least = lowest(a.least, b.least), s.most = highest(a.most, b.most);

    // Each part counts as one class at its mean. Its own excess is added on top of that.
    const T low_p = high(b.top_p, a.top_p), shrinking = weight(low_p, s.top_p);
    const T shrinking_q = weight(lowest(a.top_q, b.top_q), s.top_q);
    const T f_a = a.sum_q * pick(a.top_q >= b.top_q, T(1), shrinking_q);
    const T f_b = b.sum_q * pick(a.top_q >= b.top_q, shrinking_q, T(1));
    const T apart = difference_from_pivot(scale, high(b.q_at_top, a.q_at_top), low_p, s.pivot());
    const auto bounded = [](T mean) PN_INLINED {
      return highest(lowest(mean, T(kHugeDifference<T>)), T(-kHugeDifference<T>));
    };
    const T w[] = {high(a.sum_p, b.sum_p), high(b.sum_p, a.sum_p) * shrinking};
    const T f[] = {high(f_a, f_b), high(f_b, f_a)};
    const T u[] = {high(a.mean, b.mean), bounded(apart + high(b.mean, a.mean))};
    const T excess[] = {high(a.excess, b.excess), high(b.excess, a.excess) * shrinking};

    s.sum_p = w[0] + w[1], s.sum_q = f_a + f_b, s.excess = 0;
    s.mean = u[0] + mean_of(w[1] * (u[1] - u[0]), s.sum_p);
    s.largest_moment =
        highest(high(b.largest_moment, a.largest_moment) * shrinking,
                highest(magnitude(s.mean) * s.sum_p, high(a.largest_moment, b.largest_moment)));
    const T q_to_p = scale.exponential(s.log_ratio_of_weights());
    unrolled<2>([&](int i) PN_INLINED {
      const T v = scale.scaled(u[i] - s.mean), of_v = expm1mx<kWide>(v);
      // A part with a large excess is more accurate from its weights, which do not cancel then.
      constexpr float kLargeExcess = 16;
      const auto is_near = all(magnitude(v) < kSeriesLimit<kWide>, excess[i] < w[i] * kLargeExcess);
      s.excess = s.excess + select(is_near, fused(excess[i], (1 + v) + of_v, w[i] * of_v),
                                   fused(-w[i], v, fused(f[i], q_to_p, -w[i])));
    });
    return s;
  }
};

template <class T>
struct FloatComparison {
  Comparison<T> comparison;  // about p's top class
  T kl, mean;
  decltype(T() == T()) has_sums, has_kl, is_same;  // The first two say what meets its bounds.

  template <class Team>
  static PN_FUNCTION FloatComparison of(Team& team) {
    const Scale<T> scale(team.job);
    // The gaps of half types are seldom rounded, which leaves room for their errors to grow.
    const auto s = summary_of_row<kOfBoth>(team, GapSummariser<T, !Team::kReadsHalves>{scale});
    const T inverse = 1 / s.sum_p, mean = scale.scaled(s.mean);
    const T kl = pick(s.excess < kHugeDifference<T>, log1p_of(s.excess * inverse),
                      scale.scaled(s.log_ratio_of_weights()) + log_of_quotient(s.sum_q, s.sum_p));

    const auto has_sums = all(s.sum_p >= 1, s.sum_q >= 1, magnitude(s.top_p) < kHugeDifference<T>,
                              magnitude(s.top_q) < kHugeDifference<T>);
    const auto is_same = all(s.least == s.most, kl == 0);
    const T spread = scale.scaled((s.pivot().hi - s.least) + s.mean);
    const auto has_kl = all(has_sums, any(is_same, kl >= T(kLeastDivergence)),
                            kl < T(kLargestDivergence), spread <= T(kWidestSpread) * (1 + kl),
                            scale.scaled(s.largest_moment * inverse) <=
                                fused(kl, T(kLargestMoment), T(kLargestMoment)));
    const Comparison<T> comparison = {
        s.top_p,           s.top_q, s.pivot(), mean + kl, pick(kl < 1, T(1), T(0)),
        s.sum_p / s.sum_q, inverse};
    return {comparison, kl, s.mean, has_sums, has_kl, is_same};
  }
};

// In float64 the top classes are found first, so that every sum has its pivot from the start.
template <class T>
struct PeakSummariser {
  struct Summary {
    T top_p, q_at_top, top_q, p_at_top;
    T p_where_q_masks;  // the highest
    T nan;              // NaN if any logit is
  };
  static constexpr int kLongestTile = 32;

  Scale<T> scale;

  PN_FUNCTION Summary empty() const {
    const T none = -infinity<T>();
    return {none, none, none, none, none, 0};
  }
  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    Summary s = empty();
    tile.each([&](int i) PN_INLINED {
      const T p = scale.shrunk(tile[i].p), q = scale.shrunk(tile[i].q), none = -infinity<T>();
      s = merge(s, {p, q, q, p, pick(q == none, p, none),
                    zero_where(all(p == p, q == q), not_a_number<T>())});
    });
    return s;
  }
  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    return {highest(b.top_p, a.top_p),
            pick(b.top_p > a.top_p, b.q_at_top, a.q_at_top),
            highest(b.top_q, a.top_q),
            pick(b.top_q > a.top_q, b.p_at_top, a.p_at_top),
            highest(b.p_where_q_masks, a.p_where_q_masks),
            a.nan + b.nan};
  }
};

template <class T>
struct DoubleComparison {
  Comparison<T>
      comparison;  // about p's top class if q is near its own top there, else about both tops
  typename PeakSummariser<T>::Summary peaks;
  decltype(T() == T()) is_defined, is_about_top;

  template <class Team>
  static PN_FUNCTION DoubleComparison of(Team& team) {
    const Scale<T> scale(team.job);
    const auto peaks = summary_of_row<kOfBoth>(team, PeakSummariser<T>{scale});
    const auto is_about_top = scale.scaled(scale.boosted(peaks.top_q - peaks.q_at_top)) <= 1;
    const T q_at_pivot = pick(is_about_top, peaks.q_at_top, peaks.top_q);
    const T q_to_p =
        kWeightOfTop<T> / scale.template weigh<Precision::kFull>(q_at_pivot, peaks.top_q).value;

    // With c = 0, the differences add up to p's sum times expm1 of the true c.
    Comparison<T> c = {
        peaks.top_p, peaks.top_q, exact_sum(q_at_pivot, -peaks.top_p), 0, 1, q_to_p, 0};
    const Numbers<T, 3> s = sums<kOfBoth, 3>(team, [=](Inputs<T> in) PN_INLINED {
      const auto at = c.at(scale, scale.shrunk(in.p), scale.shrunk(in.q));
      return Numbers<T, 3>{at.p.value, at.q, c.template difference<false>(at)};
    });
    const T far = log_of_quotient(s[1], s[0]);
    c.inverse = 1 / s[0];
    // The logarithm of a quotient near 1 has only an absolute error, so a small c comes from log1p.
    constexpr double kSmallC = 0.25;
    c.c = pick(magnitude(far) < T(kSmallC), log1p_of(s[2] * c.inverse), far);
    c.ratio = s[0] / s[1] * q_to_p;
    const T tops = larger(magnitude(peaks.top_p), magnitude(peaks.top_q));
    return {c, peaks, all(peaks.nan == 0, tops < infinity<T>()), is_about_top};
  }
};

}  // namespace
}  // namespace pn
