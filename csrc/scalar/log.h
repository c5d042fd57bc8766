// Logarithms as an unrounded sum hi + lo, so that a product with one is rounded only once.
//
// Every argument is brought to 2^k (b + f) / b, with f exact and the quotient within [2/3, 3/2].
// That costs one division and no table, and serves log(y), log1p(y) and log(x / y) alike.
#pragma once

#include "scalar/bits.h"
#include "scalar/log_series.h"

namespace pn {
namespace {

template <class T>
struct Reduced {
  T k, f, b;
};

// lo is a small correction to hi. Their sum is good to a fraction of an ULP.
template <class T>
struct Log {
  T hi, lo;
};

// The bits above the fraction, as a signed number.
template <class T>
PN_FUNCTION T exponent_of(BitsOf<T> bits) {
  using F = FormatOf<T>;
  if constexpr (sizeof(T) == 4) {
    return T(int32_t(bits) >> F::kFractionBits);
  } else {
    // AVX2 cannot convert a 64-bit integer, so it is placed in the low bits of a power of two.
    const T holder = power_of_two<T>(F::kFractionBits);
    return from_bits<T>(to_bits(holder) | (bits + F::kSign) >> F::kFractionBits) -
           (holder + T(F::kSign >> F::kFractionBits));
  }
}

// x / y, for positive normal x and y. The difference of their bits is a piecewise-linear
// logarithm of the quotient, which is good enough to choose k.
template <class T>
PN_FUNCTION Reduced<T> reduce_normal(T x, T y) {
  using F = FormatOf<T>;
  constexpr auto kFraction = F::kMinNormal - 1, kHalf = F::kMinNormal / 2;
  const auto gap = to_bits(x) - to_bits(y) + kHalf;
  const auto b = (to_bits(y) & kFraction) | F::kOne;
  const auto a = b + (gap & kFraction) - kHalf;
  return {exponent_of<T>(gap), from_bits<T>(a) - from_bits<T>(b), from_bits<T>(b)};
}

// x / y, for positive finite x and y.
template <class T>
PN_FUNCTION Reduced<T> reduce(T x, T y) {
  constexpr int kLift = FormatOf<T>::kFractionBits;
  const bool small_x = x < min_normal<T>(), small_y = y < min_normal<T>();
  Reduced<T> r = reduce_normal(x * pick(small_x, power_of_two<T>(kLift), T(1)),
                               y * pick(small_y, power_of_two<T>(kLift), T(1)));
  r.k += pick(small_y, T(kLift), T(0)) - pick(small_x, T(kLift), T(0));
  return r;
}

// 1 + y, for y > -1 and below the two highest binades. The rounded sum only chooses k.
template <class T>
PN_FUNCTION Reduced<T> reduce_one_plus_moderate(T y) {
  using F = FormatOf<T>;
  const auto power = (to_bits(1 + y) + F::kMinNormal / 2) & F::kExponentMask;
  const T scale = from_bits<T>(2 * F::kOne - power);
  return {reduce_normal(1 + y, T(1)).k, fused(y, scale, scale - 1), T(1)};
}

// 1 + y, for finite y > -1.
template <class T>
PN_FUNCTION Reduced<T> reduce_one_plus(T y) {
  Reduced<T> r = reduce_one_plus_moderate(y);
  r.f = pick(y < power_of_two<T>(FormatOf<T>::kBias - 1), r.f, reduce_normal(y, T(1)).f);
  return r;
}

// log((b + f) / b) = u + u^3 q, where u = f / (b + f / 2) has lost remainder * inverse to rounding.
template <class T>
struct Series {
  T u, remainder, inverse, cube, q;
};

template <class T>
PN_FUNCTION Series<T> series(Reduced<T> r) {
  const T half = r.f * T(0.5);
  const T inverse = 1 / (r.b + half);
  const T u = r.f * inverse;
  const T square = u * u;
  return {u, fused(-u, half, fused(-u, r.b, r.f)), inverse, u * square, log_series(square)};
}

// A half type has no use for lo: hi alone is far closer than its ULP.
template <bool kForHalf = false, class T>
PN_FUNCTION Log<T> log_of(Reduced<T> r) {
  // ln 2 in two parts; the first has so few bits that its product with any k is exact.
  constexpr T kLn2Hi = sizeof(T) == 4 ? 0x1.62e4p-1 : 0x1.62e42fefa3p-1;
  constexpr T kLn2Lo = sizeof(T) == 4 ? 0x1.7f7d1cp-20 : 0x1.3de6af278ece6p-42;
  if constexpr (kForHalf) {
    const T u = r.f / fused(r.f, T(0.5), r.b), square = u * u;
    return {fused(r.k, kLn2Hi + kLn2Lo, fused(u * square, log_series(square), u)), 0};
  }
  const Series<T> s = series(r);
  const T hi = fused(r.k, kLn2Hi, s.u);
  const T hi_error = fused(r.k, kLn2Hi, -hi) + s.u;
  const T small = fused(r.k, kLn2Lo, fused(s.remainder, s.inverse, hi_error));
  return {hi, fused(s.cube, s.q, small)};
}

// x times a logarithm, for a product that is finite and not below small_product.
template <class T>
PN_FUNCTION T plain_product(T x, Log<T> log) {
  return fused(x, log.hi, x * log.lo);
}

// Below this, x * lo would lose bits that matter to underflow.
template <class T>
PN_FUNCTION T small_product() {
  return min_normal<T>() * 256;
}

// x times a logarithm, for any x. Where hi is zero, infinite or NaN, lo is not read.
template <class T>
PN_FUNCTION T product(T x, Log<T> log) {
  constexpr int kLift = FormatOf<T>::kFractionBits + 9;
  const T rough = x * log.hi;
  const bool small = magnitude(rough) < small_product<T>();
  const T lifted = plain_product(x * pick(small, power_of_two<T>(kLift), T(1)), log);
  const T fine = lifted * pick(small, power_of_two<T>(-kLift), T(1));
  return pick(all(is_positive_finite(magnitude(x)), is_positive_finite(magnitude(log.hi))), fine,
              rough);
}

// For any y.
template <bool kForHalf, class T>
PN_FUNCTION Log<T> log_of_any(T y) {
  const Log<T> log = log_of<kForHalf>(reduce(y, T(1)));
  const T edge = pick(y == 0, -infinity<T>(), pick(y < 0, not_a_number<T>(), y));
  return {pick(is_positive_finite(y), log.hi, edge), log.lo};
}

// For any y. A zero keeps its sign in hi.
template <class T>
PN_FUNCTION Log<T> log_one_plus(T y) {
  const Log<T> log = log_of(reduce_one_plus(y));
  const T edge = pick(y == -1, -infinity<T>(), pick(y < -1, not_a_number<T>(), y));
  return {pick(all(is_positive_finite(1 + y), y != 0), log.hi, edge), log.lo};
}

}  // namespace
}  // namespace pn
