// Exponentials. x = k log 2 + r, with |r| at most 0.347, so e^x = 2^k (1 + expm1(r)).
#pragma once

#include "scalar/log.h"

namespace pn {
namespace {

// e^x = 2^k (1 + excess), within 0.3 ULP of 1 + excess.
template <class T>
struct Exponential {
  T k, excess;
};

template <class T>
struct Reduced {
  T k, r;
};

// Of x + correction, where the correction is tiny and x is within a few times the range of exp.
template <class T>
PN_FUNCTION Reduced<T> reduced(T x, T correction) {
  const T rounder = T(1.5) * power_of_two<T>(FormatOf<T>::kFractionBits);
  const T k = fused(x, T(1.4426950408889634), rounder) - rounder;
  return {k, fused(k, T(-kLn2Hi<T>), x) + fused(k, T(-kLn2Lo<T>), correction)};
}
template <class T>
PN_FUNCTION Exponential<T> exponential(T x, T correction) {
  const Reduced<T> e = reduced(x, correction);
  return {e.k, fused(e.r * e.r, expm1_tail(e.r), e.r)};
}

// For any x. Beyond the limit, no product with two other numbers is in range.
template <class T>
PN_FUNCTION Exponential<T> exponential(T x) {
  const T limit = T(3 * FormatOf<T>::kBias);
  return exponential(clamp(x, -limit, limit), T(0));
}

// e^x - 1 - x for |x| <= 1.5, within 1.5 ULP. The leading term, x^2 / 2, is kept exact.
template <class T>
PN_FUNCTION T expm1mx_near_zero(T x) {
  const T half = x * T(0.5), lead = x * half;
  return lead + fused(lead * (x + x), expm1mx_tail(x), fused(x, half, -lead));
}

}  // namespace
}  // namespace pn
