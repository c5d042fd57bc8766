// Compiled once per instruction set, with PN_FIND_LOOPS naming the one exported function.
// Arithmetic runs on explicit vectors. The compiler vectorises the loops marked "hot", and
// tools/check_vectorised.py fails unless it has done so for every instance.
#include "elementwise/cpu/loops.h"

#include <algorithm>

#include "cpu/float_mode.h"
#include "cpu/vector.h"
#include "elementwise/catalog.h"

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

template <class K>
bool map_bits(const Loops&, const void* const* inputs, void* output, int count, bool) {
  using In = typename K::In;
  constexpr int kStride = kStrideBytes / sizeof(In);
  const In *x = static_cast<const In*>(inputs[0]), *y = static_cast<const In*>(inputs[1]);
  auto* __restrict out = static_cast<typename K::Out*>(output);
  int first = 0;
  for (; first + kStride <= count; first += kStride) {
    prefetch<kStride>(x + first);
    if (y != x) prefetch<kStride>(y + first);
    prefetch<kStride>(out + first);
    PN_INDEPENDENT
    for (int i = first; i < first + kStride; ++i) out[i] = K::apply(x[i], y[i], 0, 0, 0);  // hot
  }
  PN_INDEPENDENT
  for (int i = first; i < count; ++i) out[i] = K::apply(x[i], y[i], 0, 0, 0);  // hot
  return false;
}

// Two registers at a time hide each other's latency. Without fma, speed is not to be had anyway.
#if defined(__AVX2__) || defined(__aarch64__)
constexpr int kParts = 2;
#else
constexpr int kParts = 1;
#endif
template <class F>
constexpr int kLanes = Vector<Wide<F>, kParts>::kLanes;

// Stores step(x, y, g, ggx, ggy) for vectors of kCount registers from memory of format F. `count`
// is a whole number of them.
template <class K, class F, int kCount, class Step>
PN_FUNCTION void for_each_vector(const void* const* inputs, void* output, int count, Step step) {
  constexpr int kStep = Vector<Wide<F>, kCount>::kLanes;
  const typename F::Bits* in[PN_MAX_INPUTS];
  for (int i = 0; i < PN_MAX_INPUTS; ++i) {
    in[i] = static_cast<const typename F::Bits*>(inputs[i < K::kInputs ? i : 0]);
  }
  auto* const out = static_cast<typename F::Bits*>(output);
  for (int64_t first = 0; first < count; first += kStep) {
    for (int i = 0; i < std::min(K::kInputs, 3); ++i) prefetch<kStep>(in[i] + first);
    prefetch<kStep>(out + first);
    store<F>(out + first, step(load<F, kCount>(in[0] + first), load<F, kCount>(in[1] + first),
                               load<F, kCount>(in[2] + first), load<F, kCount>(in[3] + first),
                               load<F, kCount>(in[4] + first)));
  }
}

// Returns whether the results are valid.
template <class K, class F>
bool run_shortcut(const void* const* inputs, void* output, int count) {
  using T = Vector<Wide<F>, kParts>;
  using Bounds = BitsOf<Vector<Wide<F>, 1>>;
  Bounds lowest = FormatOf<T>::kOne, highest = lowest;
  for_each_vector<K, F, kParts>(
      inputs, output, count, [&](T x, T y, T g, T, T) __attribute__((always_inline)) {
        const Shortcut<T> shortcut = K::shortcut(x, y, g);
        PN_FOR_PARTS(lowest = lower_bits(lowest, Bounds::of(shortcut.lowest.part[i]));
                     highest = higher_bits(highest, Bounds::of(shortcut.highest.part[i])))
        return shortcut.value;
      });
  return everywhere(are_ordinary<FormatOf<T>>(lowest, highest));
}

// For float32 and float64. Second derivatives are too rare to be worth twice the code.
template <class K, class F>
__attribute__((noinline)) void run_carefully(const void* const* inputs, void* output, int count) {
  for_each_vector<K, F, (K::kInputs < PN_MAX_INPUTS ? kParts : 1)>(
      inputs, output, count,
      [](auto... vectors) __attribute__((always_inline)) { return K::apply(vectors...); });
}

// An InFloat64 shares float64's code, by way of buffers.
template <class K>
void run_in_float64(const void* const* inputs, void* output, int count) {
  constexpr int kPiece = 256;
  alignas(64) double wide[K::kInputs + 1][kPiece];
  const void* pieces[K::kInputs];
  for (int first = 0; first < count; first += kPiece) {
    const int length = std::min(kPiece, count - first);
    for (int i = 0; i < K::kInputs; ++i)
      pieces[i] = wide[i],
      std::copy_n(static_cast<const float*>(inputs[i]) + first, length, wide[i]);
    run_carefully<K, Float64>(pieces, wide[K::kInputs], length);
    std::copy_n(wide[K::kInputs], length, static_cast<float*>(output) + first);
  }
}

