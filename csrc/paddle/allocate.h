// Memory for results. On a large tensor, page faults cost more than the arithmetic does.
#pragma once

#include <stdlib.h>
#include <sys/mman.h>

#include "paddle/gpu.h"

namespace pn {

constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;
// glibc hands out fresh pages for a block of the first size or more, unless it can reuse a freed
// one. It never does that from the second size on, nor for the aligned blocks that Paddle asks for.
constexpr size_t kLargeBlock = 128 << 10, kAlwaysFresh = 32 << 20;

inline uintptr_t round_up(uintptr_t value, size_t step) { return (value + step - 1) / step * step; }

// As NumPy does it: a plain malloc, and advice to use huge pages, which may be refused.
inline std::shared_ptr<phi::Allocation> allocate_large(size_t bytes) {
  const size_t alignment = bytes < kAlwaysFresh ? kCacheLine : kHugePage;
  void* const block = malloc(bytes + alignment);
  if (!block) PN_THROW(ResourceExhausted, "cannot allocate %d bytes for the result", bytes);
  const uintptr_t data = round_up(uintptr_t(block), alignment);
  if (bytes >= 2 * kHugePage) {
    const uintptr_t begin = round_up(data, kHugePage), end = (data + bytes) / kHugePage * kHugePage;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
  return {new phi::Allocation(reinterpret_cast<void*>(data), bytes, phi::CPUPlace()),
          [block](phi::Allocation* allocation) {
            delete allocation;
            free(block);
          }};
}

// Not paddle::empty, which lacks some dtypes and costs a kernel lookup.
inline Tensor allocate(const phi::DDim& dims, DataType dtype, const phi::Place& place) {
  const phi::DenseTensorMeta meta(dtype, dims);
  const size_t bytes = common::product(dims) * phi::SizeOf(dtype);
  if (!is_cpu(place)) {
    const auto result = std::make_shared<phi::DenseTensor>();
    result->set_meta(meta);
    context_of(place).Alloc(result.get(), dtype);
    return Tensor(result);
  }
  if (bytes == 0) {  // as Paddle's own, or the two kinds could not be added up in one gradient
    const auto nothing = std::make_shared<phi::Allocation>(nullptr, 0, place);
    return Tensor(std::make_shared<phi::DenseTensor>(nothing, meta));
  }
  if (bytes >= kLargeBlock) {
    return Tensor(std::make_shared<phi::DenseTensor>(allocate_large(bytes), meta));
  }
  return Tensor(std::make_shared<phi::DenseTensor>(paddle::GetAllocator(place), meta));
}

}  // namespace pn
