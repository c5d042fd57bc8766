// Between a stored format and the type that arithmetic on it is done in: float for the half types.
#pragma once

#include "scalar/bits.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace pn {
namespace {

template <class F>
using Wide = std::conditional_t<std::is_same_v<F, Float64>, double, float>;

constexpr int kFloat16Shift = Float32::kFractionBits - Float16::kFractionBits;
constexpr uint32_t kFloat16Rebias = (Float32::kBias - Float16::kBias) * Float32::kMinNormal;

// Exact.
template <class F>
PN_FUNCTION Wide<F> widen(typename F::Bits bits) {
  if constexpr (std::is_same_v<F, Float16>) {
    const uint32_t size = bits & F::kMagnitude;
    const uint32_t normal = (size << kFloat16Shift) + kFloat16Rebias;
    const uint32_t subnormal = to_bits(float(int32_t(size)) * 0x1p-24f);
    const uint32_t finite = pick(size < F::kMinNormal, subnormal, normal);
    const uint32_t sign = uint32_t(bits & F::kSign) << 16;
    return from_bits<float>(sign | pick(size >= F::kTop, normal | Float32::kTop, finite));
  } else if constexpr (std::is_same_v<F, BFloat16>) {
    return from_bits<float>(uint32_t(bits) << 16);
  } else {
    return from_bits<Wide<F>>(bits);
  }
}

template <int kShift, class Bits>
PN_FUNCTION Bits shift_to_nearest_even(Bits bits) {
  return (bits + ((1u << (kShift - 1)) - 1) + ((bits >> kShift) & 1)) >> kShift;
}

// Rounds to nearest, ties to even.
template <class F>
PN_FUNCTION typename F::Bits narrow(Wide<F> value) {
  if constexpr (std::is_same_v<F, Float16>) {
    const float size = magnitude(value);
    const uint32_t normal = shift_to_nearest_even<kFloat16Shift>(to_bits(size) - kFloat16Rebias);
    // Floats beside 0.5 are as far apart as float16's subnormals, so the addition does the
    // rounding.
    const uint32_t subnormal = to_bits(size + 0.5f) - to_bits(0.5f);
    uint32_t bits = pick(size < 0x1p-14f, subnormal, normal);
    bits = pick<uint32_t>(size >= 0x1p16f, F::kTop, bits);
    bits = pick<uint32_t>(is_nan(value), F::kNaN, bits);
    return uint16_t(bits | (to_bits(value) >> 16 & F::kSign));
  } else if constexpr (std::is_same_v<F, BFloat16>) {
    const uint32_t rounded = shift_to_nearest_even<16>(to_bits(value));
    return uint16_t(pick<uint32_t>(is_nan(value), F::kNaN, rounded));
  } else {
    return to_bits(value);
  }
}

// As `widen` and `narrow` do it, but on a GPU by its own instructions. A NaN's payload may differ.

template <class F>
PN_FUNCTION Wide<F> widen_quickly(typename F::Bits bits) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<F, Float16>) {
    return __half2float(__ushort_as_half(bits));
  } else
#endif
  {
    return widen<F>(bits);
  }
}

template <class F>
PN_FUNCTION typename F::Bits narrow_quickly(Wide<F> value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<F, Float16>) {
    return __half_as_ushort(__float2half_rn(value));
  } else if constexpr (std::is_same_v<F, BFloat16>) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  } else
#endif
  {
    return narrow<F>(value);
  }
}

}  // namespace
}  // namespace pn
