// The elementwise kernels, as their scheduler sees them.
#pragma once

#include "cuda/launch.h"
#include "elementwise/cuda/arguments.h"

namespace pn {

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

// Each has a file that compiles on its own, and is loaded by a GPU only when it is used.
// They return false if there is no such kernel.
bool find_float16_kernels(const pn_call& call, Kernels& kernels);
bool find_bfloat16_kernels(const pn_call& call, Kernels& kernels);
bool find_float32_kernels(const pn_call& call, Kernels& kernels);
bool find_float64_kernels(const pn_call& call, Kernels& kernels);
bool find_other_kernels(const pn_call& call, Kernels& kernels);

}  // namespace pn
