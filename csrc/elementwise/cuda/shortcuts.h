// A GPU's shortcuts. As in elementwise/math/derivatives.h, one that is valid has the careful
// function's bits.
//
// A GPU has more of them than the CPU, where each costs a dozen loops, and tells otherwise whether
// they are valid: it has no status flags, but can chain comparisons.
#pragma once

#include "elementwise/catalog.h"

namespace pn {
namespace {

template <class T>
struct Attempt {
  T value;
  bool is_valid;
};

template <class T>
PN_FUNCTION bool is_ordinary(T positive) {
  return all(positive >= from_bits<T>(kLeastOrdinary<FormatOf<T>>), positive < infinity<T>());
}

// a / b, where a and the quotient are ordinary in size. Anything will do where it is `unwanted`.
// A GPU's own division branches for each element, and takes a slow way for every zero.
PN_FUNCTION Attempt<float> ordinary_quotient(float a, float b, bool) {
  const float inverse = refined_reciprocal(b), rough = a * inverse;
  const float quotient = fused(inverse, fused(-b, rough, a), rough);
  const float least = from_bits<float>(kLeastOrdinary<Float32>);
  return {quotient,
          all(magnitude(a) >= least, magnitude(b) < 0x1p125f, magnitude(quotient) >= least)};
}
PN_FUNCTION Attempt<double> ordinary_quotient(double a, double b, bool unwanted) {
  const double quotient = pick(unwanted, 1.0, a) / pick(unwanted, 1.0, b);
  return {quotient, all(!unwanted, magnitude(quotient) > min_normal<double>())};
}

// times_quotient. Unless it vanishes, it is valid only if `is_inside`.
template <class T>
PN_FUNCTION Attempt<T> attempt_times_quotient(T g, T a, T b, bool is_inside = true) {
  const bool vanishes = any(g == 0, a == 0);
  const Attempt<T> slope = ordinary_quotient(a, b, vanishes);
  const T value = g * slope.value, size = magnitude(value);
  const bool is_sound =
      all(is_inside, slope.is_valid, size > min_normal<T>(), size < infinity<T>());
  return {zero_where(vanishes, value), any(is_sound, all(vanishes, !is_nan(fused(g, a, b))))};
}

// g (offset + log(x / y)), the gradient of a divergence toward x.
template <int kOffset, class T>
PN_FUNCTION Attempt<T> attempt_times_log_ratio(T x, T y, T g) {
  const Pair<T> log = log_of(ratio_of_normal(x, y));
  const T value = g * ((kOffset ? kOffset + log.hi : log.hi) + log.lo);
  const auto is_normal = [](T v) { return all(v >= min_normal<T>(), v < infinity<T>()); };
  return {zero_where(x == 0, value), any(all(is_normal(x), is_normal(y)), all(x == 0, y == y))};
}

// An overload of `attempt` for each kernel that has a shortcut.

template <class Op, int kPart, class T, int kOperands,
          class K = ArithmeticKernel<Op, kPart, T, kOperands>>
PN_FUNCTION std::enable_if_t<K::kHasShortcut && kPart != PN_GRAD_Y, Attempt<T>> attempt(
    ArithmeticKernel<Op, kPart, T, kOperands>, T x, T y, T g) {
  const Shortcut<T> shortcut = K::shortcut(x, y, g);
  const bool is_sound = any(!K::kLeavesProductUnchecked, is_ordinary(magnitude(shortcut.value)),
                            (kPart == PN_VALUE ? x : g) == 0);
  return {shortcut.value,
          all(is_sound, are_ordinary<FormatOf<T>>(shortcut.lowest, shortcut.highest))};
}

template <template <bool> class TimesLogFor, bool kForHalf, class T,
          class = decltype(TimesLogFor<kForHalf>::argument(T()))>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<TimesLogFor<kForHalf>, PN_GRAD_Y, T, 2>, T x, T y,
                               T g) {
  return attempt_times_quotient(g, x, TimesLogFor<kForHalf>::argument(y));
}

template <class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<RelEntr, PN_GRAD_X, T, 2>, T x, T y, T g) {
  return attempt_times_log_ratio<1>(x, y, g);
}
template <class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<RelEntr, PN_GRAD_Y, T, 2>, T x, T y, T g) {
  return attempt_times_quotient(g, -x, y, all(x > 0, y > 0));
}

template <class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<KlDiv, PN_GRAD_X, T, 2>, T x, T y, T g) {
  return attempt_times_log_ratio<0>(x, y, g);
}
template <class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<KlDiv, PN_GRAD_Y, T, 2>, T x, T y, T g) {
  const Attempt<T> usual = attempt_times_quotient(g, y - x, y, all(x > 0, y > 0));
  const bool is_masked = KlDiv::is_masked(x, y);
  return {pick(is_masked, g, usual.value), any(is_masked, usual.is_valid)};
}

