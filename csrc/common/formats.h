// Float dtypes that are known only as the program runs.
#pragma once

#include "pn_kernels.h"
#include "scalar/convert.h"

namespace pn {
namespace {

PN_FUNCTION int size_of_dtype(int dtype) {
  return dtype == PN_FLOAT64 ? 8 : dtype == PN_FLOAT32 ? 4 : 2;
}

// Calls visit(format, the tensor's elements). Code in float32 never meets a float64 tensor.
template <class Number, class Tensor, class Visit>
PN_FUNCTION void with_format(const Tensor& tensor, Visit visit) {
  const auto as = [&](auto format) PN_INLINED {
    visit(format, reinterpret_cast<typename decltype(format)::Bits*>(tensor.data));
  };
  if (tensor.dtype == PN_BFLOAT16) return as(BFloat16());
  if (tensor.dtype == PN_FLOAT16) return as(Float16());
  if (kIsSingle<Number> || tensor.dtype == PN_FLOAT32) return as(Float32());
  as(FormatOf<Number>());
}

}  // namespace
}  // namespace pn
