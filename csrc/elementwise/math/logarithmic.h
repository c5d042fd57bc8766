// xlogy, xlog1py, entr, rel_entr and kl_div, in the form that derivatives.h describes.
#pragma once

#include "elementwise/math/derivatives.h"
#include "scalar/log_ratio.h"

namespace pn {
namespace {

// x log(argument(y)), where the argument's slope is 1. The value is within 0.62 ULP, and within
// 0.8 if it is subnormal.
template <class Self, bool kForHalf>
struct TimesLog {
  static constexpr bool kLeavesProductUnchecked = !kForHalf;

  // Here the value is 0 only by convention, and so is every derivative.
  template <class T>
  static PN_FUNCTION auto is_flat(T x, T y) {
    return all(x == 0, any(Self::argument(y) <= 0, y == infinity<T>()));
  }
  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    return zero_where(all(x == 0, !is_nan(y)), product<kForHalf>(x, Self::log(y)));
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    return zero_where(is_flat(x, y), value(g, y));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return zero_where(is_flat(x, y), times_quotient(g, x, Self::argument(y)));
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T y) {
    const Scaled<T> w = scaled(Self::argument(y));
    const auto flat = is_flat(x, y);
    return {scaled(T(0)), zero_scaled_where(flat, scaled(T(1)) / w),
            zero_scaled_where(flat, -scaled(x) / w / w)};
  }

