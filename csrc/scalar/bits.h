// Number formats and the branch-free steps that every scalar function is made of.
//
// These headers are compiled once per instruction set. Their anonymous namespaces stop the linker
// from handing one set's code to another.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

#ifdef __CUDACC__
#define PN_FUNCTION __host__ __device__ __forceinline__
#else
#define PN_FUNCTION inline __attribute__((always_inline))
#endif

namespace pn {
namespace {

template <class Storage, int kFraction, bool kHasInfinity = true>
struct Float {
  using Bits = Storage;
  static constexpr bool kIsFloat = true;
  static constexpr int kFractionBits = kFraction;
  static constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
  static constexpr Bits kMagnitude = kSign - 1;
  static constexpr Bits kMinNormal = Bits(1) << kFraction;
  static constexpr Bits kExponentMask = kSign - kMinNormal;
  static constexpr Bits kOne = (kSign >> 1) - kMinNormal;
  static constexpr int kBias = kOne >> kFraction;
  // The largest magnitude that is not a NaN: infinity, where the format has one.
  static constexpr Bits kTop = kHasInfinity ? kExponentMask : kMagnitude - 1;
  static constexpr Bits kNaN = kHasInfinity ? kTop | kMinNormal >> 1 : kMagnitude;
};

template <class Storage, bool kSigned>
struct Integer {
  using Bits = Storage;
  static constexpr bool kIsFloat = false;
  static constexpr Bits kSign = Bits(kSigned) << (8 * sizeof(Bits) - 1);
};

using Float8E4M3FN = Float<uint8_t, 3, false>;
using Float8E5M2 = Float<uint8_t, 2>;
using Float16 = Float<uint16_t, 10>;
using BFloat16 = Float<uint16_t, 7>;
using Float32 = Float<uint32_t, 23>;
using Float64 = Float<uint64_t, 52>;

// From here on, T is float or double.
template <class T>
using FormatOf = std::conditional_t<sizeof(T) == 4, Float32, Float64>;
template <class T>
using BitsOf = typename FormatOf<T>::Bits;

template <class T>
PN_FUNCTION BitsOf<T> to_bits(T value) {
  BitsOf<T> bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

template <class T>
PN_FUNCTION T from_bits(BitsOf<T> bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// `condition ? a : b`, in a form that compilers do not turn into a branch.
template <class Value>
PN_FUNCTION Value pick(bool condition, Value a, Value b) {
  if constexpr (std::is_floating_point_v<Value>) {
    return from_bits<Value>(pick(condition, to_bits(a), to_bits(b)));
  } else {
    const Value mask = Value(0) - Value(condition);
    return (a & mask) | (b & ~mask);
  }
}

// `&&` and `||` without their branches.
template <class... Conditions>
PN_FUNCTION bool all(Conditions... conditions) {
  return (conditions & ...);
}
template <class... Conditions>
PN_FUNCTION bool any(Conditions... conditions) {
  return (conditions | ...);
}

PN_FUNCTION float fused(float a, float b, float c) { return fmaf(a, b, c); }
PN_FUNCTION double fused(double a, double b, double c) { return fma(a, b, c); }
PN_FUNCTION float magnitude(float value) { return fabsf(value); }
PN_FUNCTION double magnitude(double value) { return fabs(value); }

template <class T>
PN_FUNCTION T power_of_two(int exponent) {
  return from_bits<T>(BitsOf<T>(FormatOf<T>::kBias + exponent) << FormatOf<T>::kFractionBits);
}
template <class T>
PN_FUNCTION T min_normal() {
  return from_bits<T>(FormatOf<T>::kMinNormal);
}
template <class T>
PN_FUNCTION T infinity() {
  return from_bits<T>(FormatOf<T>::kTop);
}
template <class T>
PN_FUNCTION T not_a_number() {
  return from_bits<T>(FormatOf<T>::kNaN);
}
template <class T>
PN_FUNCTION bool is_nan(T value) {
  return value != value;
}
template <class T>
PN_FUNCTION bool is_positive_finite(T value) {
  return all(value > 0, value < infinity<T>());
}

}  // namespace
}  // namespace pn
