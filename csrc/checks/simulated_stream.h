// How the simulation runs a launch: at once, or when a stream of the tests' device gets to it.
#pragma once

#include "cuda/launch.h"

namespace pn {

struct SimulatedStream {
  void (*enqueue)(Simulated run, const void* arguments, size_t bytes, int64_t threads);
};

// Backwards, so that no body can lean on an earlier thread having run.
inline void run_threads(Simulated run, const void* arguments, int64_t threads) {
  for (int64_t i = divide_up(threads, kThreadsPerBlock) * kThreadsPerBlock; i-- > 0;) {
    run(arguments, i);
  }
}

}  // namespace pn
