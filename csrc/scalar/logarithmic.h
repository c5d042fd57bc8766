// The differentiable operators. T is float or double; half types are computed in float.
//
// Each has `value`, `grad_x` and `grad_y` (times the incoming gradient g) and `curvature`, right
// for every operand. `shortcut` is an optional cheaper `value` with a measure of doubt. Where
// that is not too much, it took the same steps as `value`, and so has the same bits.
// docs/accuracy.md has the error bounds.
#pragma once

#include "scalar/log.h"

namespace pn {
namespace {

template <class T>
struct Curvature {
  T xx, xy, yy;
};

// Doubt is a number and not a flag because a running maximum is the cheapest test of a block.
template <class T>
struct Shortcut {
  T value;
  BitsOf<T> doubt;

  // Times any logarithm but 0, a factor of this size gives no small_product.
  static constexpr BitsOf<T> kLeast = (FormatOf<T>::kFractionBits + 12) * FormatOf<T>::kMinNormal;
  static constexpr BitsOf<T> kTooMuchDoubt = FormatOf<T>::kTop - kLeast;

  // Each is too much for a negative number, an infinity and a NaN, and unless `may_be_small`, for
  // a value below its bound. The first is also too much in the highest binades.
  static PN_FUNCTION BitsOf<T> doubt_of_argument(T value, bool may_be_small) {
    return to_bits(value) - pick(may_be_small, BitsOf<T>(0), FormatOf<T>::kMinNormal);
  }
  static PN_FUNCTION BitsOf<T> doubt_of_size(T value, bool may_be_small) {
    return to_bits(magnitude(value)) - pick(may_be_small, BitsOf<T>(0), kLeast);
  }
};

template <class Bits>
PN_FUNCTION Bits larger(Bits a, Bits b) {
  return a > b ? a : b;
}

// x log(argument(y)), where the argument's slope is 1.
template <class Self>
struct TimesLog {
  // Here the value is 0 only by convention, and so is every derivative.
  template <class T>
  static PN_FUNCTION bool is_flat(T x, T y) {
    return all(x == 0, any(Self::argument(y) <= 0, y == infinity<T>()));
  }
  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    return pick(all(x == 0, !is_nan(y)), T(0), product(x, Self::log(y)));
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    return pick(is_flat(x, y), T(0), value(g, y));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return pick(is_flat(x, y), T(0), g * x / Self::argument(y));
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T y) {
    const T w = Self::argument(y);
    const bool flat = is_flat(x, y);
    return {T(0), pick(flat, T(0), 1 / w), pick(flat, T(0), -x / w / w)};
  }
  // Zeros in x and logarithms of 1 are everyday input, so neither may end the shortcut.
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T y) {
    const T result = plain_product(x, Self::ordinary_log(y));
    return {pick(x == 0, T(0), result),
            larger(Shortcut<T>::doubt_of_argument(Self::argument(y), x == 0),
                   Self::doubt_of_product(x, y, result))};
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut_grad_x(T x, T y, T g) {
    return shortcut(pick(all(x == 0, Self::argument(y) == 0), T(0), g), y);
  }
};

template <bool kForHalf>
struct XlogyFor : TimesLog<XlogyFor<kForHalf>> {
  template <class T>
  static PN_FUNCTION T argument(T y) {
    return y;
  }
  template <class T>
  static PN_FUNCTION Log<T> log(T y) {
    return log_of_any<kForHalf>(y);
  }
  template <class T>
  static PN_FUNCTION Log<T> ordinary_log(T y) {
    return log_of<kForHalf>(reduce_normal(y, T(1)));
  }
  template <class T>
  static PN_FUNCTION BitsOf<T> doubt_of_product(T x, T, T) {
    return Shortcut<T>::doubt_of_size(x, x == 0);
  }
};

using Xlogy = XlogyFor<false>;

// The form of an operator that serves the half types, which may be a cheaper one.
template <class Op>
struct ForHalf {
  using Type = Op;
};
template <>
struct ForHalf<Xlogy> {
  using Type = XlogyFor<true>;
};

struct Xlog1py : TimesLog<Xlog1py> {
  template <class T>
  static PN_FUNCTION T argument(T y) {
    return 1 + y;
  }
  template <class T>
  static PN_FUNCTION Log<T> log(T y) {
    return log_one_plus(y);
  }
  template <class T>
  static PN_FUNCTION Log<T> ordinary_log(T y) {
    return log_of(reduce_one_plus_moderate(y));
  }
  template <class T>
  static PN_FUNCTION BitsOf<T> doubt_of_product(T x, T y, T product) {
    return pick(x == 0, BitsOf<T>(0), Shortcut<T>::doubt_of_size(product, to_bits(y) == 0));
  }
};

// The entropies have derivatives where both operands are positive and finite. Elsewhere each is 0,
// so that a masked or infinite term leaves the other gradients alone, but a NaN still shows.
template <class T>
PN_FUNCTION T inside(T x, T y, T derivative) {
  const T outside = pick(any(is_nan(x), is_nan(y)), not_a_number<T>(), T(0));
  return pick(all(is_positive_finite(x), is_positive_finite(y)), derivative, outside);
}

struct Entr {
  template <class T>
  static PN_FUNCTION T value(T x, T) {
    return pick(x < 0, -infinity<T>(), Xlogy::value(-x, x));
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T) {
    return Xlogy::shortcut(-x, x);
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T, T g) {
    const Log<T> log = log_of(reduce(x, T(1)));
    return inside(x, x, g * (-1 - log.hi - log.lo));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T, T, T) {
    return 0;
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T) {
    return {inside(x, x, -1 / x), T(0), T(0)};
  }
};

// What rel_entr and kl_div share: they differ by y - x.
struct Divergence {
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T y) {
    return {inside(x, y, 1 / x), inside(x, y, -1 / y), inside(x, y, x / y / y)};
  }
  template <class T>
  static PN_FUNCTION bool is_masked(T x, T y) {
    return all(x == 0, y >= 0);
  }
  // The value where an operand is not positive and finite, x is not masked, and x is not dwarfed
  // by an infinite y.
  template <class T>
  static PN_FUNCTION T edge(T x, T y) {
    const bool both_infinite = all(x == infinity<T>(), y == infinity<T>());
    return pick(any(is_nan(x), is_nan(y), both_infinite), not_a_number<T>(), infinity<T>());
  }
};

