// The adapter's CUDA branch. It is linked with the CUDA kernels, so that the adapter proper, and
// with it the CPU path, never needs a CUDA toolkit.
#include "paddle/phi/core/cuda_stream.h"
#include "paddle/tensors.h"

const char* pn_run_on_paddle_stream(const pn_call* call, const phi::Place* place) {
  // Paddle's allocator hands freed memory only to later work on the same stream.
  phi::Allocator::AllocationPtr workspace;
  if (const size_t bytes = pn_cuda_workspace_bytes(call)) {
    workspace = paddle::GetAllocator(*place)->Allocate(bytes);
  }
  return pn_cuda_run(call, workspace ? workspace->ptr() : nullptr, place->GetDeviceId(),
                     paddle::GetCurrentCUDAStream(*place)->raw_stream());
}
