// Turns calls into launches.
#pragma once

#include "elementwise/cuda/launch.h"

namespace pn {

struct Queue {
  bool launches;  // or only finds out how much workspace that would need
  void* stream;
  void* workspace;
  size_t workspace_bytes = 0;
  // The checks lower these, to take small tensors where only huge ones go.
  int64_t most_positions = kMostPackedPositions;
  int64_t sum_threads = 1 << 18;  // a few times what the largest GPUs hold at once
};

// Returns null, or what went wrong.
const char* schedule(const pn_call* calls, int count, Queue& queue);

}  // namespace pn
