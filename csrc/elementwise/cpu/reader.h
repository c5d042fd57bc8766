// Presents an input as contiguous blocks, whatever its broadcast. Only a block is ever copied, into
// a buffer that stays in the L1 cache.
#pragma once

#include <algorithm>

#include "elementwise/cpu/loops.h"
#include "elementwise/plan.h"

namespace pn {

constexpr int kBlock = 1024;

// Calls visit(done, offset, length) for each stretch of the innermost axis among `count` positions
// from `first`: `done` positions precede it, and it starts at the tensor's element `offset`.
template <class Visit>
void for_each_run(const Layout& layout, int64_t first, int count, Visit visit) {
  int64_t index[PN_MAX_RANK] = {}, row = 0;
  for (int axis = 0; axis < layout.rank && first > 0; ++axis) {
    index[axis] = first % layout.extents[axis];
    first /= layout.extents[axis];
    if (axis > 0) row += index[axis] * layout.strides[axis];
  }
  const int64_t width = layout.extents[0];
  int done = int(std::min<int64_t>(width - index[0], count));
  visit(0, row + index[0] * layout.strides[0], done);
  while (done < count) {
    int axis = 1;
    for (; index[axis] + 1 == layout.extents[axis]; ++axis) {
      row -= index[axis] * layout.strides[axis];
      index[axis] = 0;
    }
    // Whole rows along axis 1 need no carry, which matters when they are short.
    ++index[axis];
    row += layout.strides[axis];
    const int64_t rows_left = layout.extents[1] - 1 - index[1], step = layout.strides[1];
    int64_t rows = 0;
    for (; rows < rows_left && done + width < count; ++rows, done += int(width), row += step) {
      visit(done, row, int(width));
    }
    index[1] += rows;
    const int length = int(std::min<int64_t>(width, count - done));
    visit(done, row, length);
    done += length;
  }
}

class Reader {
 public:
  void open(const void* data, const Layout& layout, const Loops& loops) {
    data_ = static_cast<const char*>(data);
    layout_ = &layout;
    size_ = loops.input_size;
    period_ = 1;
    for (int axis = 0; axis < layout.rank - 1; ++axis) period_ *= layout.extents[axis];
    if (layout.strides[layout.rank - 1] != 0 || period_ > kBlock) period_ = 0;
    repeats_ = nullptr;
  }

  // The result is valid until the next call.
  const void* read(int64_t first, int count) {
    if (period_ == 0) return gather(first, count);
    // A scalar or a short row: one copy, a period longer than a block, holds every block.
    if (!repeats_) {
      const int64_t positions = period_ * layout_->extents[layout_->rank - 1];
      repeats_ = gather(0, int(std::min(positions, kBlock + period_ - 1)));
    }
    return repeats_ + first % period_ * size_;
  }

 private:
  const char* gather(int64_t first, int count) {
    const Layout& layout = *layout_;
    if (layout.strides[0] == 1) {
      if (layout.rank == 1) return data_ + first * size_;
      if (first % layout.extents[0] + count <= layout.extents[0]) {
        return data_ + layout.offset(first) * size_;
      }
    }
    if (size_ == 1) copy<uint8_t>(first, count);
    if (size_ == 2) copy<uint16_t>(first, count);
    if (size_ == 4) copy<uint32_t>(first, count);
    if (size_ == 8) copy<uint64_t>(first, count);
    return buffer_;
  }

  template <class Element>
  void copy(int64_t first, int count) {
    constexpr int kSize = sizeof(Element);
    const char* const from = data_;
    char* const to = buffer_;
    if (layout_->strides[0] == 1) {
      for_each_run(*layout_, first, count, [=](int done, int64_t offset, int length) {
        memcpy(to + done * kSize, from + offset * kSize, size_t(length) * kSize);
      });
      return;
    }
    // Filling by whole chunks is far quicker for short runs. The next run overwrites the excess.
    for_each_run(*layout_, first, count, [=](int done, int64_t offset, int length) {
      Element value, chunk[kChunk / kSize];
      memcpy(&value, from + offset * kSize, kSize);
      for (Element& element : chunk) element = value;
      char* out = to + done * kSize;
      for (const char* end = out + length * kSize; out < end; out += kChunk) {
        memcpy(out, chunk, kChunk);
      }
    });
  }

  static constexpr int kChunk = 32;
  static constexpr int kBufferBytes = 2 * kBlock * sizeof(double) + 64;

  alignas(64) char buffer_[kBufferBytes];
  const char* data_;
  const Layout* layout_;
  size_t size_;
  int64_t period_;  // after which the input repeats, if that is within a block; else 0
  const char* repeats_;
};

}  // namespace pn
