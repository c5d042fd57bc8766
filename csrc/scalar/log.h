// Logarithms as an unrounded Pair, so that a product with one is rounded only once.
//
// A positive y is 2^k m, with m in [0.71875, 1.4375). That range is cut into eight intervals, each
// with a short number c near 1 / m. Then r = m c - 1 is exact and at most 0.071 in size, and
//
//   log y = k log 2 - log c + r + r^2 P(r).
//
// There is no division, and the tables fit in vector registers. The interval around 1 has c = 1,
// so nothing cancels there. The Pair is within 0.12 ULP.
#pragma once

#include "scalar/subnormal.h"
#include "scalar/tables.h"

namespace pn {
namespace {

// log 2 in two parts. The first has so few bits that its product with any k is exact.
template <class T>
constexpr ElementOf<T> kLn2Hi = kIsSingle<T> ? 0x1.62e4p-1 : 0x1.62e42fefa3p-1;
template <class T>
constexpr ElementOf<T> kLn2Lo = kIsSingle<T> ? 0x1.7f7d1cp-20 : 0x1.3de6af278ece6p-42;

// The intervals of all binades are numbered by j = 8 k + i. One shift gives both j and the index i
// of the tables, whose entries make j log(2) / 8 into k log 2 - log c.
template <class T>
struct Interval {
  BitsOf<T> place;  // k in the exponent field, and i in the three bits below it
  T j, c, r;
};

// For a positive normal y. Any other bits give finite numbers.
template <class T>
PN_FUNCTION Interval<T> interval_of(T y) {
  using F = FormatOf<T>;
  constexpr auto kStart = F::kOne - F::kMinNormal / 16 * 9;  // 0.71875
  const BitsOf<T> place = to_bits(y) - kStart;
  const T m = from_bits<T>((place & (F::kMinNormal - 1)) + kStart);
  const T c = look_up<true>(reciprocals(ElementOf<T>()), place);
  return {place, bits_from<F::kFractionBits - 3>(place), c, fused(m, c, T(-1))};
}

// A half type has no use for lo: hi alone is within 0.005 of its ULP.
template <bool kForHalf, class T>
PN_FUNCTION Pair<T> log_in(Interval<T> at) {
  const ElementOf<T> type = 0;
  const ElementOf<T>* const steps = log_steps(type);
  const T r = at.r;
  if constexpr (kForHalf) {
    const T base = fused(at.j, T(steps[0]), look_up<false>(logs(type), at.place));
    return {fused(r, fused(r, rough_log1p_tail(r), T(1)), base), T(0)};
  } else {
    // This sum is exact, and is either 0 or larger than r. So the next one's error is known.
    const T base = fused(at.j, T(steps[1]), look_up<true>(logs_hi(type), at.place));
    const T hi = base + r;
    const T rest = fused(at.j, T(steps[2]), look_up<false>(logs_lo(type), at.place));
    return {hi, fused(r * r, log1p_tail(r), rest + ((base - hi) + r))};
  }
}

// For a positive finite y.
template <bool kForHalf = false, class T>
PN_FUNCTION Pair<T> log_of_positive(T y) {
  const auto subnormal = y < min_normal<T>();
  Interval<T> at = interval_of(pick(subnormal, raised_subnormal(y), y));
  at.j = at.j - zero_where(!subnormal, T(8 * kRaise<T>));
  return log_in<kForHalf>(at);
}

// From here on, 1 + y is as good as y, to 2^-5 of an ULP of the logarithm.
template <class T>
constexpr int kLog1pLimit = FormatOf<T>::kFractionBits + 1;

// For y from above -1 to 2^kLog1pLimit. What 1 + y loses to rounding is added to r, and what that
// sum loses goes into lo. Near 0 this makes r = y.
template <bool kForHalf, class T>
PN_FUNCTION Pair<T> log1p_of_ordinary(T y) {
  using F = FormatOf<T>;
  const T sum = 1 + y, lost = y - (sum - 1);
  Interval<T> at = interval_of(sum);
  const T scale = from_bits<T>(to_bits(at.c) - (at.place & (F::kSign | F::kExponentMask)));
  const T exact = fused(sum, scale, T(-1));
  at.r = fused(lost, scale, exact);
  const Pair<T> log = log_in<kForHalf>(at);
  if constexpr (kForHalf) return log;
  const T remainder = fused(lost, scale, exact - at.r);
  return {log.hi, log.lo + fused(-at.r, remainder, remainder)};
}

// For any y.
template <bool kForHalf, class T>
PN_FUNCTION Pair<T> log_of_any(T y) {
  const Pair<T> log = log_of_positive<kForHalf>(y);
  const T edge = pick(y == 0, -infinity<T>(), pick(y < 0, not_a_number<T>(), y));
  return {pick(is_positive_finite(y), log.hi, edge), log.lo};
}

// For any y. A zero keeps its sign in hi.
template <bool kForHalf = false, class T>
PN_FUNCTION Pair<T> log1p_of_any(T y) {
  const auto large = y >= power_of_two<T>(kLog1pLimit<T>);
  const Pair<T> ordinary = log1p_of_ordinary<kForHalf>(y),
                beyond = log_in<kForHalf>(interval_of(y));
  const T edge = pick(y == -1, -infinity<T>(), pick(y < -1, not_a_number<T>(), y));
  return {pick(all(is_positive_finite(1 + y), y != 0), pick(large, beyond.hi, ordinary.hi), edge),
          pick(large, beyond.lo, ordinary.lo)};
}

// x times a logarithm, where x * lo neither underflows nor is NaN.
template <bool kForHalf = false, class T>
PN_FUNCTION T ordinary_product(T x, Pair<T> log) {
  return kForHalf ? x * log.hi : fused(x, log.hi, x * log.lo);
}

// x times a logarithm, for any x. Where hi is zero, infinite or NaN, lo is not read.
//
// In a tiny product x * lo would lose bits to underflow, so x is raised first. A subnormal result
// is then rounded twice, which adds up to 0.25 ULP.
template <bool kForHalf = false, class T>
PN_FUNCTION T product(T x, Pair<T> log) {
  using F = FormatOf<T>;
  if constexpr (kForHalf) return x * log.hi;
  // The sum of two numbers' bits tells the size of their product.
  const auto tiny = bits_without_sign(x) + bits_without_sign(log.hi) < F::kOne + 13 * F::kMinNormal;
  const T factor = pick(tiny, with_sign_of(x, raised(magnitude(x))), x);
  const auto is_plain =
      all(is_positive_finite(magnitude(x)), is_positive_finite(magnitude(log.hi)));
  const T result = pick(is_plain, ordinary_product(factor, log), factor * log.hi);
  return pick(tiny, lowered(result), result);
}

}  // namespace
}  // namespace pn