  // Zeros in x are everyday input, also beside zeros in y, so they must not end the shortcut.
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T y) {
    const T result = ordinary_product<kForHalf>(x, Self::ordinary_log(y));
    return {zero_where(x == 0, result), to_bits(pick(x == 0, T(1), Self::argument(y))),
            Self::highest(y)};
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut_grad_x(T x, T y, T g) {
    return shortcut(zero_where(all(x == 0, Self::argument(y) == 0), g), y);
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut_grad_y(T x, T y, T g) {
    return shortcut_times_quotient(g, x, Self::argument(y));
  }
};

template <bool kForHalf>
struct XlogyFor : TimesLog<XlogyFor<kForHalf>, kForHalf> {
  template <class T>
  static PN_FUNCTION T argument(T y) {
    return y;
  }
  template <class T>
  static PN_FUNCTION Pair<T> log(T y) {
    return log_of_any<kForHalf>(y);
  }
  template <class T>
  static PN_FUNCTION Pair<T> ordinary_log(T y) {
    return log_in<kForHalf>(interval_of(y));
  }
  template <class T>
  static PN_FUNCTION BitsOf<T> highest(T y) {
    return to_bits(y);
  }
};

template <bool kForHalf>
struct Xlog1pyFor : TimesLog<Xlog1pyFor<kForHalf>, kForHalf> {
  template <class T>
  static PN_FUNCTION T argument(T y) {
    return 1 + y;
  }
  template <class T>
  static PN_FUNCTION Pair<T> log(T y) {
    return log1p_of_any<kForHalf>(y);
  }
  template <class T>
  static PN_FUNCTION Pair<T> ordinary_log(T y) {
    return log1p_of_ordinary<kForHalf>(y);
  }
  // The product overflows from 2^kLog1pLimit on. And a y of -0 would lose its sign.
  template <class T>
  static PN_FUNCTION BitsOf<T> highest(T y) {
    using F = FormatOf<T>;
    const T stretched = argument(y) * power_of_two<T>(F::kBias + 1 - kLog1pLimit<T>);
    return to_bits(stretched) | zero_where(to_bits(y) != F::kSign, BitsOf<T>(F::kTop));
  }
};

using Xlogy = XlogyFor<false>;
using Xlog1py = Xlog1pyFor<false>;

// The entropies have derivatives where both operands are positive and finite. Elsewhere each is 0,
// so that a masked or infinite term leaves the other gradients alone, but a NaN still shows.
template <class T>
PN_FUNCTION T inside(T x, T y, T derivative) {
  const auto is_outside = any(smaller(x, y) <= 0, larger(x, y) == infinity<T>());
  return pick(any(is_nan(x), is_nan(y)), not_a_number<T>(), zero_where(is_outside, derivative));
}
template <class T>
PN_FUNCTION Scaled<T> inside(T x, T y, Scaled<T> derivative) {
  return {inside(x, y, derivative.fraction), derivative.exponent};
}

// Within the bounds of xlogy.
struct Entr {
  template <class T>
  static PN_FUNCTION T value(T x, T) {
    return pick(x < 0, -infinity<T>(), Xlogy::value(-x, x));
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T) {
    const T result = ordinary_product(-x, Xlogy::ordinary_log(x));
    return {zero_where(x == 0, result), to_bits(pick(x == 0, T(1), x)), to_bits(x)};
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T, T g) {
    const Pair<T> log = log_of_positive(x);
    return inside(x, x, g * (-1 - log.hi - log.lo));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T, T, T) {
    return 0;
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T) {
    return {inside(x, x, scaled(T(-1)) / scaled(x)), scaled(T(0)), scaled(T(0))};
  }
};

// What rel_entr and kl_div share: they differ by y - x.
struct Divergence {
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T y) {
    const Scaled<T> one = scaled(T(1)), a = scaled(x), b = scaled(y);
    return {inside(x, y, one / a), inside(x, y, -one / b), inside(x, y, a / b / b)};
  }
  template <class T>
  static PN_FUNCTION auto is_masked(T x, T y) {
    return all(x == 0, y >= 0);
  }
  // The value where an operand is not positive and finite, x is not masked, and x is not dwarfed
  // by an infinite y.
  template <class T>
  static PN_FUNCTION T edge(T x, T y) {
    const auto both_infinite = all(x == infinity<T>(), y == infinity<T>());
    return pick(any(is_nan(x), is_nan(y), both_infinite), not_a_number<T>(), infinity<T>());
  }
};

// Within 0.7 ULP, and within 0.81 if the result is subnormal.
struct RelEntr : Divergence {
  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    // Probabilities out of a softmax are full of tiny numbers, so this is kept short for them.
    const auto tiny = x < from_bits<T>(kLeastOrdinary<FormatOf<T>>);
    const T factor = pick(tiny, raised(x), x);
    const T result = ordinary_product(factor, log_of(ratio_of_raised(factor, tiny, y)));
    const T usual = zero_where(x == 0, pick(tiny, lowered(result), result));
    // A negative number has higher bits than infinity.
    const auto are_finite = higher_bits(to_bits(x), to_bits(y)) <= FormatOf<T>::kTop - 1;
    if (everywhere(all(are_finite, any(y > 0, x == 0)))) return usual;
    const auto is_usual = all(larger(x, y) < infinity<T>(), x >= 0, any(y > 0, is_masked(x, y)));
    const T dwarfed = zero_where(x == 0, -infinity<T>());
    const auto is_dwarfed = all(x >= 0, x < infinity<T>(), y == infinity<T>());
    return pick(is_usual, usual, pick(is_dwarfed, dwarfed, edge(x, y)));
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T y) {
    const T result = ordinary_product(x, log_of(ratio_of_normal(x, y)));
    return relying_on(zero_where(x == 0, result), x, y, x == 0);
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    const Pair<T> log = log_of(ratio_of(x, y));
    return inside(x, y, g * (1 + log.hi + log.lo));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return inside(x, y, times_quotient(g, -x, y));
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut_grad_y(T x, T y, T g) {
    const Shortcut<T> result = shortcut_times_quotient(g, -x, y);
    return {result.value, result.lowest, higher_bits(result.highest, to_bits(x))};
  }
};

// Within 3.3 ULP.
struct KlDiv : Divergence {
  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    // Huge operands are scaled down, or a term could overflow before the next one corrects it.
    const auto huge = x > power_of_two<T>(FormatOf<T>::kBias - 16);
    const T down = pick(huge, T(0.25), T(1)), up = pick(huge, T(4), T(1));
    const T result = divergence(x * down, (x - y) * down, ratio_of(x, y)) * up;
    const T outside = pick(is_masked(x, y), y, edge(x, y));
    return pick(all(is_positive_finite(x), is_positive_finite(y)), result, outside);
  }
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T y) {
    const T result = pick(x == 0, y, divergence(x, x - y, ratio_of_normal(x, y)));
    return relying_on(result, x * power_of_two<T>(17), y, x == 0);
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    const Pair<T> log = log_of(ratio_of(x, y));
    return inside(x, y, g * (log.hi + log.lo));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return pick(is_masked(x, y), g, inside(x, y, times_quotient(g, y - x, y)));
  }
};

}  // namespace
}  // namespace pn
