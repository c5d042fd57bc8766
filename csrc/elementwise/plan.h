// The layouts of the tensors of an elementwise call.
#pragma once

#include "common/layout.h"

namespace pn {

struct Plan {
  int64_t positions;
  Layout inputs[PN_MAX_INPUTS];
  Layout output;

  bool sums() const { return output.count != positions; }
};

namespace {

// Returns null, or what is wrong with the call.
inline const char* make_plan(const pn_call& call, int input_count, Plan& plan) {
  int rank = call.output.rank;
  for (int i = 0; i < input_count; ++i) {
    if (call.inputs[i].rank > rank) rank = call.inputs[i].rank;
  }
  if (rank > PN_MAX_RANK) return "too many dimensions";

  int64_t extents[PN_MAX_RANK];
  plan.positions = 1;
  for (int axis = 0; axis < rank; ++axis) {
    extents[axis] = 1;
    for (int i = 0; i < input_count; ++i) {
      if (extent_of(call.inputs[i], axis) != 1) extents[axis] = extent_of(call.inputs[i], axis);
    }
    plan.positions *= extents[axis];
  }
  for (int i = 0; i < input_count; ++i) {
    if (!lay_out(call.inputs[i], extents, rank, plan.inputs[i])) return "shapes do not broadcast";
  }
  const bool fits = lay_out(call.output, extents, rank, plan.output);
  return fits && !(plan.sums() && call.part == PN_VALUE) ? nullptr : "wrong shape of output";
}

}  // namespace
}  // namespace pn
