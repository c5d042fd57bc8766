// The only call of CUDA. checks/simulated_launch.cc stands in for it where there is no GPU.
#include <cuda_runtime.h>

#include "cuda/launch.h"

const char* pn::launch(const void* function, const void* arguments, size_t, int64_t threads,
                       void* stream) {
  const dim3 blocks(unsigned(divide_up(threads, kThreadsPerBlock)));
  void* pointers[] = {const_cast<void*>(arguments)};
  const cudaError_t status = cudaLaunchKernel(function, blocks, dim3(kThreadsPerBlock), pointers, 0,
                                              static_cast<cudaStream_t>(stream));
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
