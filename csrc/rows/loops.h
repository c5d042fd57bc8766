// The row kernels, as their driver sees them.
#pragma once

#include "common/plan.h"

namespace pn {

// The lanes of a vector are this wide on every instruction set, so that sums have one order.
constexpr int kRowVectorBytes = 64;

// Where a tensor keeps each row.
struct RowLayout {
  char* data;
  int dtype;
  Layout rows;              // as if the tensor had one class
  int64_t classes, stride;  // the stride from class to class

  int64_t start_of(int64_t row) const {
    const int64_t index = rows.offset(row);
    return stride == 1 ? index * classes : index / stride * classes * stride + index % stride;
  }
};

struct RowJob {
  int op, order;
  double weight;
  int64_t classes;
  // Whether a vector's lanes hold one class of several rows, and not several classes of one row.
  bool across;
  RowLayout inputs[PN_MAX_INPUTS], outputs[PN_MAX_CALLS];
};

// rows/loops.cc, compiled for each instruction set. They return false if memory has run out.
bool run_rows_baseline(const RowJob& job, int64_t begin, int64_t end);
bool run_rows_avx2(const RowJob& job, int64_t begin, int64_t end);
bool run_rows_avx512(const RowJob& job, int64_t begin, int64_t end);

}  // namespace pn
