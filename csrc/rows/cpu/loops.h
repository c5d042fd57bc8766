// The row kernels, as their driver sees them.
#pragma once

#include "rows/job.h"

namespace pn {

// The lanes of a vector are this wide on every instruction set, so that sums have one order.
constexpr int kRowVectorBytes = 64;

// rows/cpu/loops.cc, compiled for each instruction set. With `across`, a vector's lanes hold one
// class of several rows, and otherwise several classes of one row.
void run_rows_baseline(const RowJob& job, bool across, int64_t begin, int64_t end);
void run_rows_avx2(const RowJob& job, bool across, int64_t begin, int64_t end);
void run_rows_avx512(const RowJob& job, bool across, int64_t begin, int64_t end);

}  // namespace pn
