// Numbers with an exponent of their own, for derivatives. A product such as g * x / y / y may be
// an ordinary number though a part of it would overflow or underflow. Each step rounds just as it
// does on plain numbers where those stay normal.
#pragma once

#include "scalar/subnormal.h"

namespace pn {
namespace {

// fraction * 2^exponent. A zero, an infinity or a NaN is its own fraction.
template <class T>
struct Scaled {
  T fraction, exponent;

  friend PN_FUNCTION Scaled operator-(Scaled a) { return {-a.fraction, a.exponent}; }
  friend PN_FUNCTION Scaled operator*(Scaled a, Scaled b) {
    return {a.fraction * b.fraction, a.exponent + b.exponent};
  }
  friend PN_FUNCTION Scaled operator/(Scaled a, Scaled b) {
    return {a.fraction / b.fraction, a.exponent - b.exponent};
  }
  friend PN_FUNCTION Scaled operator+(Scaled a, Scaled b) {
    const T negligible = T(-FormatOf<T>::kBias / 2);
    const T top = pick(a.fraction == 0, b.exponent,
                       pick(b.fraction == 0, a.exponent, larger(a.exponent, b.exponent)));
    return {a.fraction * two_to_the(clamp(a.exponent - top, negligible, T(0))) +
                b.fraction * two_to_the(clamp(b.exponent - top, negligible, T(0))),
            top};
  }
};

template <class T>
PN_FUNCTION Scaled<T> scaled(T value) {
  using F = FormatOf<T>;
  const T size = magnitude(value);
  const auto subnormal = size < min_normal<T>();
  const auto bits = to_bits(pick(subnormal, raised_subnormal(size), size));
  const T fraction = with_sign_of(value, from_bits<T>((bits & (F::kMinNormal - 1)) | F::kOne));
  const T bias = pick(subnormal, T(F::kBias + kRaise<T>), T(F::kBias));
  return {pick(is_positive_finite(size), fraction, value),
          bits_from<F::kFractionBits>(bits) - bias};
}

// The first product is exact, so the result is rounded only if it is subnormal.
template <class T>
PN_FUNCTION T plain(Scaled<T> value) {
  constexpr int kBias = FormatOf<T>::kBias;
  const T first = clamp(value.exponent, T(-kBias / 2), T(kBias / 2));
  const T second = clamp(value.exponent - first, T(1 - kBias), T(kBias));
  return value.fraction * two_to_the(first) * two_to_the(second);
}

// The exponent is cleared too. That of a NaN may be NaN, whose bits differ between devices.
template <class Condition, class T>
PN_FUNCTION Scaled<T> zero_scaled_where(Condition condition, Scaled<T> value) {
  return {zero_where(condition, value.fraction), zero_where(condition, value.exponent)};
}

}  // namespace
}  // namespace pn
