// Cuts work into tasks for the caller's threads.
#pragma once

#include <algorithm>

#include "common/layout.h"
#include "cpu/float_mode.h"

namespace pn {
namespace {

// Less work than this is not worth waking a thread for.
constexpr int64_t kTaskPositions = 1 << 16;

// Calls task(index, begin, end) for each stretch of `size` positions.
template <class Task>
void run_tasks(int64_t positions, int64_t size, pn_parallel_for run, Task task) {
  auto run_one = [&](int64_t index) {
    const DefaultFloatMode mode;
    task(index, index * size, std::min((index + 1) * size, positions));
  };
  const pn_task trampoline = [](void* state, int64_t index) {
    (*static_cast<decltype(run_one)*>(state))(index);
  };
  const int64_t count = divide_up(positions, size);
  if (run && count > 1) return run(trampoline, &run_one, count);
  for (int64_t index = 0; index < count; ++index) run_one(index);
}

}  // namespace
}  // namespace pn
