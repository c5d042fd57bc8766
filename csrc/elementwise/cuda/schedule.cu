// Host code alone. What is launched depends on shapes and addresses, and never on the GPU.
#include <algorithm>
#include <numeric>

#include "elementwise/cuda/schedule.h"

namespace pn {
namespace {

constexpr int64_t kMinTermsPerSlice = 8, kSlicesPerFold = 32;
// So many threads with neighbouring packs use whole sectors of memory.
constexpr int64_t kNeighbours = 4;
constexpr int kAlignment = 16;

bool find_kernels(const pn_call& call, Kernels& kernels) {
  if (call.dtype == PN_FLOAT16) return find_float16_kernels(call, kernels);
  if (call.dtype == PN_BFLOAT16) return find_bfloat16_kernels(call, kernels);
  if (call.dtype == PN_FLOAT32) return find_float32_kernels(call, kernels);
  if (call.dtype == PN_FLOAT64) return find_float64_kernels(call, kernels);
  return find_other_kernels(call, kernels);
}

struct Job {
  pn_call call;
  Kernels kernels;
  Plan plan;

  bool can_pack() const {
    return (plan.sums() ? kernels.sum.function : kernels.map.function) && plan.positions > 0;
  }
  int output_index() const { return call.part == PN_GRAD_Y; }
};

template <class Arguments>
const char* enqueue(Queue& queue, Kernel<Arguments> kernel, const Arguments& arguments,
                    int64_t threads) {
  return queue.launches ? launch(kernel, arguments, threads, queue.stream) : nullptr;
}

MapArguments map_arguments(const Job* jobs, int count) {
  const Plan& plan = jobs->plan;
  const Kernels& kernels = jobs->kernels;
  MapArguments a = {};
  a.end = uint32_t(plan.positions);
  const uint32_t whole = a.plain_end = a.end - a.end % kernels.lanes;
  Operand* const operands[] = {&a.x, &a.y, &a.g};
  for (int i = 0; i < kernels.input_count; ++i) {
    const Layout& layout = plan.inputs[i];
    const void* const data = jobs->call.inputs[i].data;
    const bool is_plain = layout.count == plan.positions && uintptr_t(data) % kAlignment == 0;
    *operands[i] = {data, Offsets::of(layout.extents, layout.strides, layout.rank),
                    is_plain ? whole : 0};
    if (!is_plain) a.plain_end = 0;
  }
  for (const Job* job = jobs; job < jobs + count; ++job) {
    if (!job->plan.sums()) a.outputs[job->output_index()] = job->call.output.data;
  }
  return a;
}

// Queues `kernel`, which leaves `slices` partial sums of each output, and then their folds.
template <class Arguments>
const char* enqueue_sliced(Queue& queue, const Job& job, Kernel<Arguments> kernel,
                           Arguments& arguments, int64_t slices, int64_t threads) {
  Slices& s = arguments.slices;
  s = {static_cast<Sum*>(queue.workspace), job.call.output.data, job.plan.output.count, slices};
  if (slices > 1) {
    queue.workspace_bytes =
        std::max<size_t>(queue.workspace_bytes, slices * s.outputs * sizeof(Sum));
    if (queue.launches && !queue.workspace) return "a summed gradient needs a workspace";
  }
  const char* error = enqueue(queue, kernel, arguments, threads);
  while (s.slices > 1 && !error) {
    const int64_t remaining = divide_up(s.slices, kSlicesPerFold);
    error = enqueue(queue, job.kernels.fold, {s, remaining}, s.outputs * remaining);
    s.slices = remaining;
  }
  return error;
}

int64_t count_slices(int64_t wanted, int64_t terms) {
  return std::max<int64_t>(std::min(wanted, terms / kMinTermsPerSlice), 1);
}

// The positions at which spans start, by an index over the stored or the repeated axes from
// `first`.
Offsets span_starts(const Layout& output, int first, int64_t span, bool stored) {
  int64_t extents[PN_MAX_RANK], strides[PN_MAX_RANK];
  int rank = 0;
  for (int axis = first; axis < output.rank; span *= output.extents[axis++]) {
    if ((output.strides[axis] != 0) != stored) continue;
    extents[rank] = output.extents[axis];
    strides[rank++] = span;
  }
  return Offsets::of(extents, strides, rank);
}

const char* enqueue_sum(Queue& queue, const Job& job, const MapArguments& map) {
  const Layout& output = job.plan.output;
  const int64_t lanes = job.kernels.lanes;
  const bool across = output.strides[0] != 0;
  const int64_t columns = across ? output.extents[0] : 1, span = columns * output.extents[across];
  const int64_t lines = output.count / columns, ranges = job.plan.positions / (span * lines);

  // A step is what one slice takes of a span at a time: a row of columns, or else a pack.
  const int64_t step = across ? columns : lanes, steps = divide_up(span, step);
  const int64_t wanted =
      count_slices(queue.sum_threads * (across ? lanes : 1) / output.count, steps * ranges);
  int64_t abreast = std::min(wanted, steps);
  if (across) {
    const int64_t aligning = lanes / std::gcd(columns, lanes);
    if (abreast > aligning) abreast -= abreast % aligning;
  } else {
    abreast = std::max(abreast, std::min(kNeighbours, steps / kNeighbours));
  }
  const int64_t width = abreast * step, teams = std::clamp<int64_t>(wanted / abreast, 1, ranges);

  SumArguments a = {};
  a.map = map, a.summed = job.output_index();
  a.columns = uint32_t(columns), a.span = uint32_t(span), a.width = uint32_t(width);
  a.lines = uint32_t(lines), a.ranges = uint32_t(ranges), a.teams = uint32_t(teams);
  a.by_columns = Divider::by(columns);
  a.line_start = span_starts(output, 1 + across, span, true);
  a.range_start = span_starts(output, 1 + across, span, false);
  return enqueue_sliced(queue, job, job.kernels.sum, a, abreast * teams,
                        divide_up(width, lanes) * lines * teams);
}

const char* enqueue_elements(Queue& queue, const Job& job) {
  ElementArguments a = {job.call.op, job.call.part, job.kernels.input_count, {}, job.plan, {}};
  for (int i = 0; i < a.input_count; ++i) a.inputs[i] = job.call.inputs[i].data;
  const int64_t outputs = job.plan.output.count;
  const int64_t slices = count_slices(queue.sum_threads / outputs, job.plan.positions / outputs);
  return enqueue_sliced(queue, job, job.kernels.elements, a, slices, outputs * slices);
}

// Counted from the innermost, as in plan.h.
int outermost_axis(const Job& job, int64_t& extent) {
  for (int axis = PN_MAX_RANK - 1;; --axis) {
    for (int i = 0; i < job.kernels.input_count; ++i) {
      if ((extent = extent_of(job.call.inputs[i], axis)) > 1) return axis;
    }
  }
}

// The calls for a stretch of their outermost axis. Such a part of a dense tensor is dense too.
const char* schedule_part(Queue& queue, const Job* jobs, int count, int axis, int64_t begin,
                          int64_t end) {
  pn_call calls[PN_MAX_CALLS];
  int64_t shapes[PN_MAX_CALLS * (PN_MAX_INPUTS + 1)][PN_MAX_RANK];
  auto* shape = shapes;
  const auto cut = [&](pn_tensor& tensor, int64_t bytes) {
    if (extent_of(tensor, axis) == 1) return;
    for (int inner = 0; inner < axis; ++inner) bytes *= extent_of(tensor, inner);
    std::copy_n(tensor.shape, tensor.rank, *shape);
    (*shape)[tensor.rank - 1 - axis] = end - begin;
    tensor = {static_cast<char*>(tensor.data) + begin * bytes, *shape++, tensor.rank};
  };
  for (int j = 0; j < count; ++j) {
    const Kernels& kernels = jobs[j].kernels;
    calls[j] = jobs[j].call;
    for (int i = 0; i < kernels.input_count; ++i) cut(calls[j].inputs[i], kernels.input_size);
    cut(calls[j].output, kernels.output_size);
  }
  return schedule(calls, count, queue);
}

// One job, or both gradients from one reading, of which at most one is summed.
const char* enqueue_packed(Queue& queue, const Job* jobs, int count) {
  const Job* const end = jobs + count;
  if (jobs->plan.positions <= queue.most_positions) {
    const MapArguments map = map_arguments(jobs, count);
    const Job* const summed = std::find_if(jobs, end, [](const Job& j) { return j.plan.sums(); });
    if (summed != end) return enqueue_sum(queue, *summed, map);
    return enqueue(queue, jobs->kernels.map, map, divide_up(map.end, jobs->kernels.lanes));
  }
  int64_t extent;
  const int axis = outermost_axis(*jobs, extent);
  if (std::all_of(jobs, end, [&](const Job& j) { return extent_of(j.call.output, axis) > 1; })) {
    const int64_t half = extent / 2 - (extent > 2 * kAlignment ? extent / 2 % kAlignment : 0);
    const char* const error = schedule_part(queue, jobs, count, axis, 0, half);
    return error ? error : schedule_part(queue, jobs, count, axis, half, extent);
  }
  if (count == 1) return enqueue_elements(queue, *jobs);
  const char* const error = enqueue_packed(queue, jobs, 1);
  return error ? error : enqueue_packed(queue, jobs + 1, 1);
}

bool share_a_reading(const Job& a, const Job& b) {
  return a.call.op == b.call.op && a.call.part == PN_GRAD_X && b.call.part == PN_GRAD_Y &&
         a.can_pack() && b.can_pack() && !(a.plan.sums() && b.plan.sums());
}

}  // namespace

const char* schedule(const pn_call* calls, int count, Queue& queue) {
  if (count > PN_MAX_CALLS) return "too many calls";
  Job jobs[PN_MAX_CALLS];
  for (int i = 0; i < count; ++i) {
    Job& job = jobs[i];
    job.call = calls[i];
    if (!find_kernels(job.call, job.kernels)) return "no kernel for this dtype";
    if (const char* error = make_plan(job.call, job.kernels.input_count, job.plan)) return error;
    if (job.plan.positions != jobs->plan.positions) return "the calls differ in their inputs";
  }
  if (count == 2 && share_a_reading(jobs[0], jobs[1])) return enqueue_packed(queue, jobs, 2);
  for (const Job* job = jobs; job < jobs + count; ++job) {
    if (job->plan.output.count == 0) continue;
    const char* const error =
        job->can_pack() ? enqueue_packed(queue, job, 1) : enqueue_elements(queue, *job);
    if (error) return error;
  }
  return nullptr;
}

}  // namespace pn

const char* pn_cuda_prepare(const pn_call* calls, int count, size_t* workspace_bytes) {
  pn::Queue queue = {false, nullptr, nullptr};
  const char* const error = pn::schedule(calls, count, queue);
  *workspace_bytes = queue.workspace_bytes;
  return error;
}

const char* pn_cuda_run(const pn_call* calls, int count, void* workspace, void* stream) {
  pn::Queue queue = {true, stream, workspace};
  return pn::schedule(calls, count, queue);
}
