// The CUDA library's entry points: the only kernel code that cannot run without a GPU.
#include <cuda_runtime.h>

#include "cuda/schedule.h"

namespace pn {
namespace {

constexpr int kThreadsPerBlock = 256;
constexpr int64_t kMaxBlocks = 1 << 20;

// It saves each thread a copy of the arguments, but needs sm_70.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define PN_GRID_CONSTANT __grid_constant__
#else
#define PN_GRID_CONSTANT
#endif

template <class Body>
__global__ void __launch_bounds__(kThreadsPerBlock) run_grid(const PN_GRID_CONSTANT Body body) {
  body(Thread{int64_t(blockIdx.x) * kThreadsPerBlock + threadIdx.x,
              int64_t(gridDim.x) * kThreadsPerBlock});
}

struct Launch {
  cudaStream_t stream;
  cudaError_t status;

  template <class Body>
  void operator()(Body body, int64_t items) {
    if (status != cudaSuccess) return;
    const dim3 blocks(unsigned(std::min(divide_up(items, kThreadsPerBlock), kMaxBlocks)));
    void* arguments[] = {&body};
    status = cudaLaunchKernel(run_grid<Body>, blocks, dim3(kThreadsPerBlock), arguments, 0, stream);
  }
};

}  // namespace
}  // namespace pn

size_t pn_cuda_workspace_bytes(const pn_call* call) { return pn::workspace_bytes(*call); }

const char* pn_cuda_run(const pn_call* call, void* workspace, void* stream) {
  pn::Launch launch = {static_cast<cudaStream_t>(stream), cudaSuccess};
  if (const char* error = pn::schedule(*call, workspace, launch)) return error;
  return launch.status == cudaSuccess ? nullptr : cudaGetErrorString(launch.status);
}
