// On a GPU: requires the CPU kernels' bits from every CUDA kernel, then prints bandwidths.
#include <cuda_runtime.h>

#include <algorithm>

#include "checks/cases.h"

namespace pn {
namespace {

constexpr int kRounds = 30;

void require_cuda(cudaError_t status) {
  require_success(status == cudaSuccess ? nullptr : cudaGetErrorString(status));
}

class DeviceMemory {
 public:
  explicit DeviceMemory(size_t bytes) { require_cuda(cudaMalloc(&data_, bytes + 1)); }
  ~DeviceMemory() { cudaFree(data_); }
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  char* data() const { return static_cast<char*>(data_); }

 private:
  void* data_ = nullptr;
};

template <class K, class F>
void compare(const Case<K, F>& c, cudaStream_t stream) {
  require_success(pn_cpu_run(&c.call, 1, pn_cpu_best_isa(), nullptr));
  const auto expected = c.take_results();

  pn_call call = c.call;
  std::vector<std::unique_ptr<DeviceMemory>> copies;
  for (const Array& array : c.arrays) {
    pn_tensor& tensor = &array == &c.output() ? call.output : call.inputs[copies.size()];
    copies.push_back(std::make_unique<DeviceMemory>(array.skew + array.bytes));
    tensor.data = copies.back()->data() + array.skew;
    require_cuda(
        cudaMemcpyAsync(tensor.data, array.data(), array.bytes, cudaMemcpyDefault, stream));
  }
  const DeviceMemory workspace(pn_cuda_workspace_bytes(&call));
  require_success(pn_cuda_run(&call, workspace.data(), stream));
  require_cuda(cudaStreamSynchronize(stream));
  require_cuda(
      cudaMemcpy(c.output().data(), call.output.data, c.output().bytes, cudaMemcpyDefault));
  c.require_equal(c.take_results(), expected, "GPU");
}

// In GB/s, from the median of several runs.
template <class Work>
double bandwidth(double bytes, cudaStream_t stream, Work work) {
  cudaEvent_t start, stop;
  require_cuda(cudaEventCreate(&start));
  require_cuda(cudaEventCreate(&stop));
  std::vector<float> milliseconds(11);
  for (float& elapsed : milliseconds) {
    require_cuda(cudaEventRecord(start, stream));
    work();
    require_cuda(cudaEventRecord(stop, stream));
    require_cuda(cudaEventSynchronize(stop));
    require_cuda(cudaEventElapsedTime(&elapsed, start, stop));
  }
  cudaEventDestroy(start);
  cudaEventDestroy(stop);
  std::sort(milliseconds.begin(), milliseconds.end());
  return bytes / milliseconds[milliseconds.size() / 2] / 1e6;
}

void print_bandwidths(cudaStream_t stream) {
#define PN_ENTRY(name, Op, operands, kind) {#name, operands},
  const std::pair<const char*, int> operators[] = {PN_OPERATORS(PN_ENTRY)};
#undef PN_ENTRY
  const char* const dtypes[] = {"float16", "bfloat16", "float32", "float64"};
  const char* const parts[] = {"value", "gradient of x", "gradient of y"};
  const int64_t count = 1 << 26;
  const size_t largest = count * sizeof(double);
  const DeviceMemory inputs[] = {DeviceMemory(largest), DeviceMemory(largest),
                                 DeviceMemory(largest)};
  const DeviceMemory output(largest);
  // These bytes make an ordinary positive number in every format.
  for (int i = 0; i < 3; ++i)
    require_cuda(cudaMemsetAsync(inputs[i].data(), 0x3c + i, largest, stream));

  const double copy = bandwidth(2.0 * largest, stream, [&] {
    require_cuda(
        cudaMemcpyAsync(output.data(), inputs[0].data(), largest, cudaMemcpyDefault, stream));
  });
  printf("%-37s %6.0f GB/s\n", "device-to-device copy", copy);

  for_each_kernel([&](pn_call call, auto kernel, auto format) {
    using C = Case<decltype(kernel), decltype(format)>;
    const auto [name, operands] = operators[call.op];
    if (call.dtype > PN_FLOAT64 || call.part > operands) return;
    for (int i = 0; i < 3; ++i) call.inputs[i] = {inputs[i].data(), &count, 1};
    call.inputs[1] = call.inputs[operands - 1];
    call.output = {output.data(), &count, 1};
    const int read = operands + (call.part != PN_VALUE);
    const double bytes = count * (read * sizeof(typename C::Stored) + sizeof(typename C::Result));
    const double speed =
        bandwidth(bytes, stream, [&] { require_success(pn_cuda_run(&call, nullptr, stream)); });
    printf("%-13s %-14s %-8s %6.0f GB/s %4.0f%%\n", name, parts[call.part], dtypes[call.dtype],
           speed, 100 * speed / copy);
  });
}

}  // namespace
}  // namespace pn

int main() {
  using namespace pn;
  cudaDeviceProp properties;
  require_cuda(cudaGetDeviceProperties(&properties, 0));
  cudaStream_t stream;
  require_cuda(cudaStreamCreate(&stream));
  Generator generator;
  int calls = 0;
  for_each_kernel([&](const pn_call& kind, auto kernel, auto format) {
    for (int round = 0; round < kRounds; ++round, ++calls) {
      compare(generator.make<decltype(kernel), decltype(format)>(kind, round), stream);
    }
  });
  printf("%s gave the CPU's bits in %d calls.\n", properties.name, calls);
  print_bandwidths(stream);
}
