// Runs a function of rows on the CPU: hands whole rows to the threads.
#include <atomic>

#include "cpu/tasks.h"
#include "rows/cpu/loops.h"

namespace {

// Shorter rows would spend their time on joining lanes. Rows with this many neighbours between
// their classes are quicker to read side by side.
constexpr int64_t kShortRow = 256, kManyNeighbours = 8;

}  // namespace

const char* pn_cpu_run_rows(const pn_rows_call* call, int isa, pn_parallel_for run) {
  using namespace pn;
  if (isa < 0 || isa > pn_cpu_best_isa()) return "this CPU lacks the instruction set";
  const DefaultFloatMode mode;
  RowJob job;
  if (const char* error = make_job(*call, job)) return error;
  if (job.rows == 0) return nullptr;

  auto run_rows = run_rows_baseline;
#ifdef PN_DISPATCH
  if (isa == PN_AVX2) run_rows = run_rows_avx2;
  if (isa == PN_AVX512) run_rows = run_rows_avx512;
#endif
  const bool across = job.classes <= kShortRow || job.neighbours >= kManyNeighbours;
  const int64_t together = across ? kWideVectorBytes / sizeof(float) : 1;
  const int64_t size = divide_up(kTaskPositions, job.classes * together) * together;
  std::atomic<const char*> error = nullptr;
  run_tasks(job.rows, size, run, [&](int64_t, int64_t begin, int64_t end) {
    if (!run_rows(job, across, begin, end)) error = PN_OUT_OF_MEMORY;
  });
  return error;
}
