// Runs a call on the CPU: cuts it into tasks and blocks, and hands the blocks to the loops.
// The cuts depend on the shapes alone, so no result depends on the number of threads.
#include <algorithm>
#include <memory>
#include <new>

#include "cpu/tasks.h"
#include "elementwise/cpu/loops.h"
#include "elementwise/cpu/reader.h"
#include "elementwise/plan.h"

namespace pn {
namespace {

// Each task of a summed gradient has accumulators of its own, so there are few.
constexpr int64_t kMaxSumTasks = 64, kMinTermsPerSum = 32;
// More outputs than the first number are summed a tile at a time, of at most the second.
constexpr int64_t kMaxUntiledOutputs = 16 * kBlock, kTile = 2 * kBlock;
// Unusual operands come in crowds. After two blocks of them, this many skip the shortcut.
constexpr int kCarefulBlocks = 31;

struct Job {
  const pn_call* call;
  Plan plan;
  Loops loops;
};

// The accumulators for the outputs from `first` on.
struct Sums {
  Sum* data;
  int64_t first;
};

bool is_same_tensor(const pn_tensor& a, const pn_tensor& b) {
  return a.data == b.data && a.rank == b.rank && std::equal(a.shape, a.shape + a.rank, b.shape);
}

void add_block(const Job& job, const void* terms, int64_t first, int count, Sums sums) {
  const auto add = job.plan.output.strides[0] == 1 ? job.loops.add_each : job.loops.add_all;
  for_each_run(job.plan.output, first, count, [=](int done, int64_t offset, int length) {
    add(terms, done, length, sums.data + (offset - sums.first));
  });
}

// Blocks serve the buffers, and limit what one unusual operand costs a shortcut.
int64_t block_size(const Job& job) {
  const auto is_broadcast = [&](const Layout& input) { return input.count != job.plan.positions; };
  const bool buffered =
      job.plan.sums() ||
      std::any_of(job.plan.inputs, job.plan.inputs + job.loops.input_count, is_broadcast);
  return buffered || job.loops.steps.shortcut ? kBlock : kTaskPositions;
}

void run_range(const Job& job, int64_t begin, int64_t end, Sums sums = {}) {
  const Loops& loops = job.loops;
  Reader readers[PN_MAX_INPUTS];
  for (int i = 0; i < loops.input_count; ++i) {
    readers[i].open(job.call->inputs[i].data, job.plan.inputs[i], loops);
  }
  const bool y_is_x = is_same_tensor(job.call->inputs[0], job.call->inputs[1]);
  alignas(64) char terms[kBlock * sizeof(double)];

  const int64_t block = block_size(job);
  int failures = 0, careful_blocks = 0;
  for (int64_t first = begin; first < end; first += block) {
    const int count = int(std::min(block, end - first));
    const void* inputs[PN_MAX_INPUTS];
    for (int i = 0; i < loops.input_count; ++i) {
      inputs[i] = i == 1 && y_is_x ? inputs[0] : readers[i].read(first, count);
    }
    const bool hopeful = careful_blocks == 0;
    bool served;
    if (sums.data) {
      served = loops.map_terms(loops, inputs, terms, count, hopeful);
      add_block(job, terms, first, count, sums);
    } else {
      char* const output = static_cast<char*>(job.call->output.data);
      served = loops.map(loops, inputs, output + first * loops.output_size, count, hopeful);
    }
    failures = served ? 0 : failures + 1;
    careful_blocks = hopeful ? (failures > 1 ? kCarefulBlocks : 0) : careful_blocks - 1;
  }
}

// The jobs take turns, each on a piece that is still in the cache for the next.
void run_mapped(const Job* jobs, int count, pn_parallel_for run) {
  const int64_t piece = count > 1 ? 4 * kBlock : kTaskPositions;
  run_tasks(jobs->plan.positions, kTaskPositions, run, [&](int64_t, int64_t begin, int64_t end) {
    for (; begin < end; begin += piece) {
      for (int i = 0; i < count; ++i) run_range(jobs[i], begin, std::min(begin + piece, end));
    }
  });
}

// Many outputs. A tile is a stretch of one stored axis, with all that is inside it, at one index of
// each stored axis outside it. Its outputs are neighbours, and it has a range of positions for each
// index of the repeated axes outside it.
void run_tiled(const Job& job, pn_parallel_for run) {
  const Layout& output = job.plan.output;
  int axis = 0;
  int64_t inner_positions = 1;
  while (output.strides[axis] * output.extents[axis] <= kTile)
    inner_positions *= output.extents[axis++];
  const int64_t extent = output.extents[axis], inner_outputs = output.strides[axis];
  const int64_t stretch = kTile / inner_outputs, stretches = divide_up(extent, stretch);
  const int64_t lines = output.count / (extent * inner_outputs);
  const int64_t ranges = job.plan.positions / (lines * extent * inner_positions);

  run_tasks(lines * stretches, 1, run, [&](int64_t tile, int64_t, int64_t) {
    const int64_t line = tile / stretches, start = tile % stretches * stretch;
    const int64_t length = std::min(stretch, extent - start), count = length * inner_outputs;
    Sum data[kTile];
    std::fill_n(data, count, Sum{0, 0});
    const Sums sums = {data, (line * extent + start) * inner_outputs};
    for (int64_t range = 0; range < ranges; ++range) {
      const int64_t begin = output.position(line, range, axis + 1) * extent + start;
      run_range(job, begin * inner_positions, (begin + length) * inner_positions, sums);
    }
    char* const to = static_cast<char*>(job.call->output.data);
    job.loops.store_totals(data, to + sums.first * job.loops.output_size, count);
  });
}

const char* run_summed(const Job& job, pn_parallel_for run) {
  const int64_t positions = job.plan.positions, outputs = job.plan.output.count;
  if (outputs > kMaxUntiledOutputs) {
    if (positions > 0) return run_tiled(job, run), nullptr;
    return memset(job.call->output.data, 0, outputs * job.loops.output_size), nullptr;
  }
  const int64_t tasks = std::clamp<int64_t>(
      positions / std::max(kTaskPositions, outputs * kMinTermsPerSum), 1, kMaxSumTasks);
  const std::unique_ptr<Sum[]> sums(new (std::nothrow) Sum[tasks * outputs]());
  if (!sums) return PN_OUT_OF_MEMORY;
  const int64_t size = std::max<int64_t>(divide_up(positions, tasks * kBlock), 1) * kBlock;
  run_tasks(positions, size, run, [&](int64_t task, int64_t begin, int64_t end) {
    run_range(job, begin, end, {sums.get() + task * outputs, 0});
  });

  const DefaultFloatMode mode;
  for (int64_t task = 1; task < tasks; ++task) {
    for (int64_t i = 0; i < outputs; ++i) sums[i] = plus(sums[i], sums[task * outputs + i]);
  }
  job.loops.store_totals(sums.get(), job.call->output.data, outputs);
  return nullptr;
}

bool find_loops([[maybe_unused]] int isa, const pn_call& call, Loops& loops) {
#ifdef PN_DISPATCH
  if (isa == PN_AVX512) return find_loops_avx512(call, loops);
  if (isa == PN_AVX2) return find_loops_avx2(call, loops);
#endif
  return find_loops_baseline(call, loops);
}

}  // namespace
}  // namespace pn

