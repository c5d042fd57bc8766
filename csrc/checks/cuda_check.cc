// On a GPU: requires the CPU kernels' bits from every CUDA kernel, launched or replayed by a graph.
#include <cuda_runtime.h>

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

template <class Work>
void replay(cudaStream_t stream, Work work) {
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  require_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  require_cuda(cudaStreamEndCapture(stream, &graph));
  require_cuda(cudaGraphInstantiateWithFlags(&ready, graph, 0));
  require_cuda(cudaGraphLaunch(ready, stream));
  require_cuda(cudaStreamSynchronize(stream));
  require_cuda(cudaGraphExecDestroy(ready));
  require_cuda(cudaGraphDestroy(graph));
}

void compare(const Case& c, cudaStream_t stream, bool captured) {
  require_success(pn_cpu_run(c.calls.data(), c.count(), pn_cpu_best_isa(), nullptr));
  const Results expected = c.take_results();

  std::vector<std::unique_ptr<DeviceMemory>> copies;
  const auto copy_of = [&](const Array& array) {
    copies.push_back(std::make_unique<DeviceMemory>(array.skew + array.bytes));
    char* const data = copies.back()->data() + array.skew;
    require_cuda(cudaMemcpyAsync(data, array.data(), array.bytes, cudaMemcpyDefault, stream));
    return data;
  };
  std::vector<pn_call> calls = c.calls;
  for (size_t i = 0; i < c.inputs.size(); ++i) {
    char* const data = copy_of(c.inputs[i]);
    for (pn_call& call : calls) call.inputs[i].data = data;
  }
  for (int i = 0; i < c.count(); ++i) calls[i].output.data = copy_of(c.outputs[i]);

  size_t bytes;
  require_success(pn_cuda_prepare(calls.data(), c.count(), &bytes));
  const DeviceMemory workspace(bytes);
  const auto work = [&] {
    require_success(pn_cuda_run(calls.data(), c.count(), workspace.data(), stream));
  };
  captured ? replay(stream, work) : work();
  require_cuda(cudaStreamSynchronize(stream));
  for (int i = 0; i < c.count(); ++i) {
    const Array& output = c.outputs[i];
    require_cuda(cudaMemcpy(output.data(), calls[i].output.data, output.bytes, cudaMemcpyDefault));
  }
  c.require_results(expected, captured ? "a graph's replay" : "GPU");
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
  for (const Kind& kind : every_kind()) {
    for (int round = 0; round < kRounds; ++round, ++calls) {
      compare(generator.make(kind, round), stream, round % 3 == 0);
    }
  }
  printf("%s gave the CPU's bits in %d calls.\n", properties.name, calls);
}
