// Compares two rows in float32, in one reading.
#pragma once

#include "rows/math/comparison.h"
#include "rows/math/top_apart.h"

namespace pn {
namespace {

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
  static PN_FUNCTION T bounded(T mean) {
    return highest(lowest(mean, T(kHugeDifference<T>)), T(-kHugeDifference<T>));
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
      u[i] = difference_from_pivot(scale, f[i], w[i], pivot);
    });
    tile.each([&](int i) PN_INLINED {
      s.sum_p = s.sum_p + (w[i] = weight(w[i], s.top_p)), moment = fused(w[i], u[i], moment);
    });
    s.mean = mean_of(moment, s.sum_p), s.largest_moment = magnitude(moment);
    tile.each([&](int i) PN_INLINED { s.sum_q = s.sum_q + (f[i] = weight(f[i], s.top_q)); });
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

    s.sum_p = w[0] + w[1], s.sum_q = f_a + f_b, s.excess = 0;
    s.mean = u[0] + mean_of(w[1] * (u[1] - u[0]), s.sum_p);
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

  Comparison<T> comparison;  // about the two tops, with p's top class as the pivot
  T kind;                    // kRegular says only that the sums of the weights meet their bounds
  T kl, mean;
  Mask has_kl, is_same, is_masked_in_q;  // The first says that `kl` and c meet their bounds.
  T spread;                              // how far below the mean the least scaled u lies
  Mask is_narrow;                        // That is within kWidestSpread.

  // Of the classes other than the top one, with their weights about the highest of themselves.
  struct Rest {
    T top_p, top_q, sum_p, sum_q;
    T u;           // their mean, not yet scaled
    T expm1_of_u;  // the sum of p's weights times expm1 of the scaled u, if `is_near`
    Mask is_near;  // to the top class in u
    Mask is_slight_in_p, is_slight_in_q;  // They add up to less than kSlightRest.
  } rest;

  template <class Team>
  static PN_FUNCTION FloatComparison of(Team& team) {
    // The gaps of half types are seldom rounded, which leaves room for their errors to grow.
    constexpr bool kWide = !Team::kReadsHalves;
    using OfRest = GapSummariser<T, kWide>;
    const Scale<T> scale(team.job);
    const auto summary = summary_of_row<kOfBoth>(team, TopApart<T, OfRest>{{scale}});
    const TopClass<T> top = summary.top;
    const auto& r = summary.rest;

    // This is OfRest::merge, with factors that are precise and do not underflow.
    const auto q_leads = top.paired_value >= r.top_q;
    const T top_q = highest(top.paired_value, r.top_q);
    const SplitWeight<T> in_p = scale.split_weight(r.top_p, top.p),
                         in_q = scale.split_weight(lowest(top.paired_value, r.top_q), top_q);
    const T lower_q = in_q(pick(q_leads, r.sum_q, T(1)));
    const T f_top = pick(q_leads, T(1), lower_q), f_rest = pick(q_leads, lower_q, r.sum_q);
    const T w_rest = in_p(r.sum_p), sum_p = 1 + w_rest, sum_q = f_top + f_rest, inverse = 1 / sum_p;
    const Pair<T> pivot = exact_sum(top.paired_value, -top.p);
    const T u = OfRest::bounded(difference_from_pivot(scale, r.q_at_top, r.top_p, pivot) + r.mean);
    const T mean = in_p(r.sum_p * inverse * u), log_ratio = (top_q - top.paired_value) - mean;
    const T q_to_p = scale.exponential(log_ratio);
    // Each of the two parts takes the series where its v is small, and its weights elsewhere.
    const T v_top = -scale.scaled(mean), v = scale.scaled(u * inverse), of_v = expm1mx<kWide>(v);
    const auto is_near = OfRest::is_near(v, r.excess, r.sum_p);
    const T near = fused(r.excess, (1 + v) + of_v, r.sum_p * of_v);
    const T excess = select(magnitude(v_top) < kSeriesLimit<kWide>, expm1mx<kWide>(v_top),
                            fused(f_top, q_to_p, T(-1)) - v_top) +
                     select(is_near, in_p(near), fused(f_rest, q_to_p, -in_p(r.sum_p * (1 + v))));
    T kl = log1p_of(excess * inverse);
    // Where the excess overflows, KL is so large that the plain formula loses nothing.
    if (const auto is_moderate = excess < kHugeDifference<T>; !everywhere(is_moderate))
      kl = pick(is_moderate, kl, scale.scaled(log_ratio) + log_of_quotient(sum_q, sum_p));

    FloatComparison found;
    found.comparison = {top.p, top_q,         pivot,  kl - v_top, pick(kl < 1, T(1), T(0)),
                        1,     sum_p / sum_q, inverse};
    found.kl = kl, found.mean = mean;
    found.rest = {r.top_p,
                  r.top_q,
                  r.sum_p,
                  r.sum_q,
                  u,
                  fused(r.sum_p, v, near),
                  is_near,
                  w_rest < T(kSlightRest),
                  f_rest < T(kSlightRest)};

    // The rest tells whether the row is defined, and whether float32 has met the bounds for it.
    const T largest_top = larger(magnitude(top.p), magnitude(top_q));
    const auto is_defined =
        all(r.sum_p >= 0, r.sum_q >= 0, top.paired_value == top.paired_value,
            largest_top < infinity<T>(), any(r.sum_q > 0, top.paired_value == top_q));
    found.kind = pick(is_defined, regular_unless_huge(largest_top), T(kUndefined));
    const T least = lowest(pivot.hi, r.least);
    found.is_same = all(least == highest(pivot.hi, r.most), u == 0, r.excess == 0);
    found.is_masked_in_q = least == -infinity<T>();
    found.spread = scale.scaled((pivot.hi - least) + mean);
    // What the other classes would add to KL if they were not shrunk, or a little less.
    const T unshrunk = smaller(fused(r.sum_p * v, v, r.excess) * inverse, T(1));
    const T least_kl = larger(found.spread * T(1 / kWidestSpread), T(1)) * T(kLeastDivergence);
    const T moment = scale.scaled(r.largest_moment);
    found.is_narrow = found.spread <= (1 + kl) * T(kWidestSpread);
    const auto has_c = any(found.is_narrow, found.rest.is_slight_in_p,
                           kl <= magnitude(kl - v_top) * T(kMostCancellation));
    found.has_kl =
        all(has_c, any(found.is_same, larger(kl, unshrunk) >= least_kl), kl < T(kLargestDivergence),
            found.spread < T(kLargestDivergence * kWidestSpread),
            larger(in_p(moment) * inverse, magnitude(v_top)) <= (1 + kl) * T(kLargestMoment),
            moment <= (r.sum_p * (1 + kl) + r.excess) * T(kLargestMoment));
    return found;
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
