// One element at a time, of a tensor whose dtype is known only as the program runs.
#pragma once

#include "rows/job.h"
#include "scalar/convert.h"

namespace pn {
namespace {

PN_FUNCTION int size_of_dtype(int dtype) {
  return dtype == PN_FLOAT64 ? 8 : dtype == PN_FLOAT32 ? 4 : 2;
}

PN_FUNCTION double element_of(const RowLayout& tensor, int64_t offset) {
  const auto* const halves = reinterpret_cast<const uint16_t*>(tensor.data);
  if (tensor.dtype == PN_FLOAT64) return reinterpret_cast<const double*>(tensor.data)[offset];
  if (tensor.dtype == PN_FLOAT32) return reinterpret_cast<const float*>(tensor.data)[offset];
  return tensor.dtype == PN_FLOAT16 ? widen<Float16>(halves[offset])
                                    : widen<BFloat16>(halves[offset]);
}

template <class Number>
PN_FUNCTION void set_element(const RowLayout& tensor, int64_t offset, Number value) {
  if (tensor.dtype == PN_FLOAT64) {
    reinterpret_cast<double*>(tensor.data)[offset] = value;
  } else if (tensor.dtype == PN_FLOAT32) {
    reinterpret_cast<float*>(tensor.data)[offset] = float(value);
  } else {
    reinterpret_cast<uint16_t*>(tensor.data)[offset] =
        tensor.dtype == PN_FLOAT16 ? narrow<Float16>(float(value)) : narrow<BFloat16>(float(value));
  }
}

// One row, for the plain code that deals with labels and masks. This thread takes the labels from
// `first` on, `step` apart, and may write to the classes from `begin` to `end`.
template <class Number>
struct Row {
  const RowJob& job;
  int64_t row, first, step, begin, end;

  PN_FUNCTION int64_t offset(const RowLayout& tensor, int64_t index) const {
    return tensor.start_of(row) + index * tensor.stride;
  }
  PN_FUNCTION Number read(int input, int64_t index) const {
    return Number(element_of(job.inputs[input], offset(job.inputs[input], index)));
  }
  PN_FUNCTION void write(int output, int64_t index, Number value) const {
    const RowLayout& tensor = job.outputs[output];
    if (tensor.data) set_element(tensor, offset(tensor, index), value);
  }
  PN_FUNCTION int64_t label(int64_t index) const {
    const int64_t at = offset(job.labels, index);
    if (job.labels.dtype == PN_INT32) return reinterpret_cast<const int32_t*>(job.labels.data)[at];
    return reinterpret_cast<const int64_t*>(job.labels.data)[at];
  }
  PN_FUNCTION bool owns(int64_t place) const { return place >= 0 && place >= begin && place < end; }

  PN_FUNCTION bool is_dropped() const {
    if (job.row_mask.data && !job.row_mask.data[offset(job.row_mask, 0)]) return true;
    return job.skips_ignored_rows && label(0) == job.options.ignore_index;
  }

  // Gives a dropped row 0 in every output. The threads share the elements as they do the labels.
  PN_FUNCTION void clear() const {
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
