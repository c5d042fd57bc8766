// Turns a call of a function of rows into launches: one in float, and one in double for the rows
// that the first has left. It is host code alone.
#include "rows/cuda/launch.h"

namespace pn {
namespace {

// A short row has a thread to itself, a middling one a warp, and a long one a block. Rows with the
// class axis inside have a thread each if that keeps the GPU busy, as neighbours then read
// together.
constexpr int64_t kShortRow = 64, kMiddlingRow = 4096, kManyRows = 1 << 14;
// So many blocks end at nearly the same time.
constexpr int64_t kEnoughBlocks = 1 << 14;

int team_bits(const RowJob& job) {
  const bool side_by_side = job.neighbours >= kWarp && job.rows >= kManyRows && job.classes <= 1024;
  if (job.classes <= kShortRow || side_by_side) return 0;
  static_assert(kWarp == 1 << 5 && kThreadsPerBlock == 1 << 8);
  return job.classes <= kMiddlingRow ? 5 : 8;
}

const char* plan(const pn_rows_call& call, RowArguments& a) {
  a = {};
  if (const char* error = make_job(call, a.job)) return error;
  if (a.job.split.all_classes > kMostClassesInFloat) a.job.tries_float = false;
  a.team_bits = team_bits(a.job), a.stretches = 1;
  return nullptr;
}

const char* launch_in_float(RowArguments a, void* stream) {
  const RowJob& job = a.job;
  const bool loads = job.order == 1 && job.summaries;
  if (loads && job.op != PN_OP_log_softmax && job.classes > kStretchUnit) {
    const int64_t units = divide_up(job.classes, kStretchUnit);
    const int64_t each = divide_up(units, std::min(divide_up(kEnoughBlocks, job.rows), units));
    a.stretches = uint32_t(divide_up(units, each)),
    a.stretch_length = uint32_t(each * kStretchUnit);
  }
  const int dtype = job.inputs[kP].dtype;
  const auto find = dtype == PN_FLOAT16    ? float16_rows
                    : dtype == PN_BFLOAT16 ? bfloat16_rows
                                           : float32_rows;
  return launch(find(job.op, job.order, loads).function, &a, job.rows * a.stretches << a.team_bits,
                stream);
}

}  // namespace
}  // namespace pn

const char* pn_cuda_prepare_rows(const pn_rows_call* call, size_t* workspace_bytes) {
  pn::RowArguments a;
  const char* const error = pn::plan(*call, a);
  *workspace_bytes = a.job.tries_float ? a.job.rows : 0;
  return error;
}

const char* pn_cuda_run_rows(const pn_rows_call* call, void* workspace, void* stream) {
  using namespace pn;
  RowArguments a;
  if (const char* error = plan(*call, a)) return error;
  if (a.job.rows == 0) return nullptr;
  if (a.job.tries_float) {
    if (!(a.needs_double = static_cast<uint8_t*>(workspace))) return "rows need a workspace";
    if (const char* error = launch_in_float(a, stream)) return error;
  }
  return launch(rows_in_double(a.job.op).function, &a, a.job.rows << a.team_bits, stream);
}
