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
#elif defined(PN_QUICK_TO_COMPILE)
#define PN_FUNCTION inline
#else
#define PN_FUNCTION inline __attribute__((always_inline))
#endif

// These stand after the parameters of a lambda.
#ifdef __CUDACC__
#define PN_INLINED
#define PN_OUTLINED
#elif defined(PN_QUICK_TO_COMPILE)
#define PN_INLINED
#define PN_OUTLINED
#else
#define PN_INLINED __attribute__((always_inline))
#define PN_OUTLINED __attribute__((noinline))
#endif

// It stands before a loop that must not be unrolled.
#if defined(__CUDA_ARCH__)
#define PN_ROLLED _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define PN_ROLLED
#else
#define PN_ROLLED _Pragma("GCC unroll 1")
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

// From here on, T is float or double, or a Vector of them (cpu/vector.h), which brings its own
// overloads of the few steps that are not operators.
template <class T>
struct Traits {
  using Element = T;
  template <class Other>
  using With = Other;
};
template <class T>
using ElementOf = typename Traits<T>::Element;
template <class T>
constexpr bool kIsSingle = sizeof(ElementOf<T>) == 4;
template <class T>
using FormatOf = std::conditional_t<kIsSingle<T>, Float32, Float64>;
template <class T>
using BitsOf = typename Traits<T>::template With<typename FormatOf<T>::Bits>;

template <class To, class From>
PN_FUNCTION To reinterpret(From from) {
  if constexpr (std::is_class_v<To>) {
    return To::with_bits_of(from);
  } else {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
  }
}

#ifdef PN_SIMULATES_GPU
// A GPU promises nothing about the sign and the payload of a NaN, even after fabs. They can reach a
// result only through to_bits, so the simulation makes up new ones each time.
template <class F>
__attribute__((noinline)) typename F::Bits any_nan() {
  static thread_local uint64_t state = 0;
  state = state * 6364136223846793005 + 1442695040888963407;
  const typename F::Bits noise = state >> (64 - 8 * sizeof(noise));
  return F::kNaN | (noise & (state >> 31 & 1 ? F::kSign : ~F::kNaN));
}
#endif

// Of the bits of a NaN, only those that make it a NaN can be relied on.
template <class T>
PN_FUNCTION BitsOf<T> to_bits(T value) {
#ifdef PN_SIMULATES_GPU
  if (value != value) return any_nan<FormatOf<T>>();
#endif
  return reinterpret<BitsOf<T>>(value);
}
template <class T>
PN_FUNCTION T from_bits(BitsOf<T> bits) {
  return reinterpret<T>(bits);
}

// `condition ? a : b`, in a form that compilers do not turn into a branch.
template <class Value>
PN_FUNCTION Value pick(bool condition, Value a, Value b) {
#if defined(__CUDA_ARCH__) || defined(PN_SIMULATES_GPU)
  return condition ? a : b;
#else
  if constexpr (std::is_floating_point_v<Value>) {
    return from_bits<Value>(pick(condition, to_bits(a), to_bits(b)));
  } else {
    const Value mask = Value(0) - Value(condition);
    return (a & mask) | (b & ~mask);
  }
#endif
}
template <class Value>
PN_FUNCTION Value zero_where(bool condition, Value value) {
  return pick(condition, Value(0), value);
}

// `&&` and `||` without their branches.
template <class Condition, class... Others>
PN_FUNCTION Condition all(Condition condition, Others... others) {
  return Condition((condition & ... & others));
}
template <class Condition, class... Others>
PN_FUNCTION Condition any(Condition condition, Others... others) {
  return Condition((condition | ... | others));
}

PN_FUNCTION float fused(float a, float b, float c) { return fmaf(a, b, c); }
PN_FUNCTION double fused(double a, double b, double c) { return fma(a, b, c); }

