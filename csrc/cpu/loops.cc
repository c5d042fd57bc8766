// Compiled once per instruction set, with PN_FIND_LOOPS naming the one exported function.
// tools/check_vectorised.py fails unless every instance of a loop marked "hot" is vectorised.
#include "cpu/loops.h"

#include "common/catalog.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

// No output overlaps an input.
#ifdef __clang__
#define PN_INDEPENDENT
#else
#define PN_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace pn {
namespace {

// The hardware's own prefetching falls behind: it stops at each page, and a long loop body leaves
// it few misses to learn from. So the loops take a few cache lines at a time, and ask for later
// ones.
constexpr int kCacheLine = 64, kStrideBytes = 256, kLookAheadBytes = 2048;

template <int kCount, class Element>
PN_FUNCTION void prefetch(const Element* from) {
  for (size_t offset = 0; offset < kCount * sizeof(Element); offset += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(from) + kLookAheadBytes + offset));
  }
}

template <class In>
constexpr int kStride = kStrideBytes / sizeof(In);

// Calls body(i, lane) for each i below count, with a lane below kStride<In>.
template <int kInputs, class In, class Out, class Body>
PN_FUNCTION void for_each(const In* x, const In* y, const In* g, Out* out, int count, Body body) {
  int first = 0;
  for (; first + kStride<In> <= count; first += kStride<In>) {
    prefetch<kStride<In>>(x + first);
    if (y != x) prefetch<kStride<In>>(y + first);
    if (kInputs > 2) prefetch<kStride<In>>(g + first);
    prefetch<kStride<In>>(out + first);
    PN_INDEPENDENT
    for (int lane = 0; lane < kStride<In>; ++lane) body(first + lane, lane);  // hot
  }
  PN_INDEPENDENT
  for (int lane = 0; lane < count - first; ++lane) body(first + lane, lane);  // hot
}

template <class K, class T>
__attribute__((noinline)) bool try_shortcut(const T* x, const T* y, const T* g, T* __restrict out,
                                            int count) {
  BitsOf<T> doubts[kStride<T>] = {};
  for_each<K::kInputs>(x, y, g, out, count, [&](int i, int lane) __attribute__((always_inline)) {
    Shortcut<T> shortcut = K::shortcut(x[i], y[i], g[i]);  // GCC vectorises no const here
    out[i] = shortcut.value;
    doubts[lane] = larger(doubts[lane], shortcut.doubt);
  });
  BitsOf<T> doubt = 0;
  for (const auto each : doubts) doubt = larger(doubt, each);
  return doubt < Shortcut<T>::kTooMuchDoubt;
}

template <class K, class In = typename K::In>
__attribute__((noinline)) void apply_each(const In* x, const In* y, const In* g, const In* ggx,
                                          const In* ggy, typename K::Out* __restrict out,
                                          int count) {
  for_each<K::kInputs>(x, y, g, out, count, [&](int i, int) __attribute__((always_inline)) {
    out[i] = K::apply(x[i], y[i], g[i], ggx[i], ggy[i]);
  });
}

template <class K>
void map(const void* const* inputs, void* output, int count) {
  const auto in = [&](int i) {
    return static_cast<const typename K::In*>(inputs[i < K::kInputs ? i : 0]);
  };
  const auto out = static_cast<typename K::Out*>(output);
  if constexpr (K::kHasShortcut) {
    if (try_shortcut<K>(in(0), in(1), in(2), out, count)) return;
  }
  apply_each<K>(in(0), in(1), in(2), in(3), in(4), out, count);
}

// The conversions without a mask make GCC 12 warn about its own header.
[[maybe_unused]] constexpr uint16_t kAllLanes = 0xffff;

template <class F>
void widen_each(const void* from, void* to, int count) {
  const auto* __restrict in = static_cast<const uint16_t*>(from);
  auto* __restrict out = static_cast<float*>(to);
  int i = 0;
#if defined(__AVX512F__)
  for (; std::is_same_v<F, Float16> && i + 16 <= count; i += 16) {
    const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in + i));
    _mm512_storeu_ps(out + i, _mm512_maskz_cvtph_ps(kAllLanes, halves));
  }
#elif defined(__F16C__)
  for (; std::is_same_v<F, Float16> && i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
  }
#endif
  for (; i < count; ++i) out[i] = widen<F>(in[i]);
}

template <class F>
void narrow_each(const void* from, void* to, int count) {
  const auto* __restrict in = static_cast<const float*>(from);
  auto* __restrict out = static_cast<uint16_t*>(to);
  int i = 0;
#if defined(__AVX512F__)
  for (; std::is_same_v<F, Float16> && i + 16 <= count; i += 16) {
    const __m256i halves =
        _mm512_maskz_cvtps_ph(kAllLanes, _mm512_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), halves);
  }
#elif defined(__F16C__)
  for (; std::is_same_v<F, Float16> && i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
#endif
  for (; i < count; ++i) out[i] = narrow<F>(in[i]);
}

template <class T>
void add_each(const void* terms, int first, int count, Sum* __restrict sums) {
  const T* in = static_cast<const T*>(terms) + first;
  for (int i = 0; i < count; ++i) {  // hot
    const Sum sum = plus(Sum{sums[i].value, sums[i].error}, double(in[i]));
    sums[i].value = sum.value;
    sums[i].error = sum.error;
  }
}

// The number of lanes is fixed, so that the order of the additions is the same on every CPU.
template <class T>
void add_all(const void* terms, int first, int count, Sum* sum) {
  constexpr int kLanes = 32;
  const T* in = static_cast<const T*>(terms) + first;
  Sum result = *sum;
  int i = 0;
  if (count >= 2 * kLanes) {
    double values[kLanes] = {}, errors[kLanes] = {};
    for (; i + kLanes <= count; i += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) {  // hot
        const Sum next = plus(Sum{values[lane], errors[lane]}, double(in[i + lane]));
        values[lane] = next.value;
        errors[lane] = next.error;
      }
    }
    for (int lane = 0; lane < kLanes; ++lane)
      result = plus(result, Sum{values[lane], errors[lane]});
  }
  for (; i < count; ++i) result = plus(result, double(in[i]));
  *sum = result;
}

template <class F>
void store_totals(const Sum* sums, void* output, int64_t count) {
  auto* out = static_cast<typename F::Bits*>(output);
  for (int64_t i = 0; i < count; ++i) out[i] = narrow<F>(Wide<F>(total(sums[i])));
}

}  // namespace

bool PN_FIND_LOOPS(const pn_call& call, Loops& loops) {
  return visit_kernel(call, [&](auto kernel, auto format) {
    using K = decltype(kernel);
    using F = decltype(format);
    loops = {};
    loops.map = map<K>;
    loops.has_shortcut = K::kHasShortcut;
    loops.input_count = K::kInputs;
    loops.input_size = sizeof(typename F::Bits);
    loops.output_size = sizeof(ResultOf<K, F>);
    if constexpr (K::kArithmetic) {
      loops.add_each = add_each<Wide<F>>;
      loops.add_all = add_all<Wide<F>>;
      loops.store_totals = store_totals<F>;
      if constexpr (sizeof(typename F::Bits) == 2) {
        loops.widen = widen_each<F>;
        loops.narrow = narrow_each<F>;
      }
    }
  });
}

}  // namespace pn
