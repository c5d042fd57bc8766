// A plug-in for a custom device, as Ascend's and MLU's are. Its memory is the host's, and it has no
// kernels, so Paddle runs each operator on the CPU and copies the tensors there and back.
#include <cstdlib>
#include <cstring>

#include "paddle/phi/backends/device_ext.h"

namespace {

constexpr auto succeed = [](auto...) { return C_SUCCESS; };
constexpr auto copy = [](C_Device, void* to, const void* from, size_t bytes) {
  return memcpy(to, from, bytes), C_SUCCESS;
};
constexpr auto allocate = [](C_Device, void** memory, size_t bytes) {
  return (*memory = malloc(bytes + 1)) ? C_SUCCESS : C_FAILED;
};
constexpr auto release = [](C_Device, void* memory, size_t) { return free(memory), C_SUCCESS; };

}  // namespace

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  params->device_type = const_cast<char*>("plugged");
  params->sub_device_type = const_cast<char*>("host");
  C_DeviceInterface& device = *params->interface;
  memset(&device, 0, sizeof device);
  device.set_device = succeed, device.synchronize_device = succeed;
  device.create_stream = succeed, device.destroy_stream = succeed;
  device.create_event = succeed, device.destroy_event = succeed, device.record_event = succeed;
  device.synchronize_stream = succeed, device.synchronize_event = succeed;
  device.get_device = [](C_Device own) { return own->id = 0, C_SUCCESS; };
  device.get_device_count = [](size_t* count) { return *count = 1, C_SUCCESS; };
  device.get_device_list = [](size_t* list) { return *list = 0, C_SUCCESS; };
  device.memory_copy_h2d = device.memory_copy_d2h = device.memory_copy_d2d = copy;
  device.device_memory_allocate = allocate, device.device_memory_deallocate = release;
  device.device_memory_stats = [](C_Device, size_t* total, size_t* available) {
    return *total = *available = size_t(1) << 33, C_SUCCESS;
  };
  device.device_min_chunk_size = [](C_Device, size_t* size) { return *size = 64, C_SUCCESS; };
}
