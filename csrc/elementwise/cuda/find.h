// Finds the kernels of a call.
#pragma once

#include "cuda/kernel.h"
#include "elementwise/cuda/elements.h"
#include "elementwise/cuda/launch.h"

namespace pn {
namespace {

template <class K, class F>
Kernels kernels_of() {
  using In = Inputs<K, F>;
  Kernels kernels = {};
  kernels.input_count = K::kInputs;
  kernels.input_size = sizeof(typename In::Stored),
  kernels.output_size = sizeof(typename In::Result);
  kernels.lanes = In::kLanes;
  if constexpr (K::kInputs == 2) {
    kernels.map = kernel_of<Map<F, K>>();
  } else {
    using OfX = typename K::template Sibling<PN_GRAD_X>;
    using OfY = typename K::template Sibling<PN_GRAD_Y>;
    if constexpr (K::kInputs == 3 && K::kOperands == 2) {
      kernels.map = kernel_of<Map<F, OfX, OfY>>();
      kernels.sum = kernel_of<SumPacks<F, OfX, OfY>>();
    } else if constexpr (std::is_same_v<K, OfX>) {  // an only operand is never broadcast
      kernels.map = kernel_of<Map<F, OfX>>();
    }
    kernels.fold = kernel_of<Fold<F>>();
    kernels.elements = kernel_of<Elements<F>>();
  }
  return kernels;
}

// A visitor for the catalog.
struct Finder {
  Kernels& kernels;

  template <class K, class F>
  void operator()(K, F) const {
    kernels = kernels_of<K, F>();
  }
};

}  // namespace
}  // namespace pn
