// Several numbers that go through the scalar functions together, as a float or a double does.
//
// Every step has the result of the scalar one, lane by lane, so all instruction sets give the same
// bits. Only `fused`, `look_up` and the conversion of float16 need intrinsics.
#pragma once

#include <utility>

#include "scalar/convert.h"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace pn {
namespace {

#if defined(__AVX512F__)
constexpr int kRegisterBytes = 64;
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32;
#else
constexpr int kRegisterBytes = 16;
#endif

template <class Element, int kBytes = kRegisterBytes>
struct RegisterOf {
  typedef Element Type __attribute__((vector_size(kBytes)));
};
template <class Element, int kBytes = kRegisterBytes>
using Register = typename RegisterOf<Element, kBytes>::Type;

// Runs a statement for each register i. A loop would keep every Vector in memory until GCC unrolls
// it, which is late, and doubles the time that it takes to compile.
#define PN_FOR_PART(index, ...)               \
  if constexpr (index < kParts) {             \
    [[maybe_unused]] constexpr int i = index; \
    __VA_ARGS__;                              \
  }
#define PN_FOR_PARTS(...)     \
  static_assert(kParts <= 4); \
  PN_FOR_PART(0, __VA_ARGS__) \
  PN_FOR_PART(1, __VA_ARGS__) PN_FOR_PART(2, __VA_ARGS__) PN_FOR_PART(3, __VA_ARGS__)

// Computes a Result from the same register of each operand in turn.
#define PN_EACH_PART(Result, expression)                             \
  Result result;                                                     \
  PN_FOR_PARTS(result.part[i] = (typename Result::Part)(expression)) \
  return result

// Two or more registers hide the latency of each other's steps.
template <class Element, int kParts>
struct Vector {
  using Part = Register<Element>;
  // All ones in a lane where a condition holds.
  using Mask = Vector<std::conditional_t<sizeof(Element) == 4, int32_t, int64_t>, kParts>;
  static constexpr int kLanesPerPart = kRegisterBytes / sizeof(Element);
  static constexpr int kLanes = kLanesPerPart * kParts;

  // GCC 12 keeps a const object in memory, unless it has a mutable member.
  mutable Part part[kParts];

  Vector() = default;
  // Subtracting zeros keeps the sign of -0.
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  PN_FUNCTION Vector(Number value) {
    PN_FOR_PARTS(part[i] = Element(value) - Part{})
  }
  static PN_FUNCTION Vector of(Part each) { PN_EACH_PART(Vector, each); }
  template <class Other>
  static PN_FUNCTION Vector with_bits_of(Vector<Other, kParts> other) {
    PN_EACH_PART(Vector, other.part[i]);
  }
  PN_FUNCTION Element operator[](int lane) const {
    return part[lane / kLanesPerPart][lane % kLanesPerPart];
  }

#define PN_OPERATOR(Result, op)                               \
  friend PN_FUNCTION Result operator op(Vector a, Vector b) { \
    PN_EACH_PART(Result, a.part[i] op b.part[i]);             \
  }
  PN_OPERATOR(Vector, +)
  PN_OPERATOR(Vector, -)
  PN_OPERATOR(Vector, *)
  PN_OPERATOR(Vector, /)
  PN_OPERATOR(Vector, &)
  PN_OPERATOR(Vector, |)
  PN_OPERATOR(Vector, ^)
  PN_OPERATOR(Mask, ==)
  PN_OPERATOR(Mask, !=)
  PN_OPERATOR(Mask, <)
  PN_OPERATOR(Mask, <=)
  PN_OPERATOR(Mask, >)
  PN_OPERATOR(Mask, >=)
#undef PN_OPERATOR
  PN_FUNCTION Vector operator-() const { PN_EACH_PART(Vector, -part[i]); }
  PN_FUNCTION Vector operator!() const { PN_EACH_PART(Vector, ~part[i]); }
  PN_FUNCTION Vector operator<<(int count) const { PN_EACH_PART(Vector, part[i] << count); }
  PN_FUNCTION Vector operator>>(int count) const { PN_EACH_PART(Vector, part[i] >> count); }

