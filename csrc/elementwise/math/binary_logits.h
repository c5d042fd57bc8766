// softplus and its relatives, in the form that derivatives.h describes. Values are within 2 ULP.
#pragma once

#include "elementwise/math/derivatives.h"
#include "scalar/exp.h"

namespace pn {
namespace {

// e^x = power (1 + excess) 2^-kRaise for x <= 0. The factor keeps the power a normal number.
template <class T>
struct RaisedExponential {
  T power, excess;

  static PN_FUNCTION RaisedExponential of(T x) {
    const T underflow = T(-0.6932 * (FormatOf<T>::kBias + FormatOf<T>::kFractionBits + 2));
    const Exponential<T> e = exponential(larger(underflow, x), T(0));
    return {two_to_the(e.k + kRaise<T>), e.excess};
  }
  static PN_FUNCTION T lower(T raised) { return raised * power_of_two<T>(-kRaise<T>); }
  PN_FUNCTION T value() const { return lower(fused(power, excess, power)); }
};

// log(1 + e^-|x|), which is what softplus adds to max(x, 0). A NaN stays one.
template <bool kForHalf, class T>
PN_FUNCTION Pair<T> softplus_excess(T x) {
  const T e = RaisedExponential<T>::of(-magnitude(x)).value();
  if constexpr (kForHalf) {
    return {e * fused(e, unit_log1p_tail(e), T(1)), T(0)};
  } else {
    return log1p_of_ordinary<false>(e);
  }
}

template <bool kForHalf, class T>
PN_FUNCTION T plus_excess(T linear, Pair<T> excess) {
  return kForHalf ? linear + excess.hi : (linear + excess.lo) + excess.hi;
}

// sigmoid(-|x|) = e / sum. It has an exponent of its own, for the sake of a huge gradient.
template <class T>
struct LesserShare {
  Scaled<T> e;
  T sum;

  static PN_FUNCTION LesserShare of(T x) {
    const Exponential<T> e = exponential(-magnitude(x));
    const T power = two_to_the(larger(T(-64), e.k));
    return {{1 + e.excess, e.k}, 1 + fused(power, e.excess, power)};
  }
  PN_FUNCTION Scaled<T> value() const { return {e.fraction / sum, e.exponent}; }
  // sigmoid(x) sigmoid(-x)
  PN_FUNCTION Scaled<T> variance() const { return {e.fraction / sum / sum, e.exponent}; }
};

// softplus(x) for a sign of 1, and log_sigmoid(x) = -softplus(-x) for -1.
template <int kSign, bool kForHalf>
struct SignedSoftplus {
  template <class T>
  static PN_FUNCTION T signed_(T x) {
    return kSign > 0 ? x : -x;
  }
  template <class T>
  static PN_FUNCTION T value(T x, T) {
    return signed_(plus_excess<kForHalf>(larger(T(0), signed_(x)), softplus_excess<kForHalf>(x)));
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T, T g) {
    const LesserShare<T> share = LesserShare<T>::of(x);
    const auto rises = signed_(x) > 0;
    const Scaled<T> slope = {pick(rises, T(1), share.e.fraction) / share.sum,
                             zero_where(rises, share.e.exponent)};
    return plain(scaled(g) * slope);
  }
  template <class T>
  static PN_FUNCTION T grad_y(T, T, T) {
    return 0;
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T) {
    return {signed_(LesserShare<T>::of(x).variance()), scaled(T(0)), scaled(T(0))};
  }
};

template <bool kForHalf>
struct SoftplusFor : SignedSoftplus<1, kForHalf> {};
template <bool kForHalf>
struct LogSigmoidFor : SignedSoftplus<-1, kForHalf> {};

// softplus(x) - target x. It is summed as |x| times the weight of the side that x does not favour,
// plus the excess, so that no term is negative.
template <bool kForHalf>
struct BinaryCrossEntropyFor {
  template <class T>
  static PN_FUNCTION auto is_valid(T target) {
    return all(target >= 0, target <= 1);
  }
  template <class T>
  static PN_FUNCTION T opposed_weight(T x, T target) {
    return pick(x > 0, 1 - target, target);
  }
  // Here a weight of 0 stands on an infinite term.
  template <class T>
  static PN_FUNCTION auto is_flat(T x, T target) {
    return all(magnitude(x) == infinity<T>(), opposed_weight(x, target) == 0);
  }
  // A target that is out of range, such as -100, does no harm where its loss is discarded.
  template <class T>
  static PN_FUNCTION T checked(T x, T target, T g, T gradient) {
    const auto has_nan = any(is_nan(x), is_nan(target));
    return pick(any(has_nan, all(!is_valid(target), g != 0)), not_a_number<T>(),
                zero_where(g == 0, gradient));
  }

