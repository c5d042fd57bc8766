// The kernels, as their scheduler sees them.
#pragma once

#include "cuda/arguments.h"

namespace pn {

constexpr int kThreadsPerBlock = 256;

// A `__global__` function of one argument. Without nvcc, it is a Simulated one.
template <class Arguments>
struct Kernel {
  const void* function;
};
using Simulated = void (*)(const void* arguments, int64_t thread);

// Those of one call. A gradient's `map` and `sum` serve the other gradient too.
struct Kernels {
  int input_count;
  int input_size, output_size;  // of an element
  int lanes;                    // of a pack
  Kernel<MapArguments> map;
  Kernel<SumArguments> sum;
  Kernel<FoldArguments> fold;
  Kernel<ElementArguments> elements;
};

// In kernels/, where each file compiles on its own and is loaded by a GPU only when it is used.
// They return false if there is no such kernel.
bool find_float16_kernels(const pn_call& call, Kernels& kernels);
bool find_bfloat16_kernels(const pn_call& call, Kernels& kernels);
bool find_float32_kernels(const pn_call& call, Kernels& kernels);
bool find_float64_kernels(const pn_call& call, Kernels& kernels);
bool find_other_kernels(const pn_call& call, Kernels& kernels);

// Queues whole blocks, with at least this many threads. Returns null, or what went wrong.
const char* launch(const void* function, const void* arguments, int64_t threads, void* stream);

}  // namespace pn
