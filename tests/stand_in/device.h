// What the two halves of the plug-in device share: device.cc has its memory, streams and graphs,
// and kernels.cc its kernels.
#pragma once

#include <cstdint>
#include <functional>

namespace plugged {

// Python reads and writes these, as `Meters` in bindings.py.
struct Meters {
  int64_t launches, products, waits, bytes_moved;  // The bytes leave out the products'.
  int64_t bytes_held, peak_bytes;
  int64_t only_counts;    // Large kernels are skipped, and fresh memory is zeros.
  int64_t product_noise;  // If it is not 0, it seeds which elements of a product move by one ULP.
};
extern Meters meters;

// Whether work is queued, as on a second stream or in a capture, or else is done at once.
bool queues();
// As cuBLAS does in Paddle, a product stays on the first stream whichever is current.
void submit(std::function<void()> work, bool is_product = false);
// The host waits for the current stream. That is an error in a capture.
void wait();

}  // namespace plugged

extern "C" bool plugged_is_capturing();
