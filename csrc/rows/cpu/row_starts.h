// Where the rows of a group start in one tensor.
#pragma once

#include "rows/job.h"

namespace pn {
namespace {

// One long row; or with `across`, several rows side by side, each in a lane.
struct Group {
  const RowJob& job;
  bool across;
  int64_t first_row;
  int rows;
};

template <int kLanes>
class RowStarts {
 public:
  // Returns whether the group is a new one. Most follow the one before, and need no division.
  PN_FUNCTION bool open(const Group& group, const RowLayout& tensor) {
    if (group.first_row == first_row_) return false;
    if (group.first_row == first_row_ + kLanes && group.rows == kLanes &&
        even_rows_ >= 2 * kLanes) {
      start_ += kLanes * apart_[1], even_rows_ -= kLanes;
    } else {
      locate(group, tensor);
    }
    first_row_ = group.first_row;
    return true;
  }

  PN_FUNCTION int64_t start_of_lane(int lane) const { return start_ + apart_[lane]; }

 protected:
  const RowLayout* tensor_ = nullptr;
  bool across_, side_by_side_, end_to_end_;
  int rows_;
  int64_t start_;

 private:
  __attribute__((noinline)) void locate(const Group& group, const RowLayout& tensor) {
    tensor_ = &tensor, across_ = group.across, rows_ = group.rows, even_rows_ = 0;
    if (!tensor.data) return;
    start_ = tensor.start_of(group.first_row);
    side_by_side_ = tensor.stride == 1;
    if (!across_) return;
    if (tensor.rows.count == group.job.rows && rows_ == kLanes) {
      const int64_t period = tensor.stride == 1 ? group.job.rows : tensor.stride;
      even_rows_ = period - group.first_row % period;
    }
    const bool is_even = even_rows_ >= kLanes;
    const int64_t step = tensor.stride == 1 ? tensor.length : 1;
    side_by_side_ = is_even && step == 1, end_to_end_ = is_even && step > 1;
    // Lanes without a row of their own repeat the first.
    for (int lane = 0; lane < kLanes; ++lane) {
      apart_[lane] = is_even        ? lane * step
                     : lane < rows_ ? tensor.start_of(group.first_row + lane) - start_
                                    : 0;
    }
  }

  int64_t first_row_ = -1, apart_[kLanes] = {};  // each lane's row from `start_`
  int64_t even_rows_ = 0;                        // how many from the first on are equally far apart
};

}  // namespace
}  // namespace pn
