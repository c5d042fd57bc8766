// e^x - 1 - x, in the form that derivatives.h describes. The value is within 2 ULP.
#pragma once

#include "elementwise/math/derivatives.h"
#include "scalar/exp.h"

namespace pn {
namespace {

struct Expm1mx {
  template <class T>
  static PN_FUNCTION T value(T x, T) {
    constexpr int kBias = FormatOf<T>::kBias;
    // Away from 0, 2^k - 1 - x is kept exact, so that only the excess and the last sum are rounded.
    // All is done on halves, as 2^k may overflow where the result does not.
    const Exponential<T> e = exponential(x);
    const T power = two_to_the(clamp(e.k - 1, T(1 - kBias), T(kBias)));
    const Pair<T> less_one = exact_sum(power, T(-0.5));
    const Pair<T> base = exact_sum(less_one.hi, x * T(-0.5));
    const T half = base.hi + fused(power, e.excess, base.lo + less_one.lo);
    const auto overflows = any(e.k > T(kBias + 1), x == -infinity<T>());
    return pick(magnitude(x) <= T(1.5), expm1mx_near_zero(x),
                pick(overflows, infinity<T>(), half + half));
  }
  // expm1(x) is 2^k (excess + 1 - 2^-k) for a positive k, and otherwise 2^k excess + (2^k - 1).
  // This is without the first one's factor.
  template <class T>
  static PN_FUNCTION T reduced_slope(Exponential<T> e) {
    const T small = two_to_the(larger(T(-FormatOf<T>::kBias / 2), -magnitude(e.k)));
    return pick(e.k > 0, e.excess + (1 - small), fused(small, e.excess, small - 1));
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T, T g) {
    const Exponential<T> e = exponential(x);
    const Scaled<T> slope = scaled(reduced_slope(e));
    return plain(scaled(g) * Scaled<T>{slope.fraction, slope.exponent + larger(T(0), e.k)});
  }
  template <class T>
  static PN_FUNCTION T grad_y(T, T, T) {
    return 0;
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T) {
    const Exponential<T> e = exponential(x);
    return {{1 + e.excess, e.k}, scaled(T(0)), scaled(T(0))};
  }
};

// With x = k log 2 + r, it is (2^k - 1 - x + 2^k r) + 2^k (e^r - 1 - r). The first term is 0 where
// k is. Elsewhere at most five bits cancel, and a float has those to spare.
struct Expm1mxOfHalf {
  template <class T>
  static PN_FUNCTION T value(T x, T) {
    // 88.5 is the last bfloat16 with a finite result. All is done on halves, as 2^k overflows
    // there.
    const Reduced<T> e = reduced(clamp(x, T(-32), T(88.5)), T(0));
    const T half = two_to_the(e.k - 1), linear = fused(half, e.r, fused(x, T(-0.5), half - T(0.5)));
    const T result = fused(half * e.r * e.r, expm1_tail(e.r), linear);
    return pick(x > T(88.5), infinity<T>(), result + result);
  }
};
template <>
struct ForHalf<Expm1mx, true> {
  using Type = Expm1mxOfHalf;
};

}  // namespace
}  // namespace pn
