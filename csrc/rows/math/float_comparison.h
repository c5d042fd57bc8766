// Compares two rows in float32, in one reading.
#pragma once

#include "rows/math/comparison.h"
#include "rows/math/top_apart.h"

namespace pn {
namespace {

template <class T>
PN_FUNCTION T bounded(T mean) {
  return highest(lowest(mean, T(kHugeDifference<T>)), T(-kHugeDifference<T>));
}

// Summarises the classes other than p's top one. The plain sum P (log P - log Q) cancels when the
// rows nearly agree, so KL takes these steps instead. Here the temperature is 1.
//
// 1. Let u = q - p for each class, less the same difference at p's highest class, the pivot. No
//    logit is rounded for that. Q is proportional to P e^u, so KL = log(sum P e^u) - mean, where
//    mean = sum P u.
// 2. With v = u - mean, that is log(sum P e^v). As sum P = 1 and sum P v = 0,
//
//        KL = log1p(sum P (e^v - 1 - v))
//
//    No term is negative, so nothing cancels. With p's weights w = e^(p - top) in place of P, this
//    sum is the `excess`, and KL = log1p(excess / sum_p).
// 3. A tile knows only its own mean. Let a part have the weight W, the excess E, and a mean that is
//    d above the mean of the whole. About that new mean, its excess is
//
//        sum w (e^(v + d) - 1 - v - d) = e^d E + W (e^d - 1 - d)
//
//    Again no term is negative. So two summaries merge: take their weighted mean, move both
//    excesses to it, and add them.
// 4. e^v - 1 - v comes from a series for a small v. For a large one, w e^v is q's weight times a
//    factor of the row, and little cancels.
//
// JS needs no excess. It takes the mean only as an estimate, which it checks.
template <class T, bool kReadsHalves, bool kHasExcess>
struct GapSummariser {
  // The gaps of half types are seldom rounded, which leaves room for their errors to grow.
  static constexpr bool kWide = !kReadsHalves;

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

  static PN_FUNCTION TopClass<T> no_class() { return {-infinity<T>(), -infinity<T>()}; }
  PN_FUNCTION Summary of_one(TopClass<T> one) const {
    // A weight is 1, or 0 for -inf. For NaN and +inf it is NaN.
    const auto alone = [](T x) PN_INLINED { return zero_where(x == -infinity<T>(), (x - x) + 1); };
    const T q = one.paired_value, none = kLowest<T>;
    return {highest(one.p, none),
            highest(q, none),
            alone(one.p),
            alone(q),
            highest(q, none),
            0,
            0,
            lowest(q - one.p, T(kHugeDifference<T>)),
            highest(q - one.p, T(-kHugeDifference<T>)),
            0};
  }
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
  // Whether a part's excess is moved by the series. One with a large excess is more accurate from
  // its weights, which do not cancel then.
  static PN_FUNCTION auto is_near(T v, T excess, T weight) {
    constexpr float kLargeExcess = 16;
    return all(magnitude(v) < kSeriesLimit<kWide>, excess < weight * kLargeExcess);
  }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile, TopClass<T>& held) const {
    Summary s = empty();
    // The first two hold the logits until their weights replace them.
    T w[Tile::kCapacity], f[Tile::kCapacity], u[Tile::kCapacity], moment = 0;
    tile.each([&](int i) PN_INLINED {
      const TopClass<T> next = held.exchange({tile[i].p, tile[i].q});
      w[i] = next.p, f[i] = next.paired_value;
      s.q_at_top = pick(next.p > s.top_p, next.paired_value, s.q_at_top);
      s.top_p = highest(next.p, s.top_p), s.top_q = highest(next.paired_value, s.top_q);
    });
    const Pair<T> pivot = s.pivot();
    // Each of these loops is short enough for a CPU to keep its vectors in registers.
    tile.each([&](int i) PN_INLINED {
      const T difference = f[i] - w[i];
      s.least = lowest(difference, s.least), s.most = highest(difference, s.most);
      u[i] = kReadsHalves && !kHasExcess ? lowest(difference - pivot.hi, T(kHugeDifference<T>))
                                         : difference_from_pivot(scale, f[i], w[i], pivot);
    });
    tile.each([&](int i) PN_INLINED {
      s.sum_p = s.sum_p + (w[i] = weight(w[i], s.top_p)), moment = fused(w[i], u[i], moment);
    });
    s.mean = mean_of(moment, s.sum_p);
    tile.each([&](int i) PN_INLINED { s.sum_q = s.sum_q + (f[i] = weight(f[i], s.top_q)); });
    if constexpr (!kHasExcess) return s;

    s.largest_moment = magnitude(moment);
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
    const T w[] = {high(a.sum_p, b.sum_p), high(b.sum_p, a.sum_p) * shrinking};
    const T f[] = {high(f_a, f_b), high(f_b, f_a)};
    const T u[] = {high(a.mean, b.mean), bounded(apart + high(b.mean, a.mean))};
    const T excess[] = {high(a.excess, b.excess), high(b.excess, a.excess) * shrinking};

    s.sum_p = w[0] + w[1], s.sum_q = f_a + f_b, s.excess = s.largest_moment = 0;
    s.mean = u[0] + mean_of(w[1] * (u[1] - u[0]), s.sum_p);
    if constexpr (!kHasExcess) return s;

    s.largest_moment =
        highest(high(b.largest_moment, a.largest_moment) * shrinking,
                highest(magnitude(s.mean) * s.sum_p, high(a.largest_moment, b.largest_moment)));
    const T q_to_p = scale.exponential(s.log_ratio_of_weights());
    unrolled<2>([&](int i) PN_INLINED {
      const T v = scale.scaled(u[i] - s.mean), of_v = expm1mx<kWide>(v);
      s.excess = s.excess + select(is_near(v, excess[i], w[i]),
                                   fused(excess[i], (1 + v) + of_v, w[i] * of_v),
                                   fused(-w[i], v, fused(f[i], q_to_p, -w[i])));
    });
    return s;
  }
};

// Two rows' sums, with the top class of p joined to the others again.
template <class T>
struct FloatComparison {
  using Mask = decltype(T() == T());

