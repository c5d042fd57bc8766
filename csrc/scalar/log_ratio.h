// log(x / y), where the quotient may be near 1 or out of range, and is never rounded.
//
// x / y is 2^k (b + f) / b, with f exact and the last quotient in [2/3, 3/2]. Its logarithm is
// 2 atanh(u / 2) with u = f / (b + f / 2), so the one division that a quotient needs anyway is also
// the reduction. The Pair is within 0.2 ULP.
#pragma once

#include "scalar/log.h"

namespace pn {
namespace {

template <class T>
struct Ratio {
  T k, f, b;
};

// For positive normal x and y. The difference of their bits is a piecewise-linear logarithm of the
// quotient, which is good enough to choose k.
template <class T>
PN_FUNCTION Ratio<T> ratio_of_normal(T x, T y) {
  using F = FormatOf<T>;
  constexpr auto kFraction = F::kMinNormal - 1, kHalf = F::kMinNormal / 2;
  const auto gap = to_bits(x) - to_bits(y) + kHalf;
  const auto b = (to_bits(y) & kFraction) | F::kOne;
  const auto a = b + (gap & kFraction) - kHalf;
  return {bits_from<F::kFractionBits>(gap), from_bits<T>(a) - from_bits<T>(b), from_bits<T>(b)};
}

// For positive finite x and y. Where x is `tiny`, it is given as raised(x).
template <class T, class Condition>
PN_FUNCTION Ratio<T> ratio_of_raised(T x, Condition tiny, T y) {
  const auto subnormal = y < min_normal<T>();
  Ratio<T> ratio = ratio_of_normal(x, pick(subnormal, raised_subnormal(y), y));
  ratio.k = ratio.k + (zero_where(!subnormal, T(kRaise<T>)) - zero_where(!tiny, T(kRaise<T>)));
  return ratio;
}

// For positive finite x and y.
template <class T>
PN_FUNCTION Ratio<T> ratio_of(T x, T y) {
  const auto subnormal = x < min_normal<T>();
  return ratio_of_raised(pick(subnormal, raised_subnormal(x), x), subnormal, y);
}

// log((b + f) / b) = u + cube * tail, where u has lost remainder * inverse to rounding.
template <class T>
struct Series {
  T u, remainder, inverse, cube, tail;
};

template <class T>
PN_FUNCTION Series<T> series(Ratio<T> ratio) {
  const T half = ratio.f * T(0.5);
  const T inverse = ordinary_reciprocal(ratio.b + half);
  const T u = ratio.f * inverse, square = u * u;
  return {u, fused(-u, half, fused(-u, ratio.b, ratio.f)), inverse, u * square, atanh_tail(square)};
}

template <class T>
PN_FUNCTION Pair<T> log_of(Ratio<T> ratio) {
  const Series<T> s = series(ratio);
  const T hi = fused(ratio.k, T(kLn2Hi<T>), s.u);
  const T hi_error = fused(ratio.k, T(kLn2Hi<T>), -hi) + s.u;
  const T small = fused(ratio.k, T(kLn2Lo<T>), fused(s.remainder, s.inverse, hi_error));
  return {hi, fused(s.cube, s.tail, small)};
}

// x log(x / y) - excess, where excess is x - y. It is within 3.3 ULP, unless x is so large that a
// term overflows.
template <class T>
PN_FUNCTION T divergence(T x, T excess, Ratio<T> ratio) {
  // Near x = y the terms cancel, so the leading one is taken out of the series:
  // x u - excess = excess u / 2.
  const Series<T> s = series(ratio);
  const T near = fused(excess, T(0.5) * fused(s.remainder, s.inverse, s.u), x * (s.cube * s.tail));
  // Elsewhere they lose at most two bits, and the Pair has those to spare.
  const Pair<T> log = log_of(ratio);
  const T far = fused(x, log.lo, fused(x, log.hi, -excess));
  // Terms that underflow could leave a negative zero.
  return magnitude(pick(ratio.k == 0, near, far));
}

}  // namespace
}  // namespace pn
