// The vectorised loops, as the driver sees them: each works on one block of contiguous elements.
#pragma once

#include "pn_kernels.h"
#include "scalar/sum.h"

namespace pn {

using Convert = void (*)(const void* from, void* to, int count);

struct Loops {
  void (*map)(const void* const* inputs, void* output, int count);
  bool has_shortcut;
  int input_count;
  int input_size, output_size;  // of a stored element

  // For half types, whose `map` reads and writes floats. Otherwise null.
  Convert widen, narrow;

  // For summed gradients. `terms` is what `map` wrote.
  void (*add_each)(const void* terms, int first, int count, Sum* sums);
  void (*add_all)(const void* terms, int first, int count, Sum* sum);
  void (*store_totals)(const Sum* sums, void* output, int64_t count);
};

// loops.cc, compiled for each instruction set. They return false if there is no such kernel.
bool find_loops_baseline(const pn_call& call, Loops& loops);
bool find_loops_avx2(const pn_call& call, Loops& loops);
bool find_loops_avx512(const pn_call& call, Loops& loops);

}  // namespace pn
