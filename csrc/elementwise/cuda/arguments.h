// What the host hands to a kernel. It is plain data, so that only the kernels are templates.
#pragma once

#include "elementwise/plan.h"
#include "scalar/sum.h"

namespace pn {

// The packed kernels count in 32 bits, and take calls of up to this many positions.
constexpr int64_t kMostPackedPositions = INT32_MAX;

// Division by a multiplication, for dividends below 2^31. A GPU has no integer divider.
struct Divider {
  uint32_t magic, shift;

  // For a divisor from 1 to 2^31.
  static Divider by(uint64_t divisor) {
    uint32_t shift = 0;
    while ((uint64_t(1) << shift) < divisor) ++shift;
    return {uint32_t((((uint64_t(1) << shift) - divisor) << 32) / divisor + 1), shift};
  }
  PN_FUNCTION uint32_t operator()(uint32_t n) const {
    return (uint32_t(uint64_t(n) * magic >> 32) + n) >> shift;
  }
};

// Turns an index into an offset, as Layout::offset does. The index is divided by each extent in
// turn, and the offset is a weighted sum of the quotients, so no remainder is needed.
struct Offsets {
  struct Step {
    Divider divider;
    uint32_t weight;  // modulo 2^32
  };
  uint32_t inner_extent, inner_stride;
  int step_count;  // at least 1
  Step steps[PN_MAX_RANK];

  static Offsets of(const int64_t* extents, const int64_t* strides, int rank) {
    if (rank < 2) {
      constexpr uint32_t kEndless = 1u << 31;
      return {kEndless, rank ? uint32_t(strides[0]) : 0, 1, {{Divider::by(kEndless), 0}}};
    }
    Offsets offsets = {uint32_t(extents[0]), uint32_t(strides[0]), rank - 1, {}};
    for (int axis = 0; axis < rank - 1; ++axis) {
      offsets.steps[axis] = {Divider::by(extents[axis]),
                             uint32_t(strides[axis + 1] - extents[axis] * strides[axis])};
    }
    return offsets;
  }
};

struct Operand {
  const void* data;
  Offsets offsets;
  uint32_t plain_end;  // of its whole packs, if it is aligned and is not broadcast; else 0
};

struct MapArguments {
  Operand x, y, g;
  void* outputs[2];  // the value; or the gradients of x and y, with null for one that is not stored
  uint32_t end;      // of the positions
  uint32_t plain_end;  // the least of the inputs'
};

// A broadcast gradient is summed without atomics, so that it is the same in every run. Each output
// first gets `slices` partial sums, at data[slice * outputs + element], which are then folded. An
// only slice is the result itself, so that many outputs need no workspace.
struct Slices {
  Sum* data;
  void* output;
  int64_t outputs, slices;
};

// The output's innermost stored axis, of `columns` elements, and the repeated axis outside it make
// a span of neighbouring positions. The axes beyond choose a line of outputs if they are stored,
// and one of the line's ranges if they are repeated. A few threads go through a span side by side,
// `width` positions at a time. That is a multiple of `columns`, so each lane stays with one output.
struct SumArguments {
  MapArguments map;
  int summed;  // which of the two gradients
  Slices slices;
  uint32_t columns, span, width, lines, ranges;
  uint32_t teams;  // that share a line's ranges
  Divider by_columns;
  Offsets line_start, range_start;
};

struct FoldArguments {
  Slices slices;
  int64_t remaining;
};

struct ElementArguments {
  int op, part, input_count;
  const void* inputs[PN_MAX_INPUTS];
  Plan plan;
  Slices slices;
};

}  // namespace pn
