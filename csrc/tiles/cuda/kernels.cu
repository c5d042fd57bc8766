// Runs a step of a tile on a GPU, in one launch.
#include "cuda/kernel.h"
#include "tiles/checksum.h"
#include "tiles/classes.h"
#include "tiles/numbers.h"

namespace pn {
namespace {

struct OfTile {
  using Arguments = pn_tile_call;
  using Index = int64_t;
};

// A warp takes neighbouring columns of one row, and each of its threads has several loads waiting.
template <class Number>
struct TileNumbers : OfTile {
  static constexpr int kLanes = 32, kCount = 8, kColumns = kLanes * kCount;
  static constexpr int kResidentBlocks = 2;

  static PN_FUNCTION int64_t warps_of_row(const Arguments& call) {
    return (call.columns + kColumns - 1) / kColumns;
  }
  static int64_t threads(const Arguments& call) { return call.rows * warps_of_row(call) * kLanes; }
  static PN_FUNCTION void run(const Arguments& call, Index thread) {
    const uint32_t warp = uint32_t(thread / kLanes), warps = uint32_t(warps_of_row(call));
    const int64_t row = warp / warps, first = int64_t(warp % warps) * kColumns + thread % kLanes;
    if (row < call.rows && first < call.columns)
      Stretch<Number, kCount, kLanes>(call, row, first).run();
  }
};

struct TileClasses : OfTile {
  static int64_t threads(const Arguments& call) {
    return call.rows * (call.step == PN_PICK ? call.count : 1);
  }
  static PN_FUNCTION void run(const Arguments& call, Index thread) {
    if (call.step == PN_PICK && thread < call.rows * call.count) pick_label(call, thread);
    if (call.step == PN_HIGHEST && thread < call.rows) keep_highest(call, thread);
  }
};

struct TileChecksum : OfTile {
  static int64_t threads(const Arguments& call) { return call.rows; }
  static PN_FUNCTION void run(const Arguments& call, Index thread) {
    if (thread < call.rows) write_checksum<true>(call, thread);
  }
};

template <class Body>
const char* queue(const pn_tile_call* call, void* stream) {
  const int64_t threads = Body::threads(*call);
  return threads ? launch(kernel_of<Body>(), *call, threads, stream) : nullptr;
}

}  // namespace
}  // namespace pn

const char* pn_cuda_run_tile(const pn_tile_call* call, void* stream) {
  using namespace pn;
  if (call->step == PN_CHECKSUM) return queue<TileChecksum>(call, stream);
  if (call->step == PN_PICK || call->step == PN_HIGHEST) return queue<TileClasses>(call, stream);
  return needs_double(*call) ? queue<TileNumbers<double>>(call, stream)
                             : queue<TileNumbers<float>>(call, stream);
}
