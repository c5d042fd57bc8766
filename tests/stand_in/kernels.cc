// Gives the plug-in device every dense kernel that the CPU has, and each in the half types too.
//
// A kernel sees the device's memory as the CPU's, so views and writes in place work. As on a GPU, a
// half type is computed in float32 and rounded once. Dynamic mode calls a kernel by its own
// signature, which libffi provides.
#include <ffi.h>

#include <deque>
#include <map>
#include <set>

#include "device.h"
#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_context.h"
#include "paddle/phi/core/kernel_factory.h"
#include "scalar/convert.h"

namespace plugged {
namespace {

using phi::AttributeType;
using phi::DataType;
using phi::DenseTensor;
using Names = std::set<std::string>;

// The CPU has these for half types, but rounds in other ways than a GPU.
const Names kAlwaysWidened = {"matmul", "matmul_grad", "cast", "sum", "mean", "multiply", "scale"};
// A GPU tells the host the size of their results.
const Names kWaiting = {"nonzero", "masked_select", "unique", "unique_consecutive"};
// On a GPU they read a temporary buffer of the host, which is gone when a graph is replayed.
const Names kUnfitForGraphs = {"take_along_axis", "take_along_axis_grad", "put_along_axis",
                               "index_put"};
// A GPU reads its operands on the host, so its result depends on no queued work.
const std::string kReadsTheHost = "arange_tensor";
// These move tensors between places.
const Names kLeftOut = {"memcpy", "memcpy_d2h", "memcpy_h2d", "data", "feed", "fetch", "print"};
constexpr int64_t kLargeKernel = 1 << 22;

bool is_half(DataType dtype) { return dtype == DataType::FLOAT16 || dtype == DataType::BFLOAT16; }
size_t bytes_of(const DenseTensor& x) {
  return std::max<int64_t>(x.numel(), 0) * phi::SizeOf(x.dtype());
}
phi::DeviceContext& host() { return *phi::DeviceContextPool::Instance().Get(phi::CPUPlace()); }

struct Kernel {
  std::string name;
  phi::Kernel of_cpu;
  bool widens;
  std::vector<ffi_type*> types;
  ffi_cif signature;
};

// Each argument of a kernel is a list of tensors, of which any may be null.
template <class Tensor>
using Arguments = std::vector<std::vector<Tensor*>>;

class Call {
 public:
  Call(const Kernel& kernel, const phi::DeviceContext& device) : kernel_(kernel), device_(device) {}

  Arguments<const DenseTensor> inputs;
  Arguments<DenseTensor> outputs;
  std::vector<phi::Attribute> attributes;

  void launch() {
    const std::string& name = kernel_.name;
    const bool is_product = name == "matmul", is_large = count(is_product) > kLargeKernel;
    const bool is_skipped =
        name == "empty" || name == "empty_like" || (meters.only_counts && is_large);
    if (kWaiting.count(name)) return wait(), run();
    if (name == kReadsTheHost || (!queues() && !is_skipped)) return run();
    if (kUnfitForGraphs.count(name) && plugged_is_capturing())
      PADDLE_THROW(common::errors::External("%s in a CUDA graph's capture", name));
    each(outputs, [&](DenseTensor*& x) { device_.Alloc(x, x->dtype()); });
    if (is_skipped) return;
    const auto kept = std::make_shared<std::deque<DenseTensor>>();
    each(inputs, [&](const DenseTensor*& x) { x = &kept->emplace_back(*x); });
    each(outputs, [&](DenseTensor*& x) { x = &kept->emplace_back(*x); });
    submit([call = *this, kept]() mutable { call.run(); }, is_product);
  }

 private:
  template <class Lists, class Visit>
  static void each(Lists& lists, Visit visit) {
    for (auto& list : lists) {
      for (auto& x : list) {
        if (x) visit(x);
      }
    }
  }

  int64_t count(bool is_product) {
    int64_t bytes = 0;
    each(inputs, [&](const DenseTensor* x) { bytes += bytes_of(*x); });
    each(outputs, [&](const DenseTensor* x) { bytes += bytes_of(*x); });
    if (kernel_.name == "empty" || kernel_.name == "empty_like") return bytes;
    ++meters.launches, (is_product ? ++meters.products : meters.bytes_moved += bytes);
    return bytes;
  }

