// On a GPU: requires the CPU kernels' bits from every CUDA kernel, launched or replayed by a graph.
// The functions of rows need only come close.
#include <cuda_runtime.h>

#include "checks/rows.h"
#include "checks/tiles.h"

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

void compare(const RowCase& c, cudaStream_t stream, bool captured) {
  const auto expected = c.results_of([](const pn_rows_call& call) {
    require_success(pn_cpu_run_rows(&call, pn_cpu_best_isa(), nullptr));
  });
  const auto actual = c.results_of([&](pn_rows_call call) {
    struct Copy {
      void* host;
      size_t bytes;
      std::unique_ptr<DeviceMemory> device;
    };
    std::vector<Copy> copies;
    const auto move = [&](auto*& data, size_t bytes) {
      if (!data) return;
      const size_t skew = uintptr_t(data) % 16;
      copies.push_back({data, bytes, std::make_unique<DeviceMemory>(skew + bytes)});
      data = reinterpret_cast<std::remove_reference_t<decltype(data)>>(
          copies.back().device->data() + skew);
      require_cuda(cudaMemcpyAsync(data, copies.back().host, bytes, cudaMemcpyDefault, stream));
    };
    const auto move_tensor = [&](pn_typed_tensor& each, size_t size) {
      move(each.tensor.data,
           count_of({each.tensor.shape, each.tensor.shape + each.tensor.rank}) * size);
    };
    for (pn_typed_tensor& each : call.inputs) move_tensor(each, size_of_dtype(each.dtype));
    for (pn_typed_tensor& each : call.outputs) move_tensor(each, size_of_dtype(each.dtype));
    move_tensor(call.labels, c.inputs.back().element_size);
    move_tensor(call.row_mask, 1);
    move(call.summaries, c.summaries.bytes);
    const size_t of_parts = c.part_count() * sizeof(double);
    double* gathered = const_cast<double*>(call.split.gathered);
    move(call.split.own, of_parts), move(call.split.merged, PN_MOST_ROUNDS * of_parts);
    move(gathered, call.split.ranks * of_parts), call.split.gathered = gathered;

    size_t bytes;
    require_success(pn_cuda_prepare_rows(&call, &bytes));
    const DeviceMemory workspace(bytes);
    const auto work = [&] { require_success(pn_cuda_run_rows(&call, workspace.data(), stream)); };
    captured ? replay(stream, work) : work();
    require_cuda(cudaStreamSynchronize(stream));
    for (const Copy& copy : copies) {
      require_cuda(cudaMemcpy(copy.host, copy.device->data() + uintptr_t(copy.host) % 16,
                              copy.bytes, cudaMemcpyDefault));
    }
  });
  c.require_close(actual, expected, "the GPU differs from the CPU");
}

void run_on_gpu(const TileCase& c, pn_tile_call call, cudaStream_t stream, bool captured) {
  pn_matrix* const matrices[] = {&call.from, &call.to, &call.beside};
  std::vector<std::unique_ptr<DeviceMemory>> copies;
  for (size_t i = 0; i < c.arrays.size(); ++i) {
    const Array& array = c.arrays[i];
    if (!array.bytes) continue;
    copies.push_back(std::make_unique<DeviceMemory>(array.skew + array.bytes));
    matrices[i]->data = copies.back()->data() + array.skew;
    require_cuda(
        cudaMemcpyAsync(matrices[i]->data, array.data(), array.bytes, cudaMemcpyDefault, stream));
  }
  const auto work = [&] { require_success(pn_cuda_run_tile(&call, stream)); };
  captured ? replay(stream, work) : work();
  require_cuda(cudaStreamSynchronize(stream));
  for (size_t i = 1; i < c.arrays.size(); ++i) {
    const Array& array = c.arrays[i];
    if (array.bytes)
      require_cuda(cudaMemcpy(array.data(), matrices[i]->data, array.bytes, cudaMemcpyDefault));
  }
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
  calls = for_each_row_case(generator,
                            [&](const RowCase& c) { compare(c, stream, generator.below(3) == 0); });
  printf("It agreed with the CPU in %d calls of the functions of rows.\n", calls);
  calls = compare_tile_steps(generator, [&](const TileCase& c, const pn_tile_call& call) {
    run_on_gpu(c, call, stream, generator.below(3) == 0);
  });
  printf("It gave the CPU's bits in %d steps of a tile.\n", calls);
}
