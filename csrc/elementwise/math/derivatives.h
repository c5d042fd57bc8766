// What the differentiable operators have in common. Each is a struct with, for T a float, a double
// or a Vector of them (half types are computed in float):
//
//   value(x, y)
//   grad_x(x, y, g), grad_y(x, y, g)   g times a first derivative, within 4 ULP
//   curvature(x, y)                    the second derivatives
//
// These are right for every operand. A struct may also have `shortcut`, `shortcut_grad_x` or
// `shortcut_grad_y`, which take the same steps but leave out the care for unusual operands.
// An operator of one operand is given x again as y.
#pragma once

#include "elementwise/math/scaled.h"

namespace pn {
namespace {

// The form of an operator that serves a half type's value, or its derivatives. It may be cheaper.
template <class Op, bool kIsValue>
struct ForHalf {
  using Type = Op;
};
template <template <bool> class Op, bool kIsValue>
struct ForHalf<Op<false>, kIsValue> {
  using Type = Op<true>;
};

template <class T>
struct Curvature {
  Scaled<T> xx, xy, yy;
};

// A result, with the bits of the lowest and highest numbers that it relies on being positive,
// finite and not tiny. As bits, a negative number or a NaN is higher than infinity. A running
// minimum and maximum of these is the cheapest test of a whole block.
template <class T>
struct Shortcut {
  T value;
  BitsOf<T> lowest, highest;
};

// 2^-92 for a float. It is still far from underflow when it is multiplied by a logarithm.
template <class F>
constexpr typename F::Bits kLeastOrdinary = (F::kFractionBits + 12) * F::kMinNormal;

// Whether such a result is valid, and so has the bits of the careful one. An operator that has
// kLeavesProductUnchecked also needs its last product to have neither underflowed nor been invalid,
// which the CPU's status flags tell for a whole block at no cost.
template <class F, class Bits>
PN_FUNCTION auto are_ordinary(Bits lowest, Bits highest) {
  return all(lowest >= kLeastOrdinary<F>, highest < F::kTop);
}

// A Shortcut that relies on a and b. Where `exempt` holds, they may be small or zero.
template <class T, class Condition>
PN_FUNCTION Shortcut<T> relying_on(T value, T a, T b, Condition exempt) {
  const BitsOf<T> lowest = lower_bits(to_bits(a), to_bits(b));
  return {value, pick(exempt, to_bits(T(1)), lowest), higher_bits(to_bits(a), to_bits(b))};
}

// g * (a / b). It is +0 where g is zero, or a is and g is finite, unless a or b is NaN.
template <class T>
PN_FUNCTION T times_quotient(T g, T a, T b) {
  const auto vanishes = any(g == 0, all(a == 0, magnitude(g) < infinity<T>()));
  return zero_where(all(vanishes, !is_nan(a), !is_nan(b)),
                    plain(scaled(g) * (scaled(a) / scaled(b))));
}
template <class T>
PN_FUNCTION Shortcut<T> shortcut_times_quotient(T g, T a, T b) {
  const auto vanishes = any(g == 0, a == 0);
  const T slope = a / b, value = zero_where(vanishes, g * slope);
  const Shortcut<T> operands = relying_on(value, magnitude(g * a), b, vanishes);
  const Shortcut<T> results =
      relying_on(value, magnitude(value), magnitude(zero_where(vanishes, slope)), vanishes);
  return {value, lower_bits(operands.lowest, results.lowest),
          higher_bits(operands.highest, results.highest)};
}

}  // namespace
}  // namespace pn
