// Stands in for cuda/launch.cu.
#include "cuda/launch.h"

// Backwards, so that no body can lean on an earlier thread having run.
const char* pn::launch(const void* function, const void* arguments, int64_t threads, void*) {
  if (threads < 1) return "invalid configuration argument";
  const auto run = reinterpret_cast<Simulated>(const_cast<void*>(function));
  for (int64_t i = divide_up(threads, kThreadsPerBlock) * kThreadsPerBlock; i-- > 0;) {
    run(arguments, i);
  }
  return nullptr;
}
