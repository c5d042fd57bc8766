// The row kernels, as their driver sees them.
#pragma once

#include "rows/job.h"

namespace pn {

// The lanes of a vector are this wide on every instruction set, so that sums have one order.
constexpr int kRowVectorBytes = 64;

// A row of so few classes is one chain of steps that wait for each other. Twice as many rows side
// by side keep the CPU busy.
constexpr int kFewClasses = 16, kWideVectorBytes = 2 * kRowVectorBytes;

// rows/cpu/loops.cc, compiled for each instruction set. With `across`, a vector's lanes hold one
// class of several rows, and otherwise several classes of one row. False if memory ran out.
bool run_rows_baseline(const RowJob& job, bool across, int64_t begin, int64_t end);
bool run_rows_avx2(const RowJob& job, bool across, int64_t begin, int64_t end);
bool run_rows_avx512(const RowJob& job, bool across, int64_t begin, int64_t end);

}  // namespace pn
