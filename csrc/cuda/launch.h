// A kernel of either family, as its scheduler sees it.
#pragma once

#include "common/layout.h"

namespace pn {

constexpr int kThreadsPerBlock = 256;

// A `__global__` function of one argument. Without nvcc, it is a Simulated one.
template <class Arguments>
struct Kernel {
  const void* function;
};
using Simulated = void (*)(const void* arguments, int64_t thread);

// Queues whole blocks, with at least this many threads. Returns null, or what went wrong.
const char* launch(const void* function, const void* arguments, size_t bytes, int64_t threads,
                   void* stream);

template <class Arguments>
const char* launch(Kernel<Arguments> kernel, const Arguments& arguments, int64_t threads,
                   void* stream) {
  return launch(kernel.function, &arguments, sizeof arguments, threads, stream);
}

}  // namespace pn
