// All that the adapter does differently on a GPU. It needs no CUDA header, so one build of it
// serves Paddle's CPU and GPU packages: what only the latter has, Python finds by name.
#pragma once

#include <atomic>

#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/core/tensor_utils.h"
#include "paddle/tensors.h"

namespace pn {

// _runtime/cuda_library.py fills this in, in the same order.
struct Gpu {
  void* (*stream_of)(const phi::DeviceContext* context);
  int (*current_device)();
  void (*set_device)(int device);
  decltype(&pn_cuda_prepare) prepare;
  decltype(&pn_cuda_run) run;
  decltype(&pn_cuda_prepare_rows) prepare_rows;
  decltype(&pn_cuda_run_rows) run_rows;
  decltype(&pn_cuda_run_tile) run_tile;
};

inline std::atomic<const Gpu*> connected_gpu{nullptr};

inline const Gpu& gpu() {
  if (const Gpu* const found = connected_gpu.load()) return *found;
  PN_THROW(PreconditionNotMet,
           "The CUDA kernels of paddle_numerics are not loaded. Load the model under "
           "paddle_numerics.backend('native'); `python -m paddle_numerics info` says what is "
           "missing.");
}

// Tensor::stream() and paddle::GetAllocator() would answer for the predictor that was made last,
// and the latter knows nothing of a CUDA graph's pool.
inline const phi::DeviceContext& context_of(const phi::Place& place) {
  return *phi::DeviceContextPool::Instance().Get(place);
}

// The tests define this as CUSTOM, so that a plug-in device can play the GPU.
#ifndef PN_GPU_PLACE
#define PN_GPU_PLACE GPU
#endif

inline bool is_gpu(const phi::Place& place) {
  return place.GetType() == phi::AllocationType::PN_GPU_PLACE;
}
inline bool is_pinned(const phi::Place& place) {
  return place.GetType() == phi::AllocationType::GPUPINNED;
}

// As for a stock operator: the first device among the tensors, where pinned memory stands for the
// current GPU; or else the CPU. A graph expects the results there.
template <class Tensors>
phi::Place place_to_run(const Tensors& tensors) {
  bool any_is_pinned = false;
  for (const Tensor& tensor : tensors) {
    const phi::Place place = place_of(tensor);
    any_is_pinned |= is_pinned(place);
    if (!is_cpu(place) && !is_pinned(place)) return place;
  }
  return any_is_pinned ? phi::Place(phi::GPUPlace(gpu().current_device())) : phi::CPUPlace();
}

// A graph copies a stock operator's inputs from the host, but not a custom one's.
inline Tensor moved_to(const phi::Place& place, const Tensor& tensor) {
  const phi::Place from = place_of(tensor);
  if (tensor.numel() == 0 || !is_gpu(place) || !(is_cpu(from) || is_pinned(from))) return tensor;
  const phi::DeviceContext& context = context_of(place);
  const auto copy = std::make_shared<phi::DenseTensor>();
  phi::Copy(context, dense(tensor), place, false, copy.get());
  // Pinned memory is read later, when the graph may have reused it.
  if (is_pinned(from)) context.Wait();
  return Tensor(copy);
}

// A launch, and Paddle's `full`, go to the current device, whichever the tensors are on.
class OnDevice {
 public:
  explicit OnDevice(const phi::Place& place) {
    if (!is_gpu(place)) return;
    const int current = gpu().current_device();
    if (current == place.GetDeviceId()) return;
    gpu().set_device(place.GetDeviceId());
    previous_ = current;
  }
  ~OnDevice() {
    try {
      if (previous_ >= 0) gpu().set_device(previous_);
    } catch (...) {  // The GPU has failed for good, which Paddle's next call reports.
    }
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int previous_ = -1;
};

}  // namespace pn
