// Broadcasting. The positions of the broadcast shape are numbered in row-major order, and a Layout
// says which element of one tensor stands at each.
#pragma once

#include "pn_kernels.h"
#include "scalar/bits.h"

namespace pn {

// Axes run from the innermost outward, with neighbours merged wherever they can be. They therefore
// alternate between stored and repeated (stride 0) ones, and a stored innermost axis has stride 1.
struct Layout {
  int rank;  // at least 1
  int64_t extents[PN_MAX_RANK];
  int64_t strides[PN_MAX_RANK];
  int64_t count;  // of stored elements

  PN_FUNCTION int64_t offset(int64_t position) const {
    int64_t result = 0;
    for (int axis = 0; axis < rank - 1; ++axis) {
      const int64_t outer = position / extents[axis];
      result += (position - outer * extents[axis]) * strides[axis];
      position = outer;
    }
    return result + position * strides[rank - 1];
  }

  // The position of one repeat of a stored element, counting only the axes from `first` outward.
  PN_FUNCTION int64_t position(int64_t element, int64_t repeat, int first = 0) const {
    int64_t result = 0, weight = 1;
    for (int axis = first; axis < rank; ++axis) {
      const bool stored = strides[axis] != 0;
      const int64_t index = stored ? element : repeat, outer = index / extents[axis];
      result += (index - outer * extents[axis]) * weight;
      element = stored ? outer : element, repeat = stored ? repeat : outer;
      weight *= extents[axis];
    }
    return result;
  }
};

namespace {

// Axis 0 is the innermost.
inline int64_t extent_of(const pn_tensor& tensor, int axis) {
  return axis < tensor.rank ? tensor.shape[tensor.rank - 1 - axis] : 1;
}

inline bool lay_out(const pn_tensor& tensor, const int64_t* extents, int rank, Layout& layout) {
  layout = {0, {1}, {1}, 1};
  for (int axis = 0; axis < rank; ++axis) {
    const bool stored = extent_of(tensor, axis) == extents[axis];
    if (!stored && extent_of(tensor, axis) != 1) return false;
    if (extents[axis] == 1) continue;
    if (layout.rank > 0 && (layout.strides[layout.rank - 1] != 0) == stored) {
      layout.extents[layout.rank - 1] *= extents[axis];
    } else {
      layout.extents[layout.rank] = extents[axis];
      layout.strides[layout.rank++] = stored ? layout.count : 0;
    }
    if (stored) layout.count *= extents[axis];
  }
  if (layout.rank == 0) layout.rank = 1;
  return true;
}

PN_FUNCTION int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace
}  // namespace pn
