// The adapter's CUDA branch. It is linked with the CUDA kernels, so that the adapter proper, and
// with it the CPU path, never needs a CUDA toolkit. Most of Paddle's other headers would bring in
// cuBLAS and cuDNN.
#include <cuda_runtime.h>

#include "paddle/cuda_branch.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/core/allocator.h"

namespace {

// Tensor::stream() answers for the current device, whichever the tensor is on.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device), previous_(device) {
    status = cudaGetDevice(&previous_);
    if (status == cudaSuccess && previous_ != device_) status = cudaSetDevice(device_);
  }
  ~OnDevice() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

  cudaError_t status;

 private:
  int device_, previous_;
};

}  // namespace

const char* pn_run_on_paddle_stream(const pn_call* call, const paddle::Tensor* result) {
  const OnDevice scope(result->place().GetDeviceId());
  if (scope.status != cudaSuccess) return cudaGetErrorString(scope.status);
  // Paddle's allocator hands freed memory only to later work on the same stream.
  phi::Allocator::AllocationPtr workspace;
  if (const size_t bytes = pn_cuda_workspace_bytes(call)) {
    workspace = paddle::GetAllocator(result->place())->Allocate(bytes);
  }
  return pn_cuda_run(call, workspace ? workspace->ptr() : nullptr, result->stream());
}
