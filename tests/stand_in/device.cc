// A plug-in for a custom device, as Ascend's and MLU's are. Its memory is the host's. Until
// kernels.cc gives it kernels, Paddle runs each operator on the CPU, and copies there and back.
//
// To play a GPU it also has a second stream and graphs. Both keep their work for later, so code
// that forgets to wait reads memory that has not been written.
#include "device.h"

#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <vector>

#include "checks/simulated_stream.h"
#include "paddle/common/enforce.h"
#include "paddle/phi/backends/device_ext.h"

namespace plugged {

Meters meters;

namespace {

using Queue = std::vector<std::function<void()>>;

Queue streams[2];
std::deque<Queue> graphs;
int current_stream = 0, open_graphs = 0;
bool is_capturing = false;
std::vector<void*> set_aside;  // freed memory that queued work or a graph may still use
std::mutex of_memory;

void finish(int stream) {
  if (is_capturing) PADDLE_THROW(common::errors::External("a wait in a CUDA graph's capture"));
  for (const auto& work : std::exchange(streams[stream], {})) work();
}

C_Status allocate(C_Device, void** memory, size_t bytes) {
  if (!(*memory = calloc(bytes + 1, 1))) return C_FAILED;
  if (!meters.only_counts) memset(*memory, 0xff, bytes);  // which is NaN in every float dtype
  const std::lock_guard lock(of_memory);
  meters.peak_bytes = std::max(meters.peak_bytes, meters.bytes_held += bytes);
  return C_SUCCESS;
}

C_Status release(C_Device, void* memory, size_t bytes) {
  const std::lock_guard lock(of_memory);
  meters.bytes_held -= bytes;
  set_aside.push_back(memory);
  if (open_graphs || !streams[0].empty() || !streams[1].empty()) return C_SUCCESS;
  for (void* each : std::exchange(set_aside, {})) free(each);
  return C_SUCCESS;
}

C_Status upload(C_Device, void* to, const void* from, size_t bytes) {
  return wait(), memcpy(to, from, bytes), C_SUCCESS;
}

// Like Tensor.numpy() on a GPU, it waits for the first stream alone.
C_Status download(C_Device, void* to, const void* from, size_t bytes) {
  return finish(0), memcpy(to, from, bytes), C_SUCCESS;
}

C_Status copy(C_Device, void* to, const void* from, size_t bytes) {
  ++meters.launches, meters.bytes_moved += 2 * bytes;
  return submit([=] { memmove(to, from, bytes); }), C_SUCCESS;
}

void enqueue(void (*run)(const void*, int64_t), const void* arguments, size_t bytes,
             int64_t threads) {
  ++meters.launches;
  if (meters.only_counts) return;
  const std::vector<char> kept(static_cast<const char*>(arguments),
                               static_cast<const char*>(arguments) + bytes);
  submit([=] { pn::run_threads(run, kept.data(), threads); });
}

}  // namespace

bool queues() { return is_capturing || current_stream != 0; }

void submit(std::function<void()> work, bool is_product) {
  if (!queues()) return work();
  (is_capturing ? graphs.back() : streams[is_product ? 0 : current_stream]).push_back(work);
}

void wait() { ++meters.waits, finish(current_stream); }

}  // namespace plugged

using namespace plugged;

void InitPlugin(CustomRuntimeParams* params) {
  constexpr auto succeed = [](auto...) { return C_SUCCESS; };
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  params->device_type = const_cast<char*>("plugged");
  params->sub_device_type = const_cast<char*>("host");
  C_DeviceInterface& device = *params->interface;
  memset(&device, 0, sizeof device);
  device.set_device = succeed, device.synchronize_device = succeed;
  device.create_stream = succeed, device.destroy_stream = succeed;
  device.create_event = succeed, device.destroy_event = succeed, device.record_event = succeed;
  device.synchronize_stream = succeed, device.synchronize_event = succeed;
  device.stream_wait_event = succeed, device.query_event = succeed;
  device.get_device = [](C_Device own) { return own->id = 0, C_SUCCESS; };
  device.get_device_count = [](size_t* count) { return *count = 1, C_SUCCESS; };
  device.get_device_list = [](size_t* list) { return *list = 0, C_SUCCESS; };
  device.memory_copy_h2d = upload, device.memory_copy_d2h = download;
  device.memory_copy_d2d = copy;
  device.device_memory_allocate = allocate, device.device_memory_deallocate = release;
  device.device_memory_stats = [](C_Device, size_t* total, size_t* available) {
    return *total = *available = size_t(1) << 36, C_SUCCESS;
  };
  device.device_min_chunk_size = [](C_Device, size_t* size) { return *size = 64, C_SUCCESS; };
  // No block fits into a chunk, so Paddle pools nothing.
  device.device_max_chunk_size = [](C_Device, size_t* size) { return *size = 1, C_SUCCESS; };
}

// The three functions of a GPU package's libphi_core.so that the adapter needs.
namespace phi {
struct GPUContext {
  void* stream() const;
};
void* GPUContext::stream() const {
  static pn::SimulatedStream stream = {enqueue};
  return &stream;
}
namespace backends::gpu {
int GetCurrentDeviceId() { return 0; }
void SetDeviceId(int) {}
}  // namespace backends::gpu
}  // namespace phi

extern "C" {

// What we use of NVIDIA's driver. Paddle's first stream blocks, and those that Python makes do not.
int driver_version = 12040;
int cuDriverGetVersion(int* version) { return *version = driver_version, 0; }
int cuStreamGetFlags(void* stream, unsigned* flags) { return *flags = intptr_t(stream) > 1, 0; }

// For bindings.py.
Meters* plugged_meters() { return &meters; }
int plugged_stream() { return current_stream; }
void plugged_set_stream(int stream) { current_stream = stream; }
void plugged_finish(int stream) { finish(stream); }
bool plugged_is_capturing() { return is_capturing; }
void plugged_begin_capture() { graphs.emplace_back(), is_capturing = true, ++open_graphs; }
int plugged_end_capture() { return is_capturing = false, int(graphs.size()) - 1; }
void plugged_replay(int graph) {
  for (const auto& work : graphs[graph]) work();
}
void plugged_reset(int graph) { graphs[graph].clear(), --open_graphs; }
}
