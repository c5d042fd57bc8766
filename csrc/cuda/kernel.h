// Makes a kernel of a thread body: a struct with Arguments, an Index type, and run(arguments,
// thread).
#pragma once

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
// Left to itself, the compiler spills a large body's registers to fit one more block on a
// multiprocessor. Such a body says how many are enough.
template <class Body, class = void>
constexpr int kResidentBlocks = 0;
template <class Body>
constexpr int kResidentBlocks<Body, decltype(void(Body::kResidentBlocks))> = Body::kResidentBlocks;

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

}  // namespace
}  // namespace pn