int pn_cpu_best_isa(void) {
#ifdef PN_DISPATCH
  // Every CPU with AVX2 and FMA has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return PN_BASELINE;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? PN_AVX512 : PN_AVX2;
#else
  return PN_BASELINE;
#endif
}

const char* pn_cpu_isa_name([[maybe_unused]] int isa) {
#ifdef __x86_64__
  return isa == PN_AVX512 ? "AVX-512" : isa == PN_AVX2 ? "AVX2" : "SSE2";
#else
  return "NEON";
#endif
}

const char* pn_cpu_run(const pn_call* calls, int count, int isa, pn_parallel_for run) {
  using namespace pn;
  if (isa < 0 || isa > pn_cpu_best_isa()) return "this CPU lacks the instruction set";
  if (count > PN_MAX_CALLS) return "too many calls";
  Job jobs[PN_MAX_CALLS];
  int mapped = 0;
  for (const pn_call* call = calls; call < calls + count; ++call) {
    Job& job = jobs[mapped];
    job.call = call;
    if (!find_loops(isa, *call, job.loops)) return "no kernel for this dtype";
    if (const char* error = make_plan(*call, job.loops.input_count, job.plan)) return error;
    if (job.plan.positions != jobs[0].plan.positions) return "the calls differ in their inputs";
    if (!job.plan.sums()) {
      ++mapped;
    } else if (const char* error = run_summed(job, run)) {
      return error;
    }
  }
  if (mapped > 0) run_mapped(jobs, mapped, run);
  return nullptr;
}