  using Aliases = std::map<phi::Allocation*, std::shared_ptr<phi::Allocation>>;

  static DenseTensor on_host(const DenseTensor& x, Aliases& aliases) {
    if (!x.Holder()) return DenseTensor(std::shared_ptr<phi::Allocation>(), x.meta());
    auto& alias = aliases[x.Holder().get()];
    if (!alias)
      alias =
          std::make_shared<phi::Allocation>(x.Holder()->ptr(), x.Holder()->size(), phi::CPUPlace());
    return DenseTensor(alias, x.meta());
  }

  static DenseTensor widened(const DenseTensor& x, bool with_values) {
    DenseTensor wide(std::shared_ptr<phi::Allocation>(), {DataType::FLOAT32, x.dims()});
    if (!with_values || !x.Holder()) return wide;
    const auto* const from = x.numel() ? static_cast<const uint16_t*>(x.data()) : nullptr;
    float* const to = host().Alloc<float>(&wide);
    const bool is_bfloat16 = x.dtype() == DataType::BFLOAT16;
    for (int64_t i = 0, count = x.numel(); i < count; ++i)
      to[i] = is_bfloat16 ? pn::widen<pn::BFloat16>(from[i]) : pn::widen<pn::Float16>(from[i]);
    return wide;
  }

  void take_result(const DenseTensor& result, DenseTensor* out) const {
    const bool narrows = kernel_.widens && is_half(out->dtype());
    if (!result.Holder() || (out->Holder() && result.Holder()->ptr() == out->Holder()->ptr())) {
      if (out->dims() != result.dims()) out->Resize(result.dims());
      if (result.numel() == 0) device_.Alloc(out, out->dtype());
      return;
    }
    if (out->dims() != result.dims()) out->Resize(result.dims());
    void* const to = device_.Alloc(out, narrows ? out->dtype() : result.dtype());
    if (result.numel() == 0) return;
    if (!narrows) return void(memcpy(to, result.data(), bytes_of(result)));
    const float* const from = result.data<float>();
    const bool is_bfloat16 = out->dtype() == DataType::BFLOAT16;
    for (int64_t i = 0, count = result.numel(); i < count; ++i) {
      static_cast<uint16_t*>(to)[i] =
          is_bfloat16 ? pn::narrow<pn::BFloat16>(from[i]) : pn::narrow<pn::Float16>(from[i]);
    }
  }

  // Another routine of cuBLAS may round a product another way.
  static void add_noise(DenseTensor* out) {
    const size_t size = phi::SizeOf(out->dtype());
    for (int64_t i = 0; i < out->numel(); ++i) {
      char* const element = static_cast<char*>(out->data()) + i * size;
      uint64_t bits = 0;
      memcpy(&bits, element, size);
      const int step = int((i + meters.product_noise) * 0x9e3779b97f4a7c15 >> 40) % 3 - 1;
      if (bits << (65 - 8 * size)) bits += step;  // A zero stays.
      memcpy(element, &bits, size);
    }
  }

  // A GPU's log1p(x) is log(1 + x), and in Paddle 3.2 its float32 logarithm has an absolute error.
  template <class T>
  void coarsen(const DenseTensor& x, DenseTensor& result) const {
    for (int64_t i = 0; i < result.numel(); ++i) {
      T& logarithm = result.data<T>()[i];
      if (kernel_.name == "log1p") logarithm = std::log(1 + x.data<T>()[i]);
      if (sizeof(T) == 4) logarithm += 0x1p-22f;
    }
  }

