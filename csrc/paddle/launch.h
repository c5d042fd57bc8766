// Runs one part of an operator on Paddle's tensors, with Paddle's threads or on Paddle's stream.
#pragma once

#include <dlfcn.h>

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

inline const char* run_on(const phi::Place& place, const pn_call& call, const Tensor& result) {
  if (place.GetType() == phi::AllocationType::CPU) {
    static const int isa = pn_cpu_best_isa();
    return pn_cpu_run(&call, isa, parallel_for);
  }
  if (place.GetType() != phi::AllocationType::GPU) return "no kernel for this device";
  void* const run = dlsym(RTLD_DEFAULT, "pn_run_on_paddle_stream");
  if (!run)
    return "the CUDA kernels are not loaded; run this under paddle_numerics.backend('native')";
  return reinterpret_cast<decltype(&pn_run_on_paddle_stream)>(run)(&call, &result);
}

// Python checks all this too, but a saved model comes here without it.
inline void check_operands(int op, const Tensor& x, const Tensor& y) {
  const char* const name = kOperatorNames[op];
  for (const Tensor* operand : {&x, &y}) {
    if (!operand->is_dense_tensor() || (operand->numel() != 0 && !operand->initialized())) {
      PN_THROW(InvalidArgument, "%s(): an operand is not a dense tensor that holds data", name);
    }
  }
  if (x.dtype() != y.dtype()) PN_THROW(InvalidArgument, "%s(): the operands differ in dtype", name);
  if (!broadcastable(x.dims(), y.dims())) {
    PN_THROW(InvalidArgument, "%s(): shapes [%s] and [%s] do not broadcast", name,
             x.dims().to_str(), y.dims().to_str());
  }
}

// An empty tensor may have no memory, and then has no place.
inline phi::Place place_of(const Tensor& tensor) {
  return dense(tensor).Holder() ? tensor.place() : phi::CPUPlace();
}

inline Tensor compute(int op, pn_part part, std::initializer_list<const Tensor*> inputs,
                      const phi::DDim& dims, DataType dtype) {
  const Tensor* first = *inputs.begin();
  const Tensor* placed = first;
  pn_call call = {op, part, dtype_code(first->dtype()), {}, {}};
  Tensor copies[PN_MAX_INPUTS];
  int count = 0;
  for (const Tensor* input : inputs) {
    if (placed->numel() == 0) placed = input;
    if (input->dtype() != first->dtype() ||
        (input->numel() != 0 && input->place() != placed->place())) {
      PN_THROW(InvalidArgument, "%s(): the tensors differ in dtype or device", kOperatorNames[op]);
    }
    // Paddle does this itself, but not for a double gradient.
    if (input->numel() != 0 && !dense(*input).meta().is_contiguous()) {
      copies[count] = Tensor(*input).contiguous();
      input = &copies[count];
    }
    call.inputs[count++] = describe(*input);
  }
  const phi::Place place = place_of(*placed);
  Tensor result = allocate(dims, dtype, place);
  if (result.numel() == 0) return result;
  call.output = describe(result);
  if (const char* error = run_on(place, call, result)) {
    PN_THROW(InvalidArgument, "%s(): %s", kOperatorNames[op], error);
  }
  return result;
}

}  // namespace pn