  // It is about the two tops, with p's top class as the pivot. KL and JS each find their own c.
  Comparison<T> comparison;
  T kind;                   // kRegular says only that the sums of the weights meet their bounds
  T sum_p, sum_q;           // of all the weights
  T mean, log_ratio;        // as in a Summary
  T least;                  // of q - p
  Mask has_one_difference;  // q - p rounds to the same number in every class.
  T q_of_top;               // the weight that q gives to p's top class

  // The classes other than the top one, with their weights about the highest of themselves.
  struct Rest {
    T top_p, top_q, sum_p, sum_q;
    T u;                                  // their mean, not yet scaled
    SplitWeight<T> shrinking;             // to the scale of p's top class
    T in_p, in_q;                         // the sums, about the two tops
    Mask is_slight_in_p, is_slight_in_q;  // They add up to less than kSlightRest.
  } rest;

  // This is GapSummariser::merge, with factors that are precise and do not underflow.
  template <class Summary>
  PN_FUNCTION FloatComparison(const Scale<T>& scale, const Summary& summary) {
    const TopClass<T> top = summary.top;
    const auto& r = summary.rest;
    const auto q_leads = top.paired_value >= r.top_q;
    const T top_q = highest(top.paired_value, r.top_q);
    const SplitWeight<T> shrinking = scale.split_weight(r.top_p, top.p);
    const T lower_q =
        scale.split_weight(lowest(top.paired_value, r.top_q), top_q)(pick(q_leads, r.sum_q, T(1)));
    const T in_p = shrinking(r.sum_p), in_q = pick(q_leads, lower_q, r.sum_q);
    q_of_top = pick(q_leads, T(1), lower_q), sum_p = 1 + in_p, sum_q = q_of_top + in_q;
    const T inverse = 1 / sum_p;
    const Pair<T> pivot = exact_sum(top.paired_value, -top.p);
    const T u = bounded(difference_from_pivot(scale, r.q_at_top, r.top_p, pivot) + r.mean);
    mean = shrinking(r.sum_p * inverse * u), log_ratio = (top_q - top.paired_value) - mean;
    comparison = {top.p, top_q, pivot, 0, 1, 1, sum_p / sum_q, inverse};
    rest = {r.top_p,
            r.top_q,
            r.sum_p,
            r.sum_q,
            u,
            shrinking,
            in_p,
            in_q,
            in_p < T(kSlightRest),
            in_q < T(kSlightRest)};
    least = lowest(pivot.hi, r.least), has_one_difference = least == highest(pivot.hi, r.most);

    const T largest_top = larger(magnitude(top.p), magnitude(top_q));
    const auto is_defined =
        all(r.sum_p >= 0, r.sum_q >= 0, top.paired_value == top.paired_value,
            largest_top < infinity<T>(), any(r.sum_q > 0, top.paired_value == top_q));
    kind = pick(is_defined, regular_unless_huge(largest_top), T(kUndefined));
  }

  // In the rows that `applies` to, takes the weights of `c` about the highest of the other classes.
  // Their sums and gradients are then on the scale of the more probable of those two. Returns
  // the peak's depth, unrounded.
  PN_FUNCTION Pair<T> set_top_apart(const Scale<T>& scale, Mask applies, Comparison<T>& c,
                                    Peak<T>& peak) const {
    peak = Peak<T>::none();
    if (everywhere(!applies)) return {0, 0};
    const T apart =
        difference_from_pivot(scale, rest.top_q, rest.top_p, exact_sum(c.top_q, -c.top_p));
    const T lesser = scale.template weigh<Precision::kFull>(-magnitude(apart), T(0)).value;
    const auto q_is_higher = all(applies, apart > 0);
    c.of_p = pick(q_is_higher, lesser, T(1));
    c.of_q = c.of_q * pick(any(!applies, q_is_higher), T(1), lesser);
    const Pair<T> depth = {zero_where(!applies, pick(q_is_higher, rest.top_q, rest.top_p)),
                           zero_where(!applies, -pick(q_is_higher, c.top_q, c.top_p))};
    peak = {
        pick(applies, halfway(rest.top_p, c.top_p), peak.limit), depth.hi + depth.lo, {0, 0}, 0};
    c.top_p = pick(applies, rest.top_p, c.top_p), c.top_q = pick(applies, rest.top_q, c.top_q);
    return depth;
  }
};

}  // namespace
}  // namespace pn