  friend PN_FUNCTION Vector pick(Mask mask, Vector a, Vector b) {
    PN_EACH_PART(Vector, mask.part[i] < 0 ? a.part[i] : b.part[i]);
  }
  friend PN_FUNCTION Vector zero_where(Mask mask, Vector value) {
    PN_EACH_PART(Vector, ~mask.part[i] & (typename Mask::Part)value.part[i]);
  }
  friend PN_FUNCTION Vector larger(Vector a, Vector b) {
    PN_EACH_PART(Vector, a.part[i] > b.part[i] ? a.part[i] : b.part[i]);
  }
  friend PN_FUNCTION Vector smaller(Vector a, Vector b) {
    PN_EACH_PART(Vector, a.part[i] < b.part[i] ? a.part[i] : b.part[i]);
  }
  // In words of 32 bits, as AVX2 has no longer minimum or maximum.
  friend PN_FUNCTION Vector higher_bits(Vector a, Vector b) {
    using Words = Vector<uint32_t, kParts>;
    return with_bits_of(larger(Words::with_bits_of(a), Words::with_bits_of(b)));
  }
  friend PN_FUNCTION Vector lower_bits(Vector a, Vector b) {
    using Words = Vector<uint32_t, kParts>;
    return with_bits_of(smaller(Words::with_bits_of(a), Words::with_bits_of(b)));
  }
};

template <class E, int kParts>
struct Traits<Vector<E, kParts>> {
  using Element = E;
  template <class Other>
  using With = Vector<Other, kParts>;
};

#if defined(__AVX512F__)
#define PN_FUSED(x86, neon) _mm512_fmadd_##x86(a, b, c)
#elif defined(__AVX2__)
#define PN_FUSED(x86, neon) _mm256_fmadd_##x86(a, b, c)
#elif defined(__aarch64__)
#define PN_FUSED(x86, neon) vfmaq_##neon(c, a, b)
#endif

#ifdef PN_FUSED
template <class Part>
PN_FUNCTION Part fused_register(Part a, Part b, Part c) {
  if constexpr (sizeof(a[0]) == 4) {
    return PN_FUSED(ps, f32);
  } else {
    return PN_FUSED(pd, f64);
  }
}
#else
// SSE2 has no such instruction, and calls the C library for each lane.
template <class Part>
__attribute__((noinline, const)) Part fused_register(Part a, Part b, Part c) {
  for (size_t i = 0; i < sizeof a / sizeof a[0]; ++i) c[i] = fused(a[i], b[i], c[i]);
  return c;
}
#endif
#undef PN_FUSED

template <class E, int kParts, class V = Vector<E, kParts>>
PN_FUNCTION V fused(Vector<E, kParts> a, Vector<E, kParts> b, Vector<E, kParts> c) {
  PN_EACH_PART(V, fused_register(a.part[i], b.part[i], c.part[i]));
}

template <int kFirst, int kParts, class V = Vector<float, kParts>>
PN_FUNCTION V bits_from(Vector<uint32_t, kParts> bits) {
  PN_EACH_PART(V,
               __builtin_convertvector((Register<int32_t>)bits.part[i] >> kFirst, Register<float>));
}
// AVX2 cannot convert a 64-bit integer, so it is placed in the low bits of a power of two.
template <int kFirst, int kParts, class V = Vector<double, kParts>>
PN_FUNCTION V bits_from(Vector<uint64_t, kParts> bits) {
  constexpr uint64_t kSign = Float64::kSign >> kFirst;
  return from_bits<V>((bits >> kFirst) ^ (to_bits(0x1p52) | kSign)) - (0x1p52 + kSign);
}

template <class Integer, int kParts>
PN_FUNCTION bool everywhere(Vector<Integer, kParts> mask) {
  auto joint = mask.part[0];
  PN_FOR_PARTS(joint &= mask.part[i])
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)joint) == 0xffff;
#elif defined(__AVX2__)
  return _mm256_movemask_epi8((__m256i)joint) == -1;
#else
  const auto words = (Register<int64_t>)joint;
  int64_t word = -1;
  for (int i = 0; i < kRegisterBytes / 8; ++i) word &= words[i];
  return word == -1;
#endif
}

template <int kBy, class Part, size_t... kLane>
PN_FUNCTION Part moved_down_register(Part part, std::index_sequence<kLane...>) {
  return Part{part[(kLane + kBy) % sizeof...(kLane)]...};
}
// The first `by` lanes get the next `by`, which is a power of two. The other lanes get any of them.
template <class E, int kParts, class V = Vector<E, kParts>>
PN_FUNCTION V moved_down(Vector<E, kParts> value, int by) {
  const auto lanes = std::make_index_sequence<V::kLanesPerPart>();
  if (by >= V::kLanesPerPart) {
    PN_EACH_PART(V, value.part[(i + unsigned(by) / V::kLanesPerPart) % kParts]);
  }
  return V::of(by == 1   ? moved_down_register<1>(value.part[0], lanes)
               : by == 2 ? moved_down_register<2>(value.part[0], lanes)
               : by == 4 ? moved_down_register<4>(value.part[0], lanes)
                         : moved_down_register<8>(value.part[0], lanes));
}

template <class Element, class Part>
PN_FUNCTION Register<Element> look_up_register(const Element* table, Part bits) {
  constexpr int kShift = FormatOf<Element>::kFractionBits - 3;
#if defined(__AVX512F__)
  // The forms without a mask make GCC 12 warn about its own header.
  if constexpr (sizeof(Element) == 4) {
    const auto twice = _mm512_maskz_broadcast_f32x8(0xffff, _mm256_loadu_ps(table));
    return _mm512_maskz_permutexvar_ps(0xffff, (__m512i)(bits >> kShift), twice);
  } else {
    return _mm512_maskz_permutexvar_pd(0xff, (__m512i)(bits >> kShift), _mm512_loadu_pd(table));
  }
#elif defined(__AVX2__)
  const auto index = (__m256i)((Register<int32_t>)bits >> kShift);  // the shift of bits_from
  return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), index);
