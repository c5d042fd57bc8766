// Compiled once per instruction set, with PN_RUN_ROWS naming the one exported function.
#include <bitset>
#include <memory>
#include <new>

#include "rows/cpu/team.h"
#include "rows/math/run.h"

namespace pn {
namespace {

template <class Function, class V>
__attribute__((noinline)) auto run_group(Lanes<V>& team, int64_t first, int rows) {
  team.move_to(first, rows);
  return run_rows<Function>(team, team.job.order,
                            Lanes<V>::kIsWide ? Summaries::kFound : Summaries::kEither);
}

// A bit for each row of a group.
using Rows = std::bitset<kWideVectorBytes / sizeof(float)>;

inline Rows dropped_among(const RowJob& job, int64_t first, int rows) {
  Rows dropped;
  if (!job.row_mask.data && !job.skips_ignored_rows) return dropped;
  for (int i = 0; i < rows; ++i) dropped[i] = Row<float>{job, first + i}.is_dropped();
  return dropped;
}

__attribute__((noinline)) void clear(const RowJob& job, int64_t first, Rows dropped) {
  for (size_t i = 0; i < dropped.size(); ++i) {
    if (dropped[i]) Row<double>{job, first + int64_t(i)}.clear();
  }
}

// Their buffers are too large for a thread's stack, which may be small.
template <class Floats>
struct Teams {
  Lanes<Floats> in_float;
  Lanes<RowVector<double>> in_double;
};

template <class Function, class Floats>
__attribute__((noinline)) bool run_groups(const RowJob& job, bool across, int64_t begin,
                                          int64_t end) {
  const int together = across ? Floats::kLanes : 1,
            doubles = across ? RowVector<double>::kLanes : 1;
  const std::unique_ptr<Teams<Floats>> teams(new (std::nothrow)
                                                 Teams<Floats>{{job, across}, {job, across}});
  if (!teams || !teams->in_float.reserve() || !teams->in_double.reserve()) return false;
  for (int64_t first = begin; first < end; first += together) {
    const int rows = int(std::min<int64_t>(together, end - first));
    const Rows dropped = dropped_among(job, first, rows);
    if (dropped.none() || dropped.count() < size_t(rows)) {
      typename Floats::Mask is_done = 0;
      if (job.tries_float) is_done = run_group<Function>(teams->in_float, first, rows);
      // A row's bits do not depend on its neighbours, so those that are done are left alone.
      const auto needs_double = [&](int lane) {
        return lane < rows && !is_done[lane] && !dropped[lane];
      };
      for (int lane = everywhere(is_done) ? rows : 0, count = 0; lane < rows;
           lane += std::max(count, 1)) {
        for (count = 0; count < doubles && needs_double(lane + count);) ++count;
        if (count > 0) run_group<Function>(teams->in_double, first + lane, count);
      }
    }
    // A dropped row has been computed if it shares a vector with others.
    if (dropped.any()) clear(job, first, dropped);
  }
  return true;
}

}  // namespace

bool PN_RUN_ROWS(const RowJob& job, bool across, int64_t begin, int64_t end) {
  return visit_function(job.op, [&](auto function) {
    using Function = decltype(function);
    // Wide vectors take long to compile, so some functions and the narrowest registers go without.
    if constexpr (Function::kUsesWideVectors && kRegisterBytes > 16) {
      using Floats = Vector<float, kWideVectorBytes / kRegisterBytes>;
      if (job.classes <= kFewClasses && end - begin >= Floats::kLanes && !job.summaries &&
          !job.split.ranks) {
        return run_groups<Function, Floats>(job, across, begin, end);
      }
    }
    return run_groups<Function, RowVector<float>>(job, across, begin, end);
  });
}

}  // namespace pn
