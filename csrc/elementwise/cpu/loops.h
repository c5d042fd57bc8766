// The vectorised loops, as the driver sees them: each works on one block of contiguous elements.
#pragma once

#include "pn_kernels.h"
#include "scalar/sum.h"

namespace pn {

// All that is compiled anew for each kernel of arithmetic. Each takes whole vectors.
struct Steps {
  // Returns whether the results are valid.
  using Shortcut = bool (*)(const void* const* inputs, void* output, int count);

  Shortcut shortcut, wide_shortcut;  // on the stored format, and on its wide type; or null
  void (*careful)(const void* const* inputs, void* output, int count);  // on the wide type
  bool watches_flags;  // whether a shortcut is valid only if nothing underflowed or was invalid
};

struct Loops {
  // Returns whether the shortcut served, if it was to be tried.
  using Map = bool (*)(const Loops& loops, const void* const* inputs, void* output, int count,
                       bool try_shortcut);

  Map map;
  Map map_terms;  // the same, but it leaves the results of a half type as floats
  Steps steps;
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
