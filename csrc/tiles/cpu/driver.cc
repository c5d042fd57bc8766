// Runs a step of a tile on the CPU. These are bound by memory, so one instruction set serves.
#include "cpu/tasks.h"
#include "tiles/checksum.h"
#include "tiles/classes.h"
#include "tiles/numbers.h"

namespace pn {
namespace {

template <class Number>
void run_numbers(const pn_tile_call& call, int64_t row) {
  constexpr int kCount = 256;
  for (int64_t first = 0; first < call.columns; first += kCount)
    Stretch<Number, kCount, 1>(call, row, first).run();
}

void run_row(const pn_tile_call& call, int64_t row) {
  if (call.step == PN_CHECKSUM) return write_checksum<false>(call, row);
  if (call.step == PN_HIGHEST) return keep_highest(call, row);
  if (call.step != PN_PICK)
    return needs_double(call) ? run_numbers<double>(call, row) : run_numbers<float>(call, row);
  for (int64_t i = 0; i < call.count; ++i) pick_label(call, row * call.count + i);
}

}  // namespace
}  // namespace pn

void pn_cpu_run_tile(const pn_tile_call* call, pn_parallel_for run) {
  using namespace pn;
  const int64_t together = divide_up(kTaskPositions, std::max<int64_t>(call->columns, 1));
  run_tasks(call->rows, together, run, [=](int64_t, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) run_row(*call, row);
  });
}
