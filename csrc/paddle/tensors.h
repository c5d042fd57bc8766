// Paddle's tensors, as the kernel libraries see them.
#pragma once

#include <memory>
#include <vector>

#include "paddle/common/enforce.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/api/include/tensor.h"
#include "paddle/phi/core/dense_tensor.h"
#include "pn_kernels.h"

// Any other kind of exception aborts the process, as does one thrown outside a kernel.
#define PN_THROW(kind, ...) PADDLE_THROW(common::errors::kind(__VA_ARGS__))

namespace pn {

using paddle::Tensor;
using phi::DataType;

inline phi::DenseTensor& dense(const Tensor& tensor) {
  return static_cast<phi::DenseTensor&>(*tensor.impl());
}

// An empty or missing tensor may have no memory, and then has no place.
inline phi::Place place_of(const Tensor& tensor) {
  const bool has_memory = tensor.defined() && tensor.is_dense_tensor() && dense(tensor).Holder();
  // recompute gives an empty tensor back with no place.
  const bool has_place = has_memory && tensor.place().GetType() != phi::AllocationType::UNDEFINED;
  return has_place ? tensor.place() : phi::CPUPlace();
}

inline bool is_cpu(const phi::Place& place) { return place.GetType() == phi::AllocationType::CPU; }

// Paddle makes a kernel's inputs contiguous, but not those of a second-order one.
inline Tensor contiguous_of(const Tensor& tensor) {
  if (tensor.numel() == 0 || dense(tensor).meta().is_contiguous()) return tensor;
  return Tensor(tensor).contiguous();
}

inline pn_tensor describe(const Tensor& tensor) {
  const phi::DDim& dims = tensor.dims();
  return {tensor.numel() == 0 ? nullptr : dense(tensor).data(), dims.Get(), dims.size()};
}

inline int dtype_code(DataType dtype) {
  switch (dtype) {
#define PN_CASE(name)  \
  case DataType::name: \
    return PN_##name;
    PN_CASE(FLOAT16)
    PN_CASE(BFLOAT16)
    PN_CASE(FLOAT32)
    PN_CASE(FLOAT64)
    PN_CASE(FLOAT8_E4M3FN)
    PN_CASE(FLOAT8_E5M2)
    PN_CASE(INT8)
    PN_CASE(INT16)
    PN_CASE(INT32)
    PN_CASE(INT64)
    PN_CASE(UINT8)
#undef PN_CASE
    case DataType::BOOL:
      return PN_UINT8;
    default:
      return PN_DTYPE_COUNT;
  }
}

// The shape that two broadcast to, if they do. -1 is an extent that a graph does not know yet.
inline std::vector<int64_t> broadcast(std::vector<int64_t> a, std::vector<int64_t> b) {
  if (a.size() < b.size()) a.swap(b);
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = a[a.size() - b.size() + i];
    if (extent == 1 || (extent == -1 && b[i] != 1)) extent = b[i];
  }
  return a;
}

inline bool broadcastable(const phi::DDim& a, const phi::DDim& b) {
  for (int i = a.size() - 1, j = b.size() - 1; i >= 0 && j >= 0; --i, --j) {
    if (a[i] != b[j] && a[i] != 1 && b[j] != 1) return false;
  }
  return true;
}

}  // namespace pn