template <class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<Expm1mx, PN_GRAD_X, T, 1>, T x, T, T g) {
  const Exponential<T> e = exponential(x, T(0));
  const T slope = Expm1mx::reduced_slope(e) * two_to_the(larger(T(0), e.k));
  const T value = g * slope;
  return {value, all(magnitude(x) < 80, any(is_ordinary(magnitude(value)), g == 0, x == 0))};
}

// A gradient of a binary logit is valid where e^-|x| and the gradient are far from underflow.
template <class T>
PN_FUNCTION Attempt<T> attempt_times_slope(T x, T g, T slope, bool is_inside = true) {
  const T value = g * slope;
  return {value, all(is_inside, magnitude(x) < 60, any(is_ordinary(magnitude(value)), g == 0))};
}

// Returns sigmoid(|x|) if `is_greater`, and else sigmoid(-|x|).
template <class T>
PN_FUNCTION T ordinary_share(T x, bool is_greater) {
  const Exponential<T> e = exponential(-magnitude(x), T(0));
  const T power = two_to_the(e.k), lesser = fused(power, e.excess, power);
  return ordinary_quotient(pick(is_greater, T(1), lesser), 1 + lesser, false).value;
}

template <bool kForHalf, class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<SoftplusFor<kForHalf>, PN_GRAD_X, T, 1>, T x, T,
                               T g) {
  return attempt_times_slope(x, g, ordinary_share(x, x > 0));
}
template <bool kForHalf, class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<LogSigmoidFor<kForHalf>, PN_GRAD_X, T, 1>, T x, T,
                               T g) {
  return attempt_times_slope(x, g, ordinary_share(x, x < 0));
}
template <bool kForHalf, class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<BinaryCrossEntropyFor<kForHalf>, PN_GRAD_X, T, 2>,
                               T x, T target, T g) {
  const T gap = BinaryCrossEntropy::opposed_weight(x, target) - ordinary_share(x, false);
  const Attempt<T> usual =
      attempt_times_slope(x, pick(x > 0, g, -g), gap, BinaryCrossEntropy::is_valid(target));
  return {zero_where(g == 0, usual.value), usual.is_valid};
}
template <bool kForHalf, class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<Log1mexpFor<kForHalf>, PN_GRAD_X, T, 1>, T x, T,
                               T g) {
  const Exponential<T> e = exponential(x, T(0));
  const T power = two_to_the(e.k), complement = fused(-power, e.excess, 1 - power);
  const T odds = ordinary_quotient(fused(power, e.excess, power), complement, false).value;
  const Attempt<T> usual = attempt_times_slope(x, -g, odds, x < T(-0x1p-60));
  return {zero_where(g == 0, usual.value), usual.is_valid};
}

template <bool kForHalf, class T>
PN_FUNCTION Attempt<T> attempt(ArithmeticKernel<Log1mexpFor<kForHalf>, PN_VALUE, T, 1>, T x, T, T) {
  using Op = Log1mexpFor<kForHalf>;
  const Exponential<T> e = exponential(x, T(0));
  const Pair<T> w = Op::complement(two_to_the(e.k), e.excess);
  return {Op::corrected(log_in<kForHalf>(interval_of(w.hi)), w), all(x > -80, x < T(-0x1p-60))};
}

template <class K, class T = typename K::In, class = void>
constexpr bool kCanAttempt = false;
template <class K, class T>
constexpr bool kCanAttempt<K, T, decltype(void(attempt(K(), T(), T(), T())))> = true;

// Nextafter::value for all the elements in a word at once. Conditions are kept in their sign bits.
template <class F>
PN_FUNCTION uint32_t nextafter_in_word(uint32_t x, uint32_t y) {
  using Bits = typename F::Bits;
  constexpr uint32_t kFull = Bits(-1), kOnes = UINT32_MAX / kFull;
  constexpr uint32_t kSigns = kOnes * F::kSign, kSizes = ~kSigns;
  const auto as_ones = [](uint32_t condition) {
    return (condition & kSigns) >> (8 * sizeof(Bits) - 1);
  };
  const auto choose = [](uint32_t mask, uint32_t a, uint32_t b) {
    return (a & mask) | (b & ~mask);
  };

  const uint32_t from = x & kSizes, to = y & kSizes, apart = x ^ y;
  const uint32_t x_is_not_zero = from + kSizes;
  const uint32_t inward = (apart | ~((y | kSigns) - from)) & x_is_not_zero;
  const uint32_t next =
      (from + kOnes - 2 * as_ones(inward)) | (choose(x_is_not_zero, x, y) & kSigns);
  const uint32_t moves = ((from ^ to) + kSizes) | (apart & x_is_not_zero);
  const uint32_t beyond_top = kSizes - kOnes * F::kTop,
                 has_nan = (from + beyond_top) | (to + beyond_top);
  return choose(as_ones(has_nan) * kFull, kOnes * F::kNaN, choose(as_ones(moves) * kFull, next, y));
}

}  // namespace
}  // namespace pn
