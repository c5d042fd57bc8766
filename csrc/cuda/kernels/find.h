// Makes kernels of the thread bodies.
#pragma once

#include "cuda/elements.h"
#include "cuda/launch.h"

// It saves each thread a copy of the arguments, but needs sm_70.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define PN_GRID_CONSTANT __grid_constant__
#else
#define PN_GRID_CONSTANT
#endif

namespace pn {
namespace {

#ifdef __CUDACC__
// Left to itself, the compiler spills a sum's registers to fit one more block on a multiprocessor.
template <class Body>
constexpr int kResidentBlocks = std::is_same_v<typename Body::Arguments, SumArguments> ? 2 : 0;

template <class Body>
__global__ void __launch_bounds__(kThreadsPerBlock, kResidentBlocks<Body>)
    run_thread(const PN_GRID_CONSTANT typename Body::Arguments arguments) {
  Body::run(arguments, typename Body::Index(blockIdx.x) * kThreadsPerBlock + threadIdx.x);
}
#else
template <class Body>
void run_thread(const void* arguments, int64_t thread) {
  Body::run(*static_cast<const typename Body::Arguments*>(arguments), typename Body::Index(thread));
}
#endif

template <class Body>
Kernel<typename Body::Arguments> kernel_of() {
  return {reinterpret_cast<const void*>(&run_thread<Body>)};
}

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