// 1 / x by the steps that nvcc itself takes for a normal x below 2^125, without its test and
// branch.
PN_FUNCTION float refined_reciprocal(float x) {
  float rough;
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(x));
#else
  rough = 1 / (fabsf(x) < 0x1p-126f ? 0 : x);
#endif
  return fused(rough, fused(-x, rough, 1.0f), rough);
}
// For such an x.
template <class T>
PN_FUNCTION T ordinary_reciprocal(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return refined_reciprocal(x);
  } else {
    return 1 / x;
  }
}

// The entry of a table of eight that the three highest bits of the fraction field choose. kShort
// promises that every entry fits in 32 bits.
template <bool kShort, class Element, class Bits>
PN_FUNCTION std::enable_if_t<std::is_integral_v<Bits>, Element> look_up(const Element* table,
                                                                        Bits bits) {
  return table[bits >> (FormatOf<Element>::kFractionBits - 3) & 7];
}

// The bits from kFirst up, as a signed number.
template <int kFirst>
PN_FUNCTION float bits_from(uint32_t bits) {
  return float(int32_t(bits) >> kFirst);
}
template <int kFirst>
PN_FUNCTION double bits_from(uint64_t bits) {
  return double(int32_t(bits >> 32) >> (kFirst - 32));
}

// In every lane of a Vector.
PN_FUNCTION bool everywhere(bool condition) { return condition; }

// Of the bits of two numbers. Only the high 32 bits of the result are sure to be right.
template <class Bits>
PN_FUNCTION Bits higher_bits(Bits a, Bits b) {
  return a > b ? a : b;
}
template <class Bits>
PN_FUNCTION Bits lower_bits(Bits a, Bits b) {
  return a < b ? a : b;
}

// Where either is NaN, the second.
template <class T>
PN_FUNCTION T larger(T a, T b) {
  return pick(a > b, a, b);
}
template <class T>
PN_FUNCTION T smaller(T a, T b) {
  return pick(a < b, a, b);
}
template <class T>
PN_FUNCTION T clamp(T value, T low, T high) {
  return smaller(high, larger(low, value));
}

template <class T>
PN_FUNCTION T magnitude(T value) {
#ifdef __CUDA_ARCH__
  return fabs(value);  // which costs no instruction
#else
  return from_bits<T>(to_bits(value) & FormatOf<T>::kMagnitude);
#endif
}
// These are not the bits of `magnitude`, in which a GPU may keep the sign of a NaN.
template <class T>
PN_FUNCTION BitsOf<T> bits_without_sign(T value) {
  return to_bits(value) & FormatOf<T>::kMagnitude;
}
template <class T>
PN_FUNCTION T with_sign_of(T source, T size) {
  return from_bits<T>(to_bits(size) | (to_bits(source) & FormatOf<T>::kSign));
}
template <class T>
PN_FUNCTION T power_of_two(int exponent) {
  using F = FormatOf<T>;
  return from_bits<T>(typename F::Bits(F::kBias + exponent) << F::kFractionBits);
}
// For a whole exponent in the normal range. Added to 2^fraction_bits, it is in the lowest bits.
template <class T>
PN_FUNCTION T two_to_the(T exponent) {
  using F = FormatOf<T>;
  const T placed = exponent + (power_of_two<T>(F::kFractionBits) + T(F::kBias));
  return from_bits<T>(to_bits(placed) << F::kFractionBits);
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
PN_FUNCTION auto is_nan(T value) {
  return value != value;
}
template <class T>
PN_FUNCTION auto is_positive_finite(T value) {
  return all(value > 0, value < infinity<T>());
}

// A number as an unrounded sum, in which lo is a small correction to hi.
template <class T>
struct Pair {
  T hi, lo;
};

// a + b, exactly (Knuth's two-sum).
template <class T>
PN_FUNCTION Pair<T> exact_sum(T a, T b) {
  const T hi = a + b, taken = hi - a;
  return {hi, (a - (hi - taken)) + (b - taken)};
}

}  // namespace
}  // namespace pn
