// The thread bodies of the functions of rows.
#pragma once

#include "cuda/kernel.h"
#include "rows/cuda/team.h"
#include "rows/math/run.h"

namespace pn {
namespace {

// The simulation leaves a team's work to its first thread.
PN_FUNCTION bool takes_part([[maybe_unused]] const RowArguments& a,
                            [[maybe_unused]] int64_t thread) {
#ifdef __CUDA_ARCH__
  return true;
#else
  return thread % (1 << a.team_bits) == 0;
#endif
}

template <class Function, class F, int kOrder, bool kLoads>
struct RowsInFloat {
  using Arguments = RowArguments;
  using Index = int64_t;
  static constexpr int kResidentBlocks = kLoads && !Function::kIsHeavy ? 3 : 2;

  static PN_FUNCTION void run(const Arguments& a, Index thread) {
    int64_t row = thread >> a.team_bits;
    uint32_t stretch = 0;
    if (a.stretches > 1) stretch = uint32_t(row) % a.stretches, row = uint32_t(row) / a.stretches;
    if (row >= a.job.rows || !takes_part(a, thread)) return;
    Threads<Packs<F>> team(a, row, stretch);
    if (team.is_dropped()) return;  // The kernel in double clears it.
    const bool is_valid =
        run_rows<Function>(team, kOrder, kLoads ? Summaries::kLoaded : Summaries::kFound);
    if (team.leads() && stretch == 0) a.needs_double[row] = !is_valid;
  }
};

// One kernel serves every dtype.
template <class Function, int kOrder>
struct ShortRows {
  using Arguments = RowArguments;
  using Index = int64_t;
  static constexpr int kResidentBlocks = 2;

  static PN_FUNCTION void run(const Arguments& a, Index row) {
    if (row >= a.job.rows) return;
    Threads<Elements<float>> team(a, row, 0);
    if (!team.is_dropped())
      a.needs_double[row] = !run_rows<Function>(team, kOrder, Summaries::kFound);
  }
};

template <class Function>
struct RowsInDouble {
  using Arguments = RowArguments;
  using Index = int64_t;
  static constexpr int kResidentBlocks = 1;

  static PN_FUNCTION void run(const Arguments& a, Index thread) {
    const int64_t row = thread >> a.team_bits;
    if (row >= a.job.rows || !takes_part(a, thread)) return;
    const Row<double> whole = {a.job, row};
    if (whole.is_dropped()) {
      const int size = 1 << a.team_bits;
      return each_member(size, [&](int member) { whole.clear(member, size); });
    }
    if (a.needs_double && !a.needs_double[row]) return;
    Threads<Elements<double>> team(a, row, 0);
    run_rows<Function>(team, a.job.order, Summaries::kEither);
  }
};

template <class F>
Kernel<RowArguments> rows_in_float(int op, int order, bool loads) {
  return visit_function(op, [=](auto function) {
    using Function = decltype(function);
    if (order == 0) return kernel_of<RowsInFloat<Function, F, 0, false>>();
    return loads ? kernel_of<RowsInFloat<Function, F, 1, true>>()
                 : kernel_of<RowsInFloat<Function, F, 1, false>>();
  });
}

}  // namespace
}  // namespace pn