#elif defined(__aarch64__)
  // The offset of each byte: the entry's, repeated in every byte of the lane, plus 0, 1, 2...
  Part offsets = (bits >> kShift & 7) * sizeof(Element);
  for (size_t width = 8; width < 8 * sizeof(Element); width *= 2) offsets |= offsets << width;
  offsets += typename FormatOf<Element>::Bits(0x0706050403020100);
  const auto* const bytes = reinterpret_cast<const uint8_t*>(table);
  if constexpr (sizeof(Element) == 4) {
    return (Register<Element>)vqtbl2q_u8(vld1q_u8_x2(bytes), (uint8x16_t)offsets);
  } else {
    return (Register<Element>)vqtbl4q_u8(vld1q_u8_x4(bytes), (uint8x16_t)offsets);
  }
#else
  Register<Element> entries = {};
  for (size_t i = 0; i < sizeof bits / sizeof bits[0]; ++i)
    entries[i] = table[bits[i] >> kShift & 7];
  return entries;
#endif
}

template <bool kShort, class Element, class Bits, int kParts, class V = Vector<Element, kParts>>
PN_FUNCTION V look_up(const Element* table, Vector<Bits, kParts> bits) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(Element) == 8) {
    // Eight doubles are a register of high words and one of low words, and one lookup in each
    // serves two registers of doubles.
    static_assert(kParts <= 2);
    Register<uint32_t> high = {}, low = {};
    _Pragma("GCC unroll 8") for (int i = 0; i < 8; ++i) {
      high[i] = uint32_t(to_bits(table[i]) >> 32);
      low[i] = uint32_t(to_bits(table[i]));
    }
    const auto join = [](auto upper, auto lower) {
      return (Register<uint64_t>)_mm256_blend_epi32((__m256i)upper, (__m256i)lower, 0x55);
    };
    const auto index = (__m256i)join(bits.part[kParts - 1] >> 17, bits.part[0] >> 49);
    const auto highs = (Register<uint64_t>)_mm256_permutevar8x32_epi32((__m256i)high, index);
    const auto lows = (Register<uint64_t>)_mm256_permutevar8x32_epi32((__m256i)low, index);
    const Register<uint64_t> none = {};
    PN_EACH_PART(V, i == 0 ? (kShort ? highs << 32 : join(highs << 32, lows))
                           : join(highs, kShort ? none : lows >> 32));
  } else
#endif
  {
    PN_EACH_PART(V, look_up_register(table, bits.part[i]));
  }
}

// From memory of format F, widened.
template <class F>
PN_FUNCTION Register<Wide<F>> load_register(const typename F::Bits* from) {
  constexpr int kLanes = kRegisterBytes / sizeof(Wide<F>);
  Register<typename F::Bits, kLanes * sizeof *from> bits;
  memcpy(&bits, from, sizeof bits);
  if constexpr (sizeof *from > 2) {
    return (Register<Wide<F>>)bits;
  } else if constexpr (std::is_same_v<F, BFloat16>) {
#if defined(__AVX2__) && !defined(__AVX512F__)  // where GCC 12 would take several steps
    return (Register<float>)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)bits), 16);
#else
    return (Register<float>)(__builtin_convertvector(bits, Register<uint32_t>) << 16);
#endif
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xffff, (__m256i)bits);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)bits);
#elif defined(__aarch64__)
    return vcvt_f32_f16((float16x4_t)bits);
#else
    return Register<float>{widen<F>(bits[0]), widen<F>(bits[1]), widen<F>(bits[2]),
                           widen<F>(bits[3])};
#endif
  }
}

template <class F>
PN_FUNCTION auto narrow_register(Register<Wide<F>> value) {
  using Halves [[maybe_unused]] = Register<uint16_t, kRegisterBytes / 2>;
  if constexpr (sizeof(typename F::Bits) > 2) {
    return value;
  } else if constexpr (std::is_same_v<F, BFloat16>) {
    // Every NaN here is the default one or came from a bfloat16, so rounding cannot carry out of
    // it.
    const auto rounded = shift_to_nearest_even<16>((Register<uint32_t>)value);
#if defined(__AVX2__) && !defined(__AVX512F__)
    const auto words = (__m256i)rounded;
    return _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
#else
    return __builtin_convertvector(rounded, Halves);
#endif
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
    return vcvt_f16_f32(value);
#else
    return Halves{narrow<F>(value[0]), narrow<F>(value[1]), narrow<F>(value[2]),
                  narrow<F>(value[3])};
#endif
  }
}

template <class F, int kParts, class V = Vector<Wide<F>, kParts>>
PN_FUNCTION V load(const typename F::Bits* from) {
  PN_EACH_PART(V, load_register<F>(from + i * V::kLanesPerPart));
}

template <class F, int kParts>
PN_FUNCTION void store(typename F::Bits* to, Vector<Wide<F>, kParts> value) {
  PN_FOR_PARTS(const auto narrowed = narrow_register<F>(value.part[i]);
               memcpy(to + i * value.kLanesPerPart, &narrowed, sizeof narrowed))
}

#undef PN_EACH_PART

}  // namespace
}  // namespace pn
