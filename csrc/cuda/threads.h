// What each CUDA thread does. It is host-and-device code with no shared memory and no barriers, so
// the checks can run it on the CPU, one thread after another.
#pragma once

#include "common/catalog.h"
#include "common/plan.h"
#include "scalar/sum.h"

namespace pn {
namespace {

// Each body covers all its work in a grid-stride loop, whatever the number of threads.
struct Thread {
  int64_t index, count;
};

constexpr int kPackBytes = 16;

template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount < kPackBytes ? sizeof(Element) * kCount : kPackBytes) Pack {
  Element elements[kCount];
};

// A kernel K on tensors of format F.
template <class K, class F>
struct Tensors {
  using Stored = typename F::Bits;
  using Result = ResultOf<K, F>;

  const Stored* inputs[PN_MAX_INPUTS];
  Result* output;
  Plan plan;

  static PN_FUNCTION typename K::Out apply(const Stored (&stored)[PN_MAX_INPUTS]) {
    typename K::In in[PN_MAX_INPUTS];
    for (int i = 0; i < PN_MAX_INPUTS; ++i) {
      if constexpr (K::kArithmetic) {
        in[i] = widen<F>(stored[i]);
      } else {
        in[i] = stored[i];
      }
    }
    if constexpr (K::kHasShortcut) {
      const auto shortcut = K::shortcut(in[0], in[1], in[2]);
      using Format = FormatOf<Wide<F>>;
      // A GPU has no status flags, so the product itself is looked at.
      const auto size = to_bits(magnitude(shortcut.value));
      const bool sound = !K::kProductIsUnwatched || are_ordinary<Format>(size, size) ||
                         in[K::kInputs == 2 ? 0 : 2] == 0;
      if (sound && are_ordinary<Format>(shortcut.lowest, shortcut.highest)) return shortcut.value;
    }
    return K::apply(in[0], in[1], in[2], in[3], in[4]);
  }

  static PN_FUNCTION Result to_result(typename K::Out value) {
    if constexpr (K::kArithmetic) {
      return narrow<F>(value);
    } else {
      return value;
    }
  }

  PN_FUNCTION typename K::Out at(int64_t position) const {
    Stored stored[PN_MAX_INPUTS] = {};
    for (int i = 0; i < K::kInputs; ++i) stored[i] = inputs[i][plan.inputs[i].offset(position)];
    return apply(stored);
  }
};

// One element at a time, from `first` on, for any broadcast and alignment.
template <class K, class F>
struct MapElements {
  Tensors<K, F> tensors;
  int64_t first;

  PN_FUNCTION void operator()(Thread thread) const {
    for (int64_t i = first + thread.index; i < tensors.plan.positions; i += thread.count) {
      tensors.output[i] = tensors.to_result(tensors.at(i));
    }
  }
};

// Every whole pack, where each input is either a scalar, or aligned and of the output's shape.
template <class K, class F>
struct MapPacks {
  using T = Tensors<K, F>;
  static constexpr int kLanes = kPackBytes / sizeof(typename T::Stored);
  using InputPack = Pack<typename T::Stored, kLanes>;
  using OutputPack = Pack<typename T::Result, kLanes>;

  T tensors;

  PN_FUNCTION void operator()(Thread thread) const {
    for (int64_t pack = thread.index; pack < tensors.plan.positions / kLanes;
         pack += thread.count) {
      InputPack in[K::kInputs];
      for (int i = 0; i < K::kInputs; ++i) {
        if (tensors.plan.inputs[i].count == 1) {
          for (auto& element : in[i].elements) element = *tensors.inputs[i];
        } else {
          in[i] = reinterpret_cast<const InputPack*>(tensors.inputs[i])[pack];
        }
      }
      OutputPack out;
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
      for (int lane = 0; lane < kLanes; ++lane) {
        typename T::Stored stored[PN_MAX_INPUTS] = {};
        for (int i = 0; i < K::kInputs; ++i) stored[i] = in[i].elements[lane];
        out.elements[lane] = T::to_result(T::apply(stored));
      }
      reinterpret_cast<OutputPack*>(tensors.output)[pack] = out;
    }
  }
};

// A broadcast gradient is summed without atomics, so that it is the same in every run. First each
// output gets `slices` partial sums, kept at sums[slice * outputs + element]. An only slice is
// the result, so that many outputs need no workspace.
template <class K, class F>
struct SumSlices {
  Tensors<K, F> tensors;
  Sum* sums;
  int64_t slices;

  PN_FUNCTION void operator()(Thread thread) const {
    const Layout& output = tensors.plan.output;
    const int64_t terms = tensors.plan.positions / output.count;
    for (int64_t i = thread.index; i < output.count * slices; i += thread.count) {
      // Neighbouring threads read neighbouring memory.
      const bool across = output.strides[0] != 0;
      const int64_t element = across ? i % output.count : i / slices;
      const int64_t slice = across ? i / output.count : i % slices;
      Sum sum = {0, 0};
      for (int64_t term = slice; term < terms; term += slices) {
        sum = plus(sum, double(tensors.at(output.position(element, term))));
      }
      if (slices == 1) {
        tensors.output[element] = narrow<F>(Wide<F>(total(sum)));
      } else {
        sums[slice * output.count + element] = sum;
      }
    }
  }
};

// Then the slices are folded into the first `remaining`. The fold that leaves one stores it.
template <class F>
struct FoldSlices {
  Sum* sums;
  typename F::Bits* output;
  int64_t outputs, slices, remaining;

  PN_FUNCTION void operator()(Thread thread) const {
    for (int64_t i = thread.index; i < outputs * remaining; i += thread.count) {
      Sum sum = sums[i];
      for (int64_t j = i + outputs * remaining; j < outputs * slices; j += outputs * remaining) {
        sum = plus(sum, sums[j]);
      }
      sums[i] = sum;
      if (remaining == 1) output[i] = narrow<F>(Wide<F>(total(sum)));
    }
  }
};

}  // namespace
}  // namespace pn
