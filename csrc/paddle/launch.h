// Runs an operator on Paddle's tensors, with Paddle's threads or on Paddle's stream.
#pragma once

#include <functional>
#include <initializer_list>

#include "paddle/allocate.h"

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

inline void fail(const char* name, const char* error) {
  if (std::string(error) == PN_OUT_OF_MEMORY) PN_THROW(ResourceExhausted, "%s(): %s", name, error);
  PN_THROW(InvalidArgument, "%s(): %s", name, error);
}

template <class Prepare, class Run>
void run_on_gpu(const char* name, const phi::Place& place, Prepare prepare, Run run) {
  size_t bytes;
  if (const char* error = prepare(&bytes)) fail(name, error);
  // It may be freed at once: the context hands its memory only to later work on the same stream.
  const Tensor workspace = bytes ? allocate({int64_t(bytes)}, DataType::UINT8, place) : Tensor();
  if (const char* error =
          run(bytes ? describe(workspace).data : nullptr, gpu().stream_of(&context_of(place)))) {
    PN_THROW(External, "%s(): CUDA error: %s", name, error);
  }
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

// One or more parts of an operator on the same inputs.
class Launch {
 public:
  Launch(int op, std::initializer_list<std::reference_wrapper<const Tensor>> inputs)
      : place_(place_to_run(inputs)) {
    const DataType dtype = inputs.begin()->get().dtype();
    shared_ = {op, PN_VALUE, dtype_code(dtype), {}, {}};
    int count = 0;
    for (const Tensor& given : inputs) {
      const Tensor& input = inputs_[count] = moved_to(place_, contiguous_of(given));
      if (input.dtype() != dtype || (input.numel() != 0 && input.place() != place_)) {
        fail("the tensors differ in dtype or device");
      }
      shared_.inputs[count++] = describe(input);
    }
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
    if (is_gpu(place_)) {
      return run_on_gpu(
          kOperatorNames[shared_.op], place_,
          [&](size_t* bytes) { return gpu().prepare(calls_, count_, bytes); },
          [&](void* workspace, void* stream) {
            return gpu().run(calls_, count_, workspace, stream);
          });
    }
    if (!is_cpu(place_)) fail("no kernel for this device");
    static const int isa = pn_cpu_best_isa();
    if (const char* error = pn_cpu_run(calls_, count_, isa, parallel_for)) fail(error);
  }

 private:
  void fail(const char* error) const { pn::fail(kOperatorNames[shared_.op], error); }

  pn_call shared_, calls_[PN_MAX_CALLS];
  Tensor inputs_[PN_MAX_INPUTS], results_[PN_MAX_CALLS];
  phi::Place place_;
  int count_ = 0;
};

}  // namespace pn
