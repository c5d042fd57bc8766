// Several neighbouring elements in a thread's registers, and their way from and to memory.
#pragma once

#include "scalar/convert.h"

#ifdef __CUDA_ARCH__
#define PN_UNROLLED _Pragma("unroll")
#else
#define PN_UNROLLED
#endif

// Every index of an array in registers must be known to the compiler.
#define PN_EACH(i, count) PN_UNROLLED for (int i = 0; i < (count); ++i)

namespace pn {
namespace {

constexpr int kWidestAccess = 16;

// Narrow elements stay together in words. Taking a load apart waits for it, so that is left until
// all of a thread's loads have been issued.
template <class Element, int kLanes>
struct alignas(sizeof(Element) * kLanes < kWidestAccess ? sizeof(Element) * kLanes : kWidestAccess)
    Pack {
  using Word = std::conditional_t<sizeof(Element) == 8, uint64_t, uint32_t>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(Element), kWords = kLanes / kPerWord;

  Word words[kWords];

  PN_FUNCTION Element operator[](int lane) const {
    return Element(words[lane / kPerWord] >> shift_of(lane));
  }
  template <class Lane>
  static PN_FUNCTION Pack of(Lane lane) {
    Pack pack = {};
    PN_EACH(i, kLanes) pack.words[i / kPerWord] |= Word(Element(lane(i))) << shift_of(i);
    return pack;
  }
  static PN_FUNCTION bool fits(const void* address) {
    return uintptr_t(address) % alignof(Pack) == 0;
  }

 private:
  static PN_FUNCTION int shift_of(int lane) { return lane % kPerWord * 8 * sizeof(Element); }
};

// Inputs are never written while a kernel runs, which the compiler cannot see for itself.
template <class T>
PN_FUNCTION T load(const T* from) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) >= kWidestAccess) {
    uint4 parts[sizeof(T) / kWidestAccess];
    PN_EACH(i, int(sizeof parts / sizeof *parts)) {
      parts[i] = __ldg(reinterpret_cast<const uint4*>(from) + i);
    }
    T value;
    memcpy(&value, parts, sizeof value);
    return value;
  } else
#endif
  {
    return *from;
  }
}

template <class F, int kLanes, class P = Pack<typename F::Bits, kLanes>>
PN_FUNCTION P narrow_pack(const Wide<F> (&values)[kLanes]) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(typename F::Bits) == 2) {
    P pack;
    PN_EACH(i, P::kWords) {
      const float low = values[2 * i], high = values[2 * i + 1];
      if constexpr (std::is_same_v<F, Float16>) {
        pack.words[i] = reinterpret<uint32_t>(__floats2half2_rn(low, high));
      } else {
        pack.words[i] = reinterpret<uint32_t>(__floats2bfloat162_rn(low, high));
      }
    }
    return pack;
  } else
#endif
  {
    return P::of([&](int i) { return narrow<F>(values[i]); });
  }
}

}  // namespace
}  // namespace pn
