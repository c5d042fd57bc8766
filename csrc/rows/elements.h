// One element at a time, of a tensor whose dtype is known only as the program runs.
#pragma once

#include "common/formats.h"
#include "rows/job.h"

namespace pn {
namespace {

template <class Number = double>
PN_FUNCTION Number element_of(const RowLayout& tensor, int64_t offset) {
  Number element;
  with_format<Number>(tensor, [&](auto format, const auto* data) PN_INLINED {
    element = widen_quickly<decltype(format)>(data[offset]);
  });
  return element;
}

template <class Number>
PN_FUNCTION void set_element(const RowLayout& tensor, int64_t offset, Number value) {
  with_format<Number>(tensor, [&](auto format, auto* data) PN_INLINED {
    data[offset] = narrow_quickly<decltype(format)>(Wide<decltype(format)>(value));
  });
}

PN_FUNCTION int64_t label_at(const RowJob& job, int64_t offset) {
  if (job.labels.dtype == PN_INT32)
    return reinterpret_cast<const int32_t*>(job.labels.data)[offset];
  return reinterpret_cast<const int64_t*>(job.labels.data)[offset];
}

// A label's place is its class among this rank's, or else one of these.
constexpr int64_t kOnAnotherRank = -1, kNoClass = -2, kIgnored = -3;

PN_FUNCTION int64_t place_of(const RowJob& job, int64_t label) {
  const uint64_t place = uint64_t(label) - job.split.first_class;
  const int64_t elsewhere =
      pick(uint64_t(label) < uint64_t(job.split.all_classes), kOnAnotherRank, kNoClass);
  return pick(label == job.options.ignore_index, kIgnored,
              pick(place < uint64_t(job.classes), int64_t(place), elsewhere));
}

// What a label gives. One that is no class has a value of NaN. Another rank's class gives 0, as the
// caller adds up the ranks' results.
template <class Number>
PN_FUNCTION Number result_at(int64_t place, int order, Number of_class) {
  return pick(place >= 0, of_class,
              zero_where(place != kNoClass || order > 0, not_a_number<Number>()));
}

// One row, for the plain code that deals with labels and masks.
template <class Number>
struct Row {
  const RowJob& job;
  int64_t row;
  // The first of the rows that lie side by side with this one. Where it is known, a tensor that is
  // not broadcast needs no division.
  bool knows_neighbours = false;
  int64_t first_neighbour = 0;

  static PN_FUNCTION Row among_neighbours(const RowJob& job, int64_t row) {
    return {job, row, true, job.neighbours == 1 ? row : row - row % job.neighbours};
  }

  PN_FUNCTION int64_t start(const RowLayout& tensor) const {
    if (knows_neighbours && tensor.rows.count == job.rows)
      return first_neighbour * tensor.length + (row - first_neighbour);
    return tensor.start_of(row);
  }
  PN_FUNCTION int64_t offset(const RowLayout& tensor, int64_t index) const {
    return start(tensor) + index * tensor.stride;
  }
  PN_FUNCTION Number read(int input, int64_t index) const {
    return element_of<Number>(job.inputs[input], offset(job.inputs[input], index));
  }
  PN_FUNCTION void write(int output, int64_t index, Number value) const {
    const RowLayout& tensor = job.outputs[output];
    if (tensor.data) set_element(tensor, offset(tensor, index), value);
  }
  PN_FUNCTION int64_t place(int64_t label) const {
    return place_of(job, label_at(job, offset(job.labels, label)));
  }

  PN_FUNCTION bool is_dropped() const {
    if (job.row_mask.data && !job.row_mask.data[offset(job.row_mask, 0)]) return true;
    return job.skips_ignored_rows &&
           label_at(job, offset(job.labels, 0)) == job.options.ignore_index;
  }

  // Gives a dropped row 0 in every output. This thread takes every step-th piece, from `first` on.
  PN_FUNCTION void clear(int first = 0, int step = 1) const {
    struct __attribute__((aligned(16), may_alias)) Block {
      uint64_t low, high;
    };
    for (int output = 0; output < PN_MAX_CALLS; ++output) {
      const RowLayout& tensor = job.outputs[output];
      if (!tensor.data) continue;
      // The aligned middle of a contiguous row is written in blocks, and the rest by elements.
      const int size = size_of_dtype(tensor.dtype), per_block = sizeof(Block) / size;
      char* const start = tensor.data + offset(tensor, 0) * size;
      const int64_t head = -uintptr_t(start) % sizeof(Block) / size;
      const int64_t blocks =
          tensor.stride == 1 && tensor.length > head ? (tensor.length - head) / per_block : 0;
      for (int64_t i = first; i < blocks; i += step)
        reinterpret_cast<Block*>(start + head * size)[i] = {};
      for (int64_t i = first; i < tensor.length - blocks * per_block; i += step)
        write(output, i < head ? i : i + blocks * per_block, 0);
    }
  }
};

}  // namespace
}  // namespace pn
