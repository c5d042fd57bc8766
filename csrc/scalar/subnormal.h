// Moves tiny numbers into the normal range and back. Many CPUs take tens of cycles to multiply a
// subnormal number, or to give one as a product, so this is done by sums and by work on the bits.
#pragma once

#include "scalar/bits.h"

namespace pn {
namespace {

template <class T>
constexpr int kRaise = FormatOf<T>::kFractionBits + 41;

// What min_normal is raised to.
template <class T>
PN_FUNCTION T raised_min_normal() {
  return power_of_two<T>(kRaise<T> + 1 - FormatOf<T>::kBias);
}

// x * 2^kRaise, for an x that is +0 or positive and subnormal.
template <class T>
PN_FUNCTION T raised_subnormal(T x) {
  return from_bits<T>(to_bits(x) | to_bits(raised_min_normal<T>())) - raised_min_normal<T>();
}

// x * 2^kRaise, for an x that is small, and +0 or positive.
template <class T>
PN_FUNCTION T raised(T x) {
  // A subnormal x gains a leading bit by this, which the subtraction takes away again.
  const T shifted = from_bits<T>(to_bits(x) + kRaise<T> * FormatOf<T>::kMinNormal);
  return smaller(shifted, (shifted + shifted) - raised_min_normal<T>());
}

// x / 2^kRaise, for a small x, rounded to nearest.
template <class T>
PN_FUNCTION T lowered(T x) {
  // The sum doubles what will be normal, and rounds the rest at the place of the least subnormal.
  const T size = magnitude(x), sum = size + larger(size, raised_min_normal<T>());
  return with_sign_of(x, from_bits<T>(to_bits(sum) - to_bits(raised_min_normal<T>())));
}

}  // namespace
}  // namespace pn
