// The kernels of rows, as their scheduler sees them.
#pragma once

#include "cuda/launch.h"
#include "rows/job.h"

namespace pn {

constexpr int kWarp = 32;
// A thread merges this many tiles one after another, and then such groups. Longer chains would
// add up more roundings than float can bear.
constexpr int kTilesOfGroup = 64;
// Two such chains serve rows up to this long, and float can still count their classes.
constexpr int64_t kMostClassesInFloat = 1 << 24;
// A multiple of what a block takes at a time, in every kernel.
constexpr int64_t kStretchUnit = 32 * kThreadsPerBlock;
// So many labels of a row can be sorted.
constexpr int64_t kMostLabels = 1 << 24;

struct RowArguments {
  RowJob job;
  int team_bits;  // a team has 2^team_bits threads: up to a warp, or a block
  // A long row may be cut into stretches, each with a team of its own.
  uint32_t stretches, stretch_length;
  uint8_t* needs_double;  // for each row, as the kernel in float has found; null if none has run
  uint64_t* label_order;  // room for each label, where a backward pass has several in a row
};

// Each is in a file of its own. `loads` is for a backward pass that is given summaries.
Kernel<RowArguments> float16_rows(int op, int order, bool loads);
Kernel<RowArguments> bfloat16_rows(int op, int order, bool loads);
Kernel<RowArguments> float32_rows(int op, int order, bool loads);
Kernel<RowArguments> short_rows(int op, int order);
Kernel<RowArguments> rows_in_double(int op);
int reductions_in_float(int op);

}  // namespace pn