  void run() {
    Aliases aliases;
    std::deque<DenseTensor> arguments, results;
    const auto widens = [&](const DenseTensor* x) { return kernel_.widens && is_half(x->dtype()); };
    phi::KernelContext context(&host());
    for (const auto& list : inputs) {
      paddle::small_vector<const phi::TensorBase*> own;
      for (const DenseTensor* x : list) {
        own.push_back(
            !x ? nullptr
               : &arguments.emplace_back(widens(x) ? widened(*x, true) : on_host(*x, aliases)));
      }
      context.EmplaceBackInputs(own);
    }
    for (const phi::Attribute& attribute : attributes) {
      const DataType* const dtype = paddle::get_if<DataType>(&attribute);
      context.EmplaceBackAttr(kernel_.widens && dtype && is_half(*dtype) ? DataType::FLOAT32
                                                                         : attribute);
    }
    for (const auto& list : outputs) {
      paddle::small_vector<phi::TensorBase*> own;
      for (const DenseTensor* x : list) {
        own.push_back(
            !x ? nullptr
               : &results.emplace_back(widens(x) ? widened(*x, false) : on_host(*x, aliases)));
      }
      context.EmplaceBackOutputs(own);
    }
    kernel_.of_cpu(&context);
    if (kernel_.name == "log1p" || kernel_.name == "log") {
      if (results[0].dtype() == DataType::FLOAT32) coarsen<float>(arguments[0], results[0]);
      if (results[0].dtype() == DataType::FLOAT64) coarsen<double>(arguments[0], results[0]);
    }
    auto result = results.begin();
    each(outputs, [&](DenseTensor* out) { take_result(*result++, out); });
    if (meters.product_noise && kernel_.name == "matmul") add_noise(outputs[0][0]);
  }

