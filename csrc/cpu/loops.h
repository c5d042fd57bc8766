// The vectorised loops, as the driver sees them: each works on one block of contiguous elements.
#pragma once

#include "pn_kernels.h"
#include "scalar/sum.h"

namespace pn {

// Returns whether the shortcut served, if it was to be tried.
using Map = bool (*)(const void* const* inputs, void* output, int count, bool try_shortcut);

struct Loops {
  Map map;
  Map map_terms;  // the same, but it leaves the results of a half type as floats
  bool has_shortcut;
  int input_count;
  int input_size, output_size;  // of a stored element

  // For summed gradients. `terms` is what `map_terms` wrote.
  void (*add_each)(const void* terms, int first, int count, Sum* sums);
  void (*add_all)(const void* terms, int first, int count, Sum* sum);
  void (*store_totals)(const Sum* sums, void* output, int64_t count);
};

// loops.cc, compiled for each instruction set. They return false if there is no such kernel.
bool find_loops_baseline(const pn_call& call, Loops& loops);
bool find_loops_avx2(const pn_call& call, Loops& loops);
bool find_loops_avx512(const pn_call& call, Loops& loops);

}  // namespace pn
