// Stands in for cuda/launch.cu.
#include "checks/simulated_stream.h"

const char* pn::launch(const void* function, const void* arguments, size_t bytes, int64_t threads,
                       void* stream) {
  if (threads < 1) return "invalid configuration argument";
  const auto run = reinterpret_cast<Simulated>(const_cast<void*>(function));
  if (!stream) return run_threads(run, arguments, threads), nullptr;
  return static_cast<SimulatedStream*>(stream)->enqueue(run, arguments, bytes, threads), nullptr;
}
