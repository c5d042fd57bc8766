// Runs a function of rows on the CPU: checks the shapes, and hands whole rows to the threads.
#include <atomic>

#include "cpu/tasks.h"
#include "rows/loops.h"

namespace pn {
namespace {

// Shorter rows would leave most of a vector empty. Rows with this many neighbours between their
// classes are quicker to read side by side.
constexpr int64_t kShortRow = 48, kManyNeighbours = 8;

#define PN_OPERANDS(name, Op, operands) operands,
constexpr int kOperandCounts[] = {PN_ROW_OPERATORS(PN_OPERANDS)};
#undef PN_OPERANDS

// `axis` counts from the innermost, and `extents` has 1 there.
bool lay_out_rows(const pn_tensor& tensor, int dtype, int axis, int64_t classes,
                  const int64_t* extents, int rank, RowLayout& layout) {
  if (tensor.rank > rank || tensor.rank <= axis || extent_of(tensor, axis) != classes) return false;
  int64_t shape[PN_MAX_RANK];
  std::copy_n(tensor.shape, tensor.rank, shape);
  shape[tensor.rank - 1 - axis] = 1;
  layout = {static_cast<char*>(tensor.data), dtype, {}, classes, 1};
  for (int inner = 0; inner < axis; ++inner) layout.stride *= extent_of(tensor, inner);
  return lay_out({nullptr, shape, tensor.rank}, extents, rank, layout.rows);
}

const char* make_job(const pn_rows_call& call, RowJob& job, int64_t& rows) {
  const pn_tensor &p = call.inputs[0], &q = call.inputs[1];
  const int axis = -1 - call.axis, rank = std::max(p.rank, q.rank);
  if (call.dtype > PN_FLOAT64) return "no kernel for this dtype";
  if (rank > PN_MAX_RANK) return "too many dimensions";
  if (axis < 0 || axis >= std::min(p.rank, q.rank)) return "an operand lacks the class axis";
  const int64_t classes = extent_of(p, axis);
  if (classes != extent_of(q, axis)) return "the operands differ in their number of classes";
  if (classes == 0) return "the class axis is empty";

  int64_t extents[PN_MAX_RANK], neighbours = 1;
  rows = 1;
  for (int i = 0; i < rank; ++i) {
    extents[i] = i == axis ? 1 : extent_of(p, i) == 1 ? extent_of(q, i) : extent_of(p, i);
    rows *= extents[i];
    if (i < axis) neighbours *= extents[i];
  }
  job = {call.op,
         call.order,
         call.weight,
         classes,
         classes <= kShortRow || neighbours >= kManyNeighbours,
         {},
         {}};

  const int64_t reduced = call.op == PN_OP_log_softmax ? classes : 1;
  const int inputs = call.order < 2 ? 2 + call.order : 3 + kOperandCounts[call.op];
  for (int i = 0; i < inputs; ++i) {
    if (!lay_out_rows(call.inputs[i], call.dtype, axis, i == 2 ? reduced : classes, extents, rank,
                      job.inputs[i])) {
      return "shapes do not broadcast";
    }
  }
  for (int i = 0; i < PN_MAX_CALLS; ++i) {
    if (!call.outputs[i].data) continue;
    const int64_t length = call.order == 0 || i == 2 ? reduced : classes;
    RowLayout& output = job.outputs[i];
    if (!lay_out_rows(call.outputs[i], call.output_dtypes[i], axis, length, extents, rank,
                      output) ||
        output.rows.count != rows) {
      return "wrong shape of output";
    }
  }
  return nullptr;
}

}  // namespace
}  // namespace pn

const char* pn_cpu_run_rows(const pn_rows_call* call, int isa, pn_parallel_for run) {
  using namespace pn;
  if (isa < 0 || isa > pn_cpu_best_isa()) return "this CPU lacks the instruction set";
  RowJob job;
  int64_t rows;
  if (const char* error = make_job(*call, job, rows)) return error;

  auto run_rows = run_rows_baseline;
#ifdef PN_DISPATCH
  if (isa == PN_AVX2) run_rows = run_rows_avx2;
  if (isa == PN_AVX512) run_rows = run_rows_avx512;
#endif
  const int64_t together = job.across ? kRowVectorBytes / sizeof(float) : 1;
  const int64_t size = divide_up(kTaskPositions, job.classes * together) * together;
  std::atomic<bool> failed{false};
  run_tasks(rows, size, run, [&](int64_t, int64_t begin, int64_t end) {
    if (!run_rows(job, begin, end)) failed = true;
  });
  return failed ? PN_OUT_OF_MEMORY : nullptr;
}
