// Plays a GPU build of Paddle, and our CUDA library, for the adapter. It is loaded globally and
// before the adapter, so that its functions take the place of Paddle's. "GPU memory" is the host's.
#include <cstring>
#include <future>
#include <map>
#include <string>

#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/core/tensor_utils.h"
#include "pn_kernels.h"

using paddle::Tensor;

namespace {

thread_local int current_device = 0;
thread_local std::string diary, answer;
thread_local bool is_capturing = false, launches_fail = false;

void note(const std::string& event) {
  diary += event + " while gpu:" + std::to_string(current_device) + " is current\n";
}

struct Pool : phi::Allocator {
  phi::Place place;
  explicit Pool(phi::Place where) : place(where) {}
  AllocationPtr Allocate(size_t bytes) override {
    const auto release = [](phi::Allocation* each) { free(each->ptr()), delete each; };
    return AllocationPtr(new phi::Allocation(malloc(bytes + 1), bytes, place), release);
  }
};

struct Context : phi::DeviceContext {
  Pool pool;
  intptr_t stream;

  Context(int device, intptr_t own_stream) : pool(phi::GPUPlace(device)), stream(own_stream) {
    SetAllocator(&pool), SetZeroAllocator(&pool);
  }
  const phi::Place& GetPlace() const override { return pool.place; }
  void Wait() const override { note("wait"); }
  // In Paddle too, only this knows of a graph's pool.
  void* Alloc(phi::TensorBase* tensor, phi::DataType dtype, size_t size, bool pinned,
              bool fake) const override {
    note(std::string("allocate from the ") + (is_capturing ? "graph's" : "ordinary") + " pool");
    return DeviceContext::Alloc(tensor, dtype, size, pinned, fake);
  }
};

const phi::DenseTensor& dense(const Tensor& tensor) {
  return static_cast<const phi::DenseTensor&>(*tensor.impl());
}

size_t bytes_of(const phi::DenseTensor& tensor) {
  return tensor.numel() * phi::SizeOf(tensor.dtype());
}

Tensor uninitialised(const phi::DenseTensorMeta& meta, phi::Place place) {
  Pool pool(place);
  return Tensor(std::make_shared<phi::DenseTensor>(&pool, meta));
}

}  // namespace

#pragma GCC visibility push(default)

namespace phi {

class GPUContext {
 public:
  void* stream() const;
};
void* GPUContext::stream() const {
  return reinterpret_cast<void*>(reinterpret_cast<const Context*>(this)->stream);
}

namespace backends::gpu {
int GetCurrentDeviceId() { return current_device; }
void SetDeviceId(int device) { current_device = device; }
}  // namespace backends::gpu

template <>
void Copy(const DeviceContext& context, const DenseTensor& from, Place, bool blocking,
          DenseTensor* to) {
  note(blocking ? "blocking copy" : "copy");
  to->Resize(from.dims());
  memcpy(context.Alloc(to, from.dtype()), from.data(), bytes_of(from));
}

}  // namespace phi

// Like the real one, it ignores the index of a place.
Tensor paddle::experimental::full(const IntArray& shape, const Scalar&, DataType dtype,
                                  const Place& PN_FULL_ALSO) {
  note("full");
  const phi::DenseTensorMeta meta(dtype, common::make_ddim(shape.GetData()));
  Tensor zeros = uninitialised(meta, phi::GPUPlace(current_device));
  memset(zeros.data(), 0, bytes_of(dense(zeros)));
  return zeros;
}

extern "C" {

const char* pn_cuda_prepare(const pn_call* calls, int count, size_t* workspace_bytes) {
  *workspace_bytes = 0;
  for (const pn_call* call = calls; call < calls + count; ++call) {
    if (call->part != PN_VALUE && call->output.rank < call->inputs[0].rank) *workspace_bytes = 64;
  }
  return calls->dtype > PN_FLOAT64 ? "no kernel for this dtype" : nullptr;
}

const char* pn_cuda_run(const pn_call* calls, int count, void* workspace, void* stream) {
  if (launches_fail) return "too many resources requested for launch";
  if (workspace) memset(workspace, 0, 64);
  note("launch " + std::to_string(count) + (workspace ? " with a workspace" : "") + " on stream " +
       std::to_string(intptr_t(stream)));
  return pn_cpu_run(calls, count, 0, nullptr);
}

const char* pn_cuda_prepare_rows(const pn_rows_call*, size_t* workspace_bytes) {
  return *workspace_bytes = 64, nullptr;
}

const char* pn_cuda_run_rows(const pn_rows_call* call, void* workspace, void* stream) {
  memset(workspace, 0, 64);
  note("launch rows on stream " + std::to_string(intptr_t(stream)));
  return pn_cpu_run_rows(call, 0, nullptr);
}

const char* pn_cuda_run_tile(const pn_tile_call* call, void*) {
  return pn_cpu_run_tile(call, nullptr), nullptr;
}

// As a predictor does, gives this thread contexts of its own: two GPUs, with streams from `first`.
void stand_in_use_streams(int first) {
  auto* const contexts =
      new std::map<phi::Place, std::shared_future<std::unique_ptr<phi::DeviceContext>>>;
  for (int device = 0; device < 2; ++device) {
    (*contexts)[phi::GPUPlace(device)] = std::async(std::launch::deferred, [=] {
      return std::unique_ptr<phi::DeviceContext>(new Context(device, first + device));
    });
  }
  phi::DeviceContextPool::SetDeviceContexts(contexts);
}

void stand_in_set(bool capturing, bool failing) {
  is_capturing = capturing, launches_fail = failing;
}
int stand_in_current_device() { return current_device; }

const char* stand_in_take_diary() {
  answer = std::move(diary), diary.clear();
  return answer.c_str();
}

// To a GPU, to the CPU for -1, or to pinned memory for -2.
void stand_in_move(const Tensor* from, int device, Tensor* to) {
  const phi::Place place = device == -1   ? phi::Place(phi::CPUPlace())
                           : device == -2 ? phi::Place(phi::GPUPinnedPlace())
                                          : phi::Place(phi::GPUPlace(device));
  Tensor copy = uninitialised({from->dtype(), from->dims()}, place);
  if (copy.numel()) memcpy(copy.data(), from->data(), bytes_of(dense(copy)));
  to->set_impl(copy.impl());
}

// Calls a registered kernel as a graph does, with its inputs where they are. Returns any error.
const char* stand_in_call(const char* name, int order, int input_count, const Tensor* const* inputs,
                          int flag_count, const int* flags, int output_count, Tensor** outputs) {
  paddle::CustomOpKernelContext context;
  for (int i = 0; i < input_count; ++i) context.EmplaceBackInput(*inputs[i]);
  // A negative one is an axis.
  for (int i = 0; i < flag_count; ++i) {
    flags[i] < 0 ? context.EmplaceBackAttr(flags[i]) : context.EmplaceBackAttr(bool(flags[i]));
  }
  for (int i = 0; i < output_count; ++i) {
    context.EmplaceBackOutput(Tensor(std::make_shared<phi::DenseTensor>()));
  }
  try {
    const auto& orders = paddle::OpMetaInfoMap::Instance().GetMap().at(name);
    paddle::OpMetaInfoHelper::GetKernelFn(orders[order])(&context);
  } catch (const std::exception& error) {
    return (answer = error.what()).c_str();
  }
  for (int i = 0; i < output_count; ++i) outputs[i]->set_impl(context.MutableOutputAt(i)->impl());
  return nullptr;
}
}
