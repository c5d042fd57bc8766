// Runs an operator on Paddle's tensors, with Paddle's threads or on Paddle's stream.
#pragma once

#include <atomic>
#include <initializer_list>

#include "paddle/allocate.h"
#include "paddle/cuda_branch.h"

// Not from <omp.h>, which clang ships separately.
extern "C" int omp_get_max_threads();

namespace pn {

#define PN_NAME(name, ...) #name,
constexpr const char* kOperatorNames[] = {PN_OPERATORS(PN_NAME)};
#undef PN_NAME

// The OpenMP library is Paddle's own, so this follows its thread count and survives a fork.
inline void parallel_for(pn_task task, void* state, int64_t count) {
#ifdef _OPENMP
#pragma omp parallel for schedule(static) if (omp_get_max_threads() > 1)
#endif
  for (int64_t index = 0; index < count; ++index) task(state, index);
}

// Set once the CUDA library has been loaded.
inline std::atomic<decltype(&pn_run_on_paddle_stream)> cuda_entry{nullptr};

inline const char* run_on(const Tensor& result, const pn_call* calls, int count) {
  if (result.place().GetType() == phi::AllocationType::CPU) {
    static const int isa = pn_cpu_best_isa();
    return pn_cpu_run(calls, count, isa, parallel_for);
  }
  if (result.place().GetType() != phi::AllocationType::GPU) return "no kernel for this device";
  const auto run = cuda_entry.load();
  if (!run) {
    return "the CUDA kernels are not loaded. Run `python -m paddle_numerics build --cuda` once, "
           "and load the model under paddle_numerics.backend('native')";
  }
  const char* error = nullptr;
  for (int i = 0; i < count && !error; ++i) error = run(&calls[i], &result);
  return error;
}

inline void fail(const char* name, const char* error) {
  if (std::string(error) == PN_OUT_OF_MEMORY) PN_THROW(ResourceExhausted, "%s(): %s", name, error);
  PN_THROW(InvalidArgument, "%s(): %s", name, error);
}

// Small calls and saved models come here without Python's checks.
inline void check_operands(const char* name, const Tensor& x, const Tensor& y) {
  for (const Tensor* operand : {&x, &y}) {
    if (!operand->is_dense_tensor())
      PN_THROW(InvalidArgument, "%s(): an operand is not dense", name);
    if (operand->numel() != 0 && !operand->initialized()) {
      PN_THROW(PreconditionNotMet, "%s(): an operand is not initialized", name);
    }
  }
  if (x.dtype() != y.dtype()) PN_THROW(InvalidArgument, "%s(): the operands differ in dtype", name);
  if (!broadcastable(x.dims(), y.dims())) {
    PN_THROW(InvalidArgument, "%s(): shapes %s and %s do not broadcast", name, x.dims().to_str(),
             y.dims().to_str());
  }
}

// An empty tensor may have no memory, and then has no place.
inline phi::Place place_of(const Tensor& tensor) {
  return dense(tensor).Holder() ? tensor.place() : phi::CPUPlace();
}

// One or more parts of an operator on the same inputs.
class Launch {
 public:
  Launch(int op, std::initializer_list<const Tensor*> inputs) {
    const Tensor* placed = *inputs.begin();
    const DataType dtype = placed->dtype();
    shared_ = {op, PN_VALUE, dtype_code(dtype), {}, {}};
    int count = 0;
    for (const Tensor* input : inputs) {
      if (placed->numel() == 0) placed = input;
      if (input->dtype() != dtype || (input->numel() != 0 && input->place() != placed->place())) {
        fail("the tensors differ in dtype or device");
      }
      inputs_[count] = contiguous_of(*input);
      shared_.inputs[count] = describe(inputs_[count]);
      ++count;
    }
    place_ = place_of(*placed);
  }

  // The result has its values after run().
  Tensor add(pn_part part, const phi::DDim& dims, DataType dtype) {
    const Tensor result = allocate(dims, dtype, place_);
    if (result.numel() == 0) return result;
    results_[count_] = result;
    calls_[count_] = shared_;
    calls_[count_].part = part;
    calls_[count_++].output = describe(result);
    return result;
  }

  void run() const {
    if (count_ == 0) return;
    if (const char* error = run_on(results_[0], calls_, count_)) fail(error);
  }

 private:
  void fail(const char* error) const { pn::fail(kOperatorNames[shared_.op], error); }

  pn_call shared_, calls_[PN_MAX_CALLS];
  Tensor inputs_[PN_MAX_INPUTS], results_[PN_MAX_CALLS];
  phi::Place place_;
  int count_ = 0;
};

}  // namespace pn