struct RelEntr : Divergence {
  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    const T beyond = pick(y == infinity<T>(), -infinity<T>(), product(x, log_of(reduce(x, y))));
    const T outside = pick(is_masked(x, y), T(0), edge(x, y));
    return pick(all(is_positive_finite(x), y > 0), beyond, outside);
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T y) {
    const T result = plain_product(x, log_of(reduce_normal(x, y)));
    const BitsOf<T> operands =
        larger(Shortcut<T>::doubt_of_argument(x, false), Shortcut<T>::doubt_of_argument(y, false));
    const BitsOf<T> doubt = larger(operands, Shortcut<T>::doubt_of_size(result, x == y));
    return {pick(is_masked(x, y), T(0), result), pick(is_masked(x, y), BitsOf<T>(0), doubt)};
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    const Log<T> log = log_of(reduce(x, y));
    return inside(x, y, g * (1 + log.hi + log.lo));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return inside(x, y, -g * x / y);
  }
};

struct KlDiv : Divergence {
  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    const Reduced<T> r = reduce(x, y);
    // Near x = y the terms cancel, so the leading one is taken out of the series:
    // x u - (x - y) = (x - y) u / 2.
    const Series<T> s = series(r);
    const T near = fused(x - y, T(0.5) * fused(s.remainder, s.inverse, s.u), x * (s.cube * s.q));
    // Huge operands are scaled down, or the sum could overflow before lo corrects it.
    const Log<T> log = log_of(r);
    const bool huge = x > power_of_two<T>(FormatOf<T>::kBias - 16);
    const T down = pick(huge, T(0.25), T(1)), up = pick(huge, T(4), T(1));
    const T far = fused(x * down, log.lo, fused(x * down, log.hi, (y - x) * down)) * up;
    const T outside = pick(is_masked(x, y), y, edge(x, y));
    // Terms that underflow could leave a negative zero.
    const T result = magnitude(pick(r.k == 0, near, far));
    return pick(all(is_positive_finite(x), is_positive_finite(y)), result, outside);
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    const Log<T> log = log_of(reduce(x, y));
    return inside(x, y, g * (log.hi + log.lo));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return pick(is_masked(x, y), g, inside(x, y, g * (y - x) / y));
  }
};

}  // namespace
}  // namespace pn