  const Kernel& kernel_;
  const phi::DeviceContext& device_;
};

void run_in_graph(const Kernel& kernel, phi::KernelContext* context) {
  const phi::KernelArgsDef& declared = kernel.of_cpu.args_def();
  Call call(kernel, context->GetDeviceContext<phi::DeviceContext>());
  for (size_t i = 0; i < declared.input_defs().size(); ++i) {
    const auto [begin, end] = context->InputRangeAt(i);
    call.inputs.push_back(context->InputsBetween<DenseTensor>(begin, end));
  }
  for (size_t i = 0; i < context->AttrsSize(); ++i) call.attributes.push_back(context->AttrAt(i));
  for (size_t i = 0; i < declared.output_defs().size(); ++i) {
    auto& list = call.outputs.emplace_back();
    for (auto [k, end] = context->OutputRangeAt(i); k < end; ++k)
      list.push_back(context->MutableOutputAt<DenseTensor>(k));
  }
  call.launch();
}

using Inputs = std::vector<const DenseTensor*>;
using Outputs = std::vector<DenseTensor*>;

template <class T>
bool is(const phi::TensorArgDef& argument) {
  return argument.type_index == std::type_index(typeid(T));
}

template <class T>
const T& by_value(void* slot) {
  return *static_cast<const T*>(slot);
}
template <class T>
const T& by_reference(void* slot) {
  return *by_value<const T*>(slot);
}

struct Passing {
  ffi_type* type;
  phi::Attribute (*read)(void* slot);
};
template <class T>
Passing value(ffi_type& type) {
  return {&type, [](void* slot) { return phi::Attribute(by_value<T>(slot)); }};
}
template <class T>
Passing reference() {
  return {&ffi_type_pointer, [](void* slot) { return phi::Attribute(by_reference<T>(slot)); }};
}
const std::map<AttributeType, Passing> kPassing = {
    {AttributeType::BOOL, value<bool>(ffi_type_uint8)},
    {AttributeType::INT32, value<int>(ffi_type_sint32)},
    {AttributeType::INT64, value<int64_t>(ffi_type_sint64)},
    {AttributeType::FLOAT32, value<float>(ffi_type_float)},
    {AttributeType::FLOAT64, value<double>(ffi_type_double)},
    {AttributeType::DATA_TYPE, value<DataType>(ffi_type_sint32)},
    {AttributeType::STRING, reference<std::string>()},
    {AttributeType::INT32S, reference<std::vector<int>>()},
    {AttributeType::INT64S, reference<std::vector<int64_t>>()},
    {AttributeType::SCALAR, reference<phi::Scalar>()},
    {AttributeType::SCALARS, reference<std::vector<phi::Scalar>>()},
    {AttributeType::INT_ARRAY, reference<phi::IntArray>()}};

void run_in_dynamic_mode(ffi_cif*, void*, void** slots, void* data) {
  const Kernel& kernel = *static_cast<const Kernel*>(data);
  const phi::KernelArgsDef& declared = kernel.of_cpu.args_def();
  Call call(kernel, by_reference<phi::DeviceContext>(*slots++));
  for (const auto& each : declared.input_defs()) {
    void* const slot = *slots++;
    call.inputs.push_back(
        is<const Inputs&>(each) ? by_reference<Inputs>(slot)
        : is<const DenseTensor&>(each)
            ? Inputs{&by_reference<DenseTensor>(slot)}
            : Inputs{by_reference<paddle::optional<DenseTensor>>(slot).get_ptr()});
  }
  for (const auto& each : declared.attribute_defs())
    call.attributes.push_back(kPassing.at(each.type_index).read(*slots++));
  for (const auto& each : declared.output_defs()) {
    void* const slot = *slots++;
    call.outputs.push_back(is<Outputs>(each) ? by_reference<Outputs>(slot)
                                             : Outputs{by_value<DenseTensor*>(slot)});
  }
  call.launch();
}

// Returns false for a kernel that takes anything but dense tensors and plain attributes.
bool describe(const phi::KernelArgsDef& declared, std::vector<ffi_type*>& types) {
  types.assign(1 + declared.input_defs().size(), &ffi_type_pointer);
  for (const auto& each : declared.input_defs()) {
    if (!is<const DenseTensor&>(each) && !is<const Inputs&>(each) &&
        !is<const paddle::optional<DenseTensor>&>(each))
      return false;
  }
  for (const auto& each : declared.attribute_defs()) {
    if (!kPassing.count(each.type_index)) return false;
    types.push_back(kPassing.at(each.type_index).type);
  }
  for (const auto& each : declared.output_defs()) {
    if (!is<DenseTensor*>(each) && !is<Outputs>(each)) return false;
    types.push_back(&ffi_type_pointer);
  }
  return true;
}

void add(const std::string& name, const phi::Kernel& of_cpu, DataType dtype, bool widens) {
  const phi::Backend device = paddle::experimental::StringToBackend("plugged");
  Kernel& kernel = *new Kernel{name, of_cpu, widens, {}, {}};
  if (!describe(of_cpu.args_def(), kernel.types)) return;
  void* function;
  auto* const closure =
      static_cast<ffi_closure*>(ffi_closure_alloc(sizeof(ffi_closure), &function));
  ffi_prep_cif(&kernel.signature, FFI_DEFAULT_ABI, kernel.types.size(), &ffi_type_void,
               kernel.types.data());
  ffi_prep_closure_loc(closure, &kernel.signature, run_in_dynamic_mode, &kernel, function);

  phi::Kernel added([&kernel](phi::KernelContext* c) { run_in_graph(kernel, c); }, function);
  phi::KernelArgsDef& declared = *added.mutable_args_def() = of_cpu.args_def();
  for (auto* arguments : {&declared.input_defs(), &declared.output_defs()}) {
    for (phi::TensorArgDef& each : *arguments) {
      if (each.backend == phi::Backend::CPU) each.SetBackend(device);
      if (is_half(dtype) && widens && each.dtype == DataType::FLOAT32) each.SetDataType(dtype);
    }
  }
  for (phi::TensorArgDef& each : declared.input_defs()) {
    if (name == kReadsTheHost) each.SetBackend(phi::Backend::ALL_BACKEND);
  }
  phi::KernelFactory::Instance().kernels()[name][{device, phi::DataLayout::ALL_LAYOUT, dtype}] =
      added;
}

}  // namespace
}  // namespace plugged

extern "C" void plugged_add_kernels() {
  using namespace plugged;
  for (const auto& [name, kernels] : phi::KernelNameMap(phi::KernelFactory::Instance().kernels())) {
    std::map<DataType, const phi::Kernel*> of_cpu;
    bool serves_plugins = false;
    for (const auto& [key, kernel] : kernels) {
      if (key.layout() != phi::DataLayout::ALL_LAYOUT || !kernel.GetVariadicKernelFn<void*>())
        continue;
      if (key.backend() == phi::Backend::CPU) of_cpu[key.dtype()] = &kernel;
      serves_plugins |= key.backend() == phi::Backend::CUSTOM;
    }
    if (serves_plugins || kLeftOut.count(name)) continue;
    for (const auto& [dtype, kernel] : of_cpu) add(name, *kernel, dtype, name == "cast");
    for (const DataType half : {DataType::FLOAT16, DataType::BFLOAT16}) {
      if (of_cpu.count(DataType::FLOAT32) && (!of_cpu.count(half) || kAlwaysWidened.count(name)))
        add(name, *of_cpu[DataType::FLOAT32], half, true);
    }
  }
}
