// The operators that are about how a number is stored. They are integer work on the bits of a
// format F, and so are exact and deaf to floating-point modes.
#pragma once

#include "scalar/bits.h"

namespace pn {
namespace {

template <class F>
using Signed = std::make_signed_t<typename F::Bits>;

template <class F>
PN_FUNCTION Signed<F> size_of(typename F::Bits x) {
  return Signed<F>(x & F::kMagnitude);
}

template <class F>
PN_FUNCTION bool holds_nan(typename F::Bits x) {
  return size_of<F>(x) > Signed<F>(F::kTop);
}

// The place of x among the values of its format, counted from zero. Both zeros are at 0.
template <class F>
PN_FUNCTION Signed<F> ordinal(typename F::Bits x) {
  return pick(Signed<F>(x) < 0, Signed<F>(-size_of<F>(x)), size_of<F>(x));
}

struct Signbit {
  template <class F>
  static constexpr bool kTakes = true;

  template <class F, class Bits>
  static PN_FUNCTION uint8_t value(Bits x, Bits) {
    return (x & F::kSign) != 0;
  }
};

struct Nextafter {
  template <class F>
  static constexpr bool kTakes = F::kIsFloat;

  template <class F, class Bits>
  static PN_FUNCTION Bits value(Bits x, Bits y) {
    const Signed<F> from = size_of<F>(x), to = size_of<F>(y);
    const bool inward = any(Signed<F>(x ^ y) < 0, from > to);
    Bits next = pick(inward, Bits(x - 1), Bits(x + 1));
    next = pick(from == 0, Bits((y & F::kSign) | 1), next);
    next = pick(any(x == y, Signed<F>(from | to) == 0), y, next);
    return pick(any(holds_nan<F>(x), holds_nan<F>(y)), Bits(F::kNaN), next);
  }
};

// 1 << place, which GCC does not vectorise in 64 bits.
template <class Bits, int kStep = 4 * sizeof(Bits)>
PN_FUNCTION Bits single_bit(Bits place) {
#ifdef __CUDA_ARCH__
  return Bits(Bits(1) << place);
#else
  if constexpr (kStep == 0) {
    return 1;
  } else {
    const Bits low = single_bit<Bits, kStep / 2>(place);
    return pick((place & kStep) != 0, Bits(low << kStep), low);
  }
#endif
}

struct Spacing {
  template <class F>
  static constexpr bool kTakes = F::kIsFloat && sizeof(typename F::Bits) > 1;

  template <class F, class Bits>
  static PN_FUNCTION Bits value(Bits x, Bits) {
    // The gap is 2^-kFractionBits of the leading bit, so for a small exponent it is subnormal.
    const Signed<F> size = size_of<F>(x);
    const Bits exponent = Bits(size) >> F::kFractionBits;
    const bool normal = exponent > F::kFractionBits;
    const Bits shift = pick(any(normal, exponent == 0), Bits(0), Bits(exponent - 1));
    Bits gap = pick(normal, Bits(Bits(exponent - F::kFractionBits) << F::kFractionBits),
                    single_bit(shift));
    gap = pick(size == Signed<F>(F::kTop - 1), Bits(F::kTop), gap);
    // As in NumPy, -0 has the gap of +0.
    gap |= pick(size == 0, Bits(0), Bits(x & F::kSign));
    return pick(size >= Signed<F>(F::kTop), Bits(F::kNaN), gap);
  }
};

struct UlpDistance {
  template <class F>
  static constexpr bool kTakes = F::kIsFloat && sizeof(typename F::Bits) > 1;

  template <class F, class Bits>
  static PN_FUNCTION uint64_t value(Bits x, Bits y) {
    constexpr uint64_t kLargest = INT64_MAX;
    const Signed<F> a = ordinal<F>(x), b = ordinal<F>(y);
    const Bits apart = pick(a > b, Bits(Bits(a) - Bits(b)), Bits(Bits(b) - Bits(a)));
    const uint64_t steps = pick(all(holds_nan<F>(x), holds_nan<F>(y)), Bits(0), apart);
    return pick(any(holds_nan<F>(x) != holds_nan<F>(y), steps > kLargest), kLargest, steps);
  }
};

}  // namespace
}  // namespace pn
