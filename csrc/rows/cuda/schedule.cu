// Turns a call of a function of rows into launches: some in float, and one in double for the rows
// that those have left. It is host code alone.
//
// A row gets a thread for each 64 classes, up to a warp, or a block from 8,192 classes on. Rows of
// up to 48 classes have a kernel of their own. A few long rows are spread over several blocks,
// which then join as ranks do.
#include "rows/cuda/launch.h"

namespace pn {
namespace {

// Merging a team's summaries costs as much as some tens of classes, so each thread gets this many.
constexpr int64_t kClassesPerThread = 64;
// A row of up to this many classes would leave a tile of packs half empty.
constexpr int64_t kShortRow = 48;
// Rows with the class axis inside have a thread each if there are so many, as neighbours then read
// together.
constexpr int64_t kManyRows = 1 << 14, kLongestRowSideBySide = 1024;
// So many blocks end at nearly the same time.
constexpr int64_t kEnoughBlocks = 1 << 14;
// A forward pass with fewer blocks than this leaves a GPU half idle, and its rows are spread. Every
// thread then merges all the stretches' summaries in turn, so they must be few.
constexpr int64_t kBlocksOfAGpu = 256, kMostSpreadStretches = 16;
constexpr int64_t kShortestSpreadStretch = 3 * kStretchUnit / 2;

bool sorts_labels(const RowJob& job) { return job.order == 1 && job.labels.length > 1; }

int team_bits(const RowJob& job) {
  static_assert(kWarp == 1 << 5 && kThreadsPerBlock == 1 << 8);
  if (job.neighbours >= kWarp && job.rows >= kManyRows && job.classes <= kLongestRowSideBySide)
    return 0;
  const int64_t threads = std::max(job.classes / kClassesPerThread, job.labels.length / 4);
  if (threads >= kThreadsPerBlock / 2) return 8;
  int bits = 0;
  while (bits < 5 && 2 << bits <= threads) ++bits;
  // Only a whole warp shares memory, as sorting the labels needs.
  return bits > 0 && sorts_labels(job) ? 5 : bits;
}

void cut_into_stretches(int64_t wanted, RowArguments& a) {
  const int64_t units = divide_up(a.job.classes, kStretchUnit);
  const int64_t each = divide_up(units, std::clamp<int64_t>(wanted, 1, units));
  a.stretches = uint32_t(divide_up(units, each)), a.stretch_length = uint32_t(each * kStretchUnit);
}

class Plan {
 public:
  const char* make(const pn_rows_call& call) {
    if (const char* error = make_job(call, whole_.job)) return error;
    RowJob& job = whole_.job;
    if (job.order == 1 && job.labels.length > kMostLabels) return "a row has too many labels";
    if (job.split.all_classes > kMostClassesInFloat) job.tries_float = false;
    whole_.team_bits = team_bits(job), whole_.stretches = 1;
    cut_ = whole_;
    if (job.rows == 0 || !job.tries_float) return nullptr;
    if (job.order == 0 && !job.split.ranks) {
      cut_into_stretches(std::min({kBlocksOfAGpu / job.rows, kMostSpreadStretches,
                                   job.classes / kShortestSpreadStretch}),
                         cut_);
    } else if (loads() && !keeps_classes(job.op) && !sorts()) {
      cut_into_stretches(divide_up(kEnoughBlocks, job.rows), cut_);
    }
    return nullptr;
  }

  // The workspace has the labels' order, the summaries of spread rows, and a byte for each row.
  size_t workspace_bytes() const {
    return (order_words() + spread_words()) * sizeof(double) +
           whole_.job.tries_float * whole_.job.rows;
  }

  const char* run(void* workspace, void* stream) {
    const RowJob& job = whole_.job;
    if (job.rows == 0) return nullptr;
    if (workspace_bytes() > 0 && !workspace) return "rows need a workspace";
    if (sorts()) whole_.label_order = cut_.label_order = static_cast<uint64_t*>(workspace);
    if (job.tries_float) {
      double* const summaries = static_cast<double*>(workspace) + order_words();
      whole_.needs_double = cut_.needs_double =
          reinterpret_cast<uint8_t*>(summaries + spread_words());
      const char* error = is_spread() ? run_spread(summaries, stream) : run_in_float(cut_, stream);
      if (error) return error;
    }
    return launch(rows_in_double(job.op), whole_, job.rows << whole_.team_bits, stream);
  }

 private:
  bool loads() const { return whole_.job.order == 1 && whole_.job.summaries; }
  bool sorts() const { return sorts_labels(whole_.job); }
  bool is_spread() const { return whole_.job.order == 0 && cut_.stretches > 1; }
  int rounds() const { return reductions_in_float(whole_.job.op); }
  int64_t table_words() const { return whole_.job.rows * PN_PART_LENGTH; }
  int64_t order_words() const { return sorts() ? whole_.job.rows * whole_.job.labels.length : 0; }
  int64_t spread_words() const {
    return is_spread() ? rounds() * (1 + cut_.stretches) * table_words() : 0;
  }

  const char* run_in_float(const RowArguments& a, void* stream) const {
    if (a.job.classes <= kShortRow && a.team_bits == 0 && !a.job.summaries && !a.job.split.ranks)
      return launch(short_rows(a.job.op, a.job.order), a, a.job.rows, stream);
    const int dtype = a.job.inputs[kP].dtype;
    const auto find = dtype == PN_FLOAT16    ? float16_rows
                      : dtype == PN_BFLOAT16 ? bfloat16_rows
                                             : float32_rows;
    return launch(find(a.job.op, a.job.order, loads()), a, a.job.rows * a.stretches << a.team_bits,
                  stream);
  }

  // The stretches play the ranks of rows/math/ranks.h, with a launch for each round.
  const char* run_spread(double* summaries, void* stream) const {
    RowArguments a = cut_;
    pn_split& split = a.job.split;
    split.ranks = int(a.stretches), split.merged = summaries;
    for (split.round = 0; split.round != rounds(); ++split.round) {
      split.own = summaries + (rounds() + split.round * a.stretches) * table_words();
      if (const char* error = run_in_float(a, stream)) return error;
      split.gathered = split.own;
    }
    split.own = nullptr;
    // Only log_softmax reads the row again. Otherwise a warp is enough, unless there are many
    // labels.
    if (!keeps_classes(a.job.op))
      a.stretches = 1, a.team_bits = a.job.labels.length > kThreadsPerBlock ? 8 : 5;
    return run_in_float(a, stream);
  }

  RowArguments whole_ = {}, cut_ = {};  // for the kernel in double, and for those in float
};

}  // namespace
}  // namespace pn

const char* pn_cuda_prepare_rows(const pn_rows_call* call, size_t* workspace_bytes) {
  pn::Plan plan;
  const char* const error = plan.make(*call);
  *workspace_bytes = error ? 0 : plan.workspace_bytes();
  return error;
}

const char* pn_cuda_run_rows(const pn_rows_call* call, void* workspace, void* stream) {
  pn::Plan plan;
  const char* const error = plan.make(*call);
  return error ? error : plan.run(workspace, stream);
}