  template <class T>
  static PN_FUNCTION T value(T x, T target) {
    const T weight = opposed_weight(x, target);
    // The first product does without the rounding of 1 - target.
    const T linear = pick(is_positive_finite(x), fused(-target, x, x),
                          zero_where(weight == 0, weight * magnitude(x)));
    const T loss = plus_excess<kForHalf>(linear, softplus_excess<kForHalf>(x));
    return pick(is_valid(target), loss, not_a_number<T>());
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T target, T g) {
    const Scaled<T> gap = scaled(opposed_weight(x, target)) + -LesserShare<T>::of(x).value();
    return checked(x, target, g, plain(scaled(pick(x > 0, g, -g)) * gap));
  }
  // Below a logit of 80 in size, the lesser share is a normal number.
  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut_grad_x(T x, T target, T g) {
    const Exponential<T> e = exponential(-magnitude(x), T(0));
    const T power = two_to_the(e.k), sum = 1 + fused(power, e.excess, power);
    const T gap = opposed_weight(x, target) - (1 + e.excess) / sum * power;
    const T value = zero_where(g == 0, pick(x > 0, g, -g) * gap);
    const T size = pick(all(is_valid(target), magnitude(x) < 80), magnitude(value), infinity<T>());
    return relying_on(value, size, size, g == 0);
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T target, T g) {
    return checked(x, target, g, zero_where(is_flat(x, target), -x * g));
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T target) {
    const Scaled<T> one = {checked(x, target, T(1), T(1)), T(0)};
    return {LesserShare<T>::of(x).variance() * one, zero_scaled_where(is_flat(x, target), -one),
            scaled(T(0))};
  }
};

// log(1 - e^x). The difference is kept as a pair, so one logarithm serves both ends.
template <bool kForHalf>
struct Log1mexpFor {
  // Returns 1 - power (1 + excess).
  template <class T>
  static PN_FUNCTION Pair<T> complement(T power, T excess) {
    const T base = 1 - power, lost = (1 - base) - power, hi = fused(-power, excess, base);
    return {hi, fused(-power, excess, (base - hi) + lost)};
  }
  template <class T>
  static PN_FUNCTION Pair<T> complement(T x) {
    const RaisedExponential<T> e = RaisedExponential<T>::of(x);
    const Pair<T> w = complement(e.lower(e.power), e.excess);
    return {pick(x > 0, not_a_number<T>(), w.hi), w.lo};
  }
  // `log` is that of w.hi alone. A smaller w.hi than 2^-64 has no w.lo.
  template <class T>
  static PN_FUNCTION T corrected(Pair<T> log, Pair<T> w) {
    if constexpr (kForHalf) return -magnitude(log.hi + w.lo);
    return -magnitude(log.hi + fused(w.lo, ordinary_reciprocal(larger(w.hi, T(0x1p-64))), log.lo));
  }
  template <class T>
  static PN_FUNCTION T value(T x, T) {
    const Pair<T> w = complement(x);
    const T result = corrected(log_of_positive<kForHalf>(w.hi), w);
    return pick(w.hi > 0, result, pick(w.hi == 0, -infinity<T>(), w.hi));
  }
  template <class T>
  static PN_FUNCTION Scaled<T> odds(T x) {
    const Exponential<T> e = exponential(x);
    return Scaled<T>{1 + e.excess, e.k} / scaled(complement(x).hi);
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T, T g) {
    return zero_where(all(g == 0, !is_nan(x)), -plain(scaled(g) * odds(x)));
  }
  template <class T>
  static PN_FUNCTION T grad_y(T, T, T) {
    return 0;
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T) {
    return {-odds(x) / scaled(complement(x).hi), scaled(T(0)), scaled(T(0))};
  }
};

using Softplus = SoftplusFor<false>;
using LogSigmoid = LogSigmoidFor<false>;
using Log1mexp = Log1mexpFor<false>;
using BinaryCrossEntropy = BinaryCrossEntropyFor<false>;

}  // namespace
}  // namespace pn
