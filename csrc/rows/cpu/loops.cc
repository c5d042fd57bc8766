// Compiled once per instruction set, with PN_RUN_ROWS naming the one exported function.
#include "rows/cpu/team.h"
#include "rows/math/run.h"

namespace pn {
namespace {

template <class Function, class Element>
__attribute__((noinline)) auto run_group(const Group& group) {
  Lanes<Element> team(group);
  return run_rows<Function>(team, group.job.order, Summaries::kEither);
}

template <class Function>
void run_groups(const RowJob& job, bool across, int64_t begin, int64_t end) {
  const int together = across ? RowVector<float>::kLanes : 1, doubles = divide_up(together, 2);
  for (int64_t first = begin; first < end; first += together) {
    const int rows = int(std::min<int64_t>(together, end - first));
    RowVector<float>::Mask is_done = 0;
    if (job.tries_float) is_done = run_group<Function, float>({job, across, first, rows});
    if (everywhere(is_done)) continue;

    // A row's bits do not depend on its neighbours, so those that are done are left alone.
    for (int lane = 0, count = 0; lane < rows; lane += std::max(count, 1)) {
      for (count = 0; count < doubles && lane + count < rows && !is_done[lane + count];) ++count;
      if (count > 0) run_group<Function, double>({job, across, first + lane, count});
    }
  }
}

}  // namespace

void PN_RUN_ROWS(const RowJob& job, bool across, int64_t begin, int64_t end) {
  visit_function(job.op,
                 [&](auto function) { run_groups<decltype(function)>(job, across, begin, end); });
}

}  // namespace pn