template <class K, class F>
auto careful_loop(const K&, F) {
  return run_carefully<K, F>;
}
template <class K>
auto careful_loop(const InFloat64<K>&, Float32) {
  return run_in_float64<K>;
}

template <class From, class To>
__attribute__((noinline)) void convert(const void* from, void* to, int count) {
  for (int i = 0; i < count; i += kLanes<From>) {
    store<To>(static_cast<typename To::Bits*>(to) + i,
              load<From, kParts>(static_cast<const typename From::Bits*>(from) + i));
  }
}

bool takes_shortcut(const Steps& steps, Steps::Shortcut shortcut, const void* const* inputs,
                    void* output, int count) {
  // No step can be moved past a call through a pointer.
  if (steps.watches_flags) take_underflow_or_invalid();
  return shortcut(inputs, output, count) && !(steps.watches_flags && take_underflow_or_invalid());
}

// From format F to format To, which is F or its wide type. A half type's shortcut converts inside
// its loop. The rest is less common, and shares float32's code by way of buffers.
template <class F, class To>
__attribute__((noinline)) bool map_vectors(const Loops& loops, const void* const* inputs,
                                           void* output, int count, bool try_shortcut) {
  const Steps& steps = loops.steps;
  if constexpr (sizeof(typename F::Bits) > 2) {
    if (try_shortcut && steps.wide_shortcut &&
        takes_shortcut(steps, steps.wide_shortcut, inputs, output, count)) {
      return true;
    }
    return steps.careful(inputs, output, count), false;
  } else {
    if (std::is_same_v<F, To> && try_shortcut && steps.shortcut) {
      if (takes_shortcut(steps, steps.shortcut, inputs, output, count)) return true;
      try_shortcut = false;
    }
    constexpr int kPiece = 256;
    alignas(64) float wide[PN_MAX_INPUTS + 1][kPiece];
    float* const results = wide[loops.input_count];
    const void* pieces[PN_MAX_INPUTS];
    bool served = true;
    for (int first = 0; first < count; first += kPiece) {
      const int length = std::min(kPiece, count - first);
      for (int i = 0; i < loops.input_count; ++i) {
        convert<F, Float32>(static_cast<const uint16_t*>(inputs[i]) + first, wide[i], length);
        pieces[i] = wide[i];
      }
      served &= map_vectors<Float32, Float32>(loops, pieces, results, length, try_shortcut);
      convert<Float32, To>(results, static_cast<typename To::Bits*>(output) + first, length);
    }
    return served;
  }
}

// The last few elements are copied into vectors of ones, and so take the same steps as the rest.
template <class F, class To>
bool map_arithmetic(const Loops& loops, const void* const* inputs, void* output, int count,
                    bool try_shortcut) {
  const int rest = count % kLanes<F>, whole = count - rest;
  const bool served = whole == 0 || map_vectors<F, To>(loops, inputs, output, whole, try_shortcut);
  if (rest == 0) return served;

  typename F::Bits padded[PN_MAX_INPUTS][kLanes<F>];
  typename To::Bits results[kLanes<F>];
  const void* tails[PN_MAX_INPUTS];
  for (int i = 0; i < loops.input_count; ++i) {
    const auto* const from = static_cast<const typename F::Bits*>(inputs[i]) + whole;
    for (int lane = 0; lane < kLanes<F>; ++lane)
      padded[i][lane] = lane < rest ? from[lane] : F::kOne;
    tails[i] = padded[i];
  }
  map_vectors<F, To>(loops, tails, results, kLanes<F>, false);
  memcpy(static_cast<typename To::Bits*>(output) + whole, results, rest * sizeof *results);
  return served;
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
    loops.input_count = K::kInputs;
    loops.input_size = sizeof(typename F::Bits);
    loops.output_size = sizeof(ResultOf<K, F>);
    if constexpr (K::kArithmetic) {
      using WideFormat = FormatOf<Wide<F>>;
      loops.map = map_arithmetic<F, F>;
      loops.map_terms = map_arithmetic<F, WideFormat>;
      loops.steps.careful = careful_loop(kernel, WideFormat());
      if constexpr (K::kHasShortcut) {
        loops.steps.shortcut = run_shortcut<K, F>;
        // A half type needs it only for sums, and only gradients are summed.
        if constexpr (std::is_same_v<F, WideFormat> || K::kInputs > 2) {
          loops.steps.wide_shortcut = run_shortcut<K, WideFormat>;
        }
        loops.steps.watches_flags = K::kLeavesProductUnchecked;
      }
      loops.add_each = add_each<Wide<F>>;
      loops.add_all = add_all<Wide<F>>;
      loops.store_totals = store_totals<F>;
    } else {
      loops.map = map_bits<K>;
    }
  });
}

}  // namespace pn
