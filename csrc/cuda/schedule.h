// Turns a call into launches of the bodies in threads.h. `launch(body, items)` queues a body that
// has work for up to `items` threads; it is CUDA's in launch.cu, and a loop in the checks.
#pragma once

#include <algorithm>

#include "cuda/threads.h"

namespace pn {
namespace {

// About as many threads as the largest GPUs hold at once.
constexpr int64_t kSumThreads = 1 << 18;
constexpr int64_t kMinTermsPerSlice = 8, kSlicesPerFold = 64;

inline int64_t count_slices(const Plan& plan) {
  const int64_t outputs = std::max<int64_t>(plan.output.count, 1);
  const int64_t most = plan.positions / outputs / kMinTermsPerSlice;
  return std::max<int64_t>(std::min(kSumThreads / outputs, most), 1);
}

inline size_t workspace_bytes(const pn_call& call) {
  size_t bytes = 0;
  visit_kernel(call, [&](auto kernel, auto) {
    Plan plan;
    if (make_plan(call, kernel.kInputs, plan) || !plan.sums()) return;
    const int64_t slices = count_slices(plan);
    if (slices > 1) bytes = slices * plan.output.count * sizeof(Sum);
  });
  return bytes;
}

template <class K, class F>
bool can_pack(const Tensors<K, F>& tensors) {
  const auto aligned = [](const void* data) { return uintptr_t(data) % kPackBytes == 0; };
  for (int i = 0; i < K::kInputs; ++i) {
    const int64_t count = tensors.plan.inputs[i].count;
    if (count != 1 && !(count == tensors.plan.positions && aligned(tensors.inputs[i])))
      return false;
  }
  return aligned(tensors.output);
}

template <class K, class F, class Launch>
void schedule_map(const Tensors<K, F>& tensors, Launch& launch) {
  const int64_t positions = tensors.plan.positions;
  int64_t done = 0;
  // Second gradients are too rare to be worth the time that their packed kernels take to compile.
  if constexpr (K::kInputs < PN_MAX_INPUTS) {
    const int64_t packs = positions / MapPacks<K, F>::kLanes;
    if (packs > 0 && can_pack(tensors)) {
      launch(MapPacks<K, F>{tensors}, packs);
      done = packs * MapPacks<K, F>::kLanes;
    }
  }
  if (done < positions) launch(MapElements<K, F>{tensors, done}, positions - done);
}

template <class K, class F, class Launch>
void schedule_sum(const Tensors<K, F>& tensors, Sum* sums, Launch& launch) {
  const int64_t outputs = tensors.plan.output.count;
  int64_t slices = count_slices(tensors.plan);
  launch(SumSlices<K, F>{tensors, sums, slices}, outputs * slices);
  while (slices > 1) {
    const int64_t remaining = divide_up(slices, kSlicesPerFold);
    launch(FoldSlices<F>{sums, tensors.output, outputs, slices, remaining}, outputs * remaining);
    slices = remaining;
  }
}

// Returns null, or what is wrong with the call.
template <class Launch>
const char* schedule(const pn_call& call, void* workspace, Launch& launch) {
  const char* error = "no kernel for this dtype";
  visit_kernel(call, [&](auto kernel, auto format) {
    using K = decltype(kernel);
    using T = Tensors<K, decltype(format)>;
    T tensors = {};
    error = make_plan(call, K::kInputs, tensors.plan);
    if (error || tensors.plan.output.count == 0) return;
    for (int i = 0; i < K::kInputs; ++i) {
      tensors.inputs[i] = static_cast<const typename T::Stored*>(call.inputs[i].data);
    }
    tensors.output = static_cast<typename T::Result*>(call.output.data);
    if (!tensors.plan.sums()) return schedule_map(tensors, launch);
    if (!workspace && count_slices(tensors.plan) > 1) {
      return void(error = "a summed gradient needs a workspace");
    }
    // Only gradients, which have a third input, are ever summed.
    if constexpr (K::kInputs > 2) schedule_sum(tensors, static_cast<Sum*>(workspace), launch);
  });
  return error;
}

}  // namespace
}  // namespace pn
