// Seeded random calls of every kernel, the same on every platform.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include <memory>
#include <random>
#include <vector>

#include "common/catalog.h"
#include "cpu/float_mode.h"

namespace pn {
namespace {

using Shape = std::vector<int64_t>;

inline int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

// It starts `skew` bytes past an aligned address, and ends where its allocation does, so that
// AddressSanitizer sees any overrun.
struct Array {
  Shape shape;
  size_t bytes, skew;
  std::unique_ptr<char, decltype(&free)> memory;

  Array(Shape extents, size_t element_size, size_t skew_elements)
      : shape(std::move(extents)),
        bytes(count_of(shape) * element_size),
        skew(skew_elements * element_size),
        memory(static_cast<char*>(malloc(bytes + skew ? bytes + skew : 1)), free) {}

  char* data() const { return memory.get() + skew; }
  pn_tensor tensor() const { return {data(), shape.data(), int(shape.size())}; }
};

template <class K, class F>
struct Case {
  using Stored = typename F::Bits;
  using Result = ResultOf<K, F>;
  using Results = std::vector<Result>;

  std::vector<Array> arrays;  // the inputs, then the output
  Shape shape;                // of the broadcast
  pn_call call;
  bool summed;

  const Array& output() const { return arrays.back(); }

  // Moves the output away, with every NaN made the same.
  Results take_results() const {
    Results results(output().bytes / sizeof(Result));
    if (!results.empty()) memcpy(results.data(), output().data(), output().bytes);
    memset(output().data(), 0x5a, output().bytes);
    for (Result& result : results) result = canonical(result);
    return results;
  }

  static Result canonical(Result result) {
    if constexpr (K::kArithmetic) return holds_nan<F>(result) ? F::kNaN : result;
    return result;
  }

  void require_equal(const Results& actual, const Results& expected, const char* who) const {
    for (size_t i = 0; i < expected.size(); ++i) {
      if (actual[i] == expected[i]) continue;
      printf("FAILED: %s, operator %d, part %d, dtype %d: element %zu of %zu is %llx, not %llx\n",
             who, call.op, call.part, call.dtype, i, expected.size(),
             static_cast<unsigned long long>(actual[i]),
             static_cast<unsigned long long>(expected[i]));
      exit(1);
    }
  }
};

inline void require_success(const char* error) {
  if (!error) return;
  printf("FAILED: %s\n", error);
  exit(1);
}

// Flush-to-zero, and rounding toward zero.
#ifdef __x86_64__
[[maybe_unused]] constexpr uint64_t kHostileMode = kDefaultFloatMode | 0x8040 | 0x6000;
#else
[[maybe_unused]] constexpr uint64_t kHostileMode = 1 << 24 | 3 << 22;
#endif

inline void backwards(pn_task task, void* state, int64_t count) {
  while (count-- > 0) task(state, count);
}

class Generator {
 public:
  // The first rounds of each kernel are large enough for several tasks, tiles and folds.
  template <class K, class F>
  Case<K, F> make(const pn_call& kind, int round) {
    Case<K, F> c;
    c.call = kind;
    const Shape full = round == 0   ? Shape{2 + below(3), 35001 + below(99)}
                       : round == 1 ? Shape{2, 3, 2, 1200 + below(9), 2, 5}
                                    : small_shape();
    const bool dense = below(3) == 0, aligned = below(3) != 0;
    std::vector<Shape> shapes;
    for (int i = 0; i < K::kInputs; ++i) {
      shapes.push_back(dense ? (below(5) ? full : Shape{}) : broadcasting_to(full));
    }
    shapes[below(K::kInputs)] = c.shape = full;
    Shape result = kind.part != PN_VALUE && below(2) ? broadcasting_to(full) : full;
    if (round == 1 && kind.part != PN_VALUE) result = {3, 1, full[3], 1, 5};
    c.summed = count_of(result) != count_of(full);

    // Sums of wild values would overflow or not by their order, which is each path's own.
    const int wildness = c.summed ? 0 : int(below(4));
    for (int i = 0; i < K::kInputs; ++i) {
      c.arrays.emplace_back(shapes[i], sizeof(typename F::Bits), aligned ? 0 : below(4));
      auto* const values = reinterpret_cast<typename F::Bits*>(c.arrays[i].data());
      for (int64_t j = count_of(shapes[i]); j-- > 0;) values[j] = value<F>(wildness, i == 0);
    }
    c.arrays.emplace_back(result, sizeof(typename Case<K, F>::Result), aligned ? 0 : below(4));
    for (int i = 0; i < K::kInputs; ++i) c.call.inputs[i] = c.arrays[i].tensor();
    c.call.output = c.output().tensor();
    return c;
  }

  int64_t below(int64_t bound) { return int64_t(random_() % uint64_t(bound)); }

 private:
  Shape small_shape() {
    constexpr int64_t kExtents[] = {1, 1, 2, 2, 3, 3, 5, 7, 16, 33, 127, 1023, 1024, 1025, 2500};
    Shape shape;
    for (int64_t rank = below(PN_MAX_RANK + 1), count = 1; rank > 0; --rank) {
      const int64_t extent = kExtents[below(std::size(kExtents))];
      if (count * extent > 6000) continue;
      count *= extent;
      // Drawn apart, as compilers evaluate arguments in different orders.
      const int64_t place = below(shape.size() + 1);
      shape.insert(shape.begin() + place, below(80) ? extent : 0);
    }
    return shape;
  }

  Shape broadcasting_to(const Shape& full) {
    Shape shape(full.begin() + (below(2) ? 0 : below(full.size() + 1)), full.end());
    for (int64_t& extent : shape) extent = below(3) ? extent : 1;
    return shape;
  }

  // Wildness 0 is everyday input, 1 has a rare odd value, 2 is any bits and 3 special values.
  template <class F>
  typename F::Bits value(int wildness, bool often_zero) {
    using Bits = typename F::Bits;
    const Bits bits = Bits(random_());
    if constexpr (F::kIsFloat) {
      if (wildness == 3 || (wildness == 1 && below(1500) == 0)) {
        constexpr Bits kSpecial[] = {0,           1,           F::kMinNormal, F::kOne, F::kOne + 1,
                                     F::kOne - 1, F::kTop - 1, F::kTop,       F::kNaN};
        return kSpecial[below(std::size(kSpecial))] | (bits & F::kSign);
      }
      if (wildness < 2) {
        if (often_zero && below(10) == 0) return 0;
        return Bits(F::kOne - 4 * F::kMinNormal + bits % (8 * F::kMinNormal));
      }
    }
    return bits;
  }

  std::mt19937_64 random_{20260101};
};

// Calls visitor(kind, kernel, format) for every kernel there is.
template <class Visitor>
void for_each_kernel(Visitor visitor) {
  pn_call kind = {};
  for (kind.op = 0; kind.op < PN_OP_COUNT; ++kind.op) {
    for (kind.part = 0; kind.part < PN_PART_COUNT; ++kind.part) {
      for (kind.dtype = 0; kind.dtype < PN_DTYPE_COUNT; ++kind.dtype) {
        visit_kernel(kind, [&](auto kernel, auto format) { visitor(kind, kernel, format); });
      }
    }
  }
}

}  // namespace
}  // namespace pn
