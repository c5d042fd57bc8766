// Seeded random calls of every kernel, the same on every platform.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <memory>
#include <random>
#include <vector>

#include "checks/kinds.h"
#include "cpu/float_mode.h"

namespace pn {
namespace {

using Shape = std::vector<int64_t>;
using Results = std::vector<uint64_t>;

inline int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

// It starts `skew` bytes past an aligned address, and ends where its allocation does, so that
// AddressSanitizer sees any overrun.
struct Array {
  Shape shape;
  size_t element_size, bytes, skew;
  std::unique_ptr<char, decltype(&free)> memory;

  Array(Shape extents, size_t size, size_t skew_elements)
      : shape(std::move(extents)),
        element_size(size),
        bytes(count_of(shape) * size),
        skew(skew_elements * size),
        memory(static_cast<char*>(malloc(bytes + skew ? bytes + skew : 1)), free) {}

  char* data() const { return memory.get() + skew; }
  pn_tensor tensor() const { return {data(), shape.data(), int(shape.size())}; }

  template <class Visit>
  void with_element(int64_t index, Visit visit) const {
    if (element_size == 1) visit(reinterpret_cast<uint8_t*>(data())[index]);
    if (element_size == 2) visit(reinterpret_cast<uint16_t*>(data())[index]);
    if (element_size == 4) visit(reinterpret_cast<uint32_t*>(data())[index]);
    if (element_size == 8) visit(reinterpret_cast<uint64_t*>(data())[index]);
  }
  uint64_t get(int64_t index) const {
    uint64_t bits = 0;
    return with_element(index, [&](auto& element) { bits = element; }), bits;
  }
  void set(int64_t index, uint64_t bits) const {
    with_element(index, [=](auto& element) { element = bits; });
  }
};

// One call, or those of both gradients, on the same inputs.
struct Case {
  Shape shape;  // of the broadcast
  std::vector<Array> inputs, outputs;
  std::vector<Kind> kinds;
  std::vector<pn_call> calls;

  int count() const { return int(calls.size()); }

  // Moves the outputs away, with every NaN made the same.
  Results take_results() const {
    Results results;
    for (int i = 0; i < count(); ++i) {
      const int64_t elements = count_of(outputs[i].shape);
      for (int64_t j = 0; j < elements; ++j)
        results.push_back(kinds[i].canonical(outputs[i].get(j)));
      memset(outputs[i].data(), 0x5a, outputs[i].bytes);
    }
    return results;
  }

  void require_results(const Results& expected, const char* who) const {
    const Results actual = take_results();
    for (size_t i = 0; i < expected.size(); ++i) {
      if (actual[i] == expected[i]) continue;
      printf("FAILED: %s, operator %d, part %d, dtype %d: element %zu of %zu is %llx, not %llx\n",
             who, calls[0].op, calls[0].part, calls[0].dtype, i, expected.size(),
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
  Case make(const Kind& kind, int round) {
    Case c;
    const Shape full = c.shape = round == 0   ? Shape{2 + below(3), 35001 + below(99)}
                                 : round == 1 ? Shape{2, 3, 2, 1200 + below(9), 2, 5}
                                              : small_shape();
    const bool dense = below(3) == 0, aligned = below(3) != 0;
    std::vector<Shape> shapes;
    for (int i = 0; i < kind.input_count; ++i) {
      shapes.push_back(dense ? (below(5) ? full : Shape{}) : broadcasting_to(full));
    }
    shapes[below(kind.input_count)] = full;

    c.kinds.push_back(kind);
    if (kind.part == PN_GRAD_X && round > 1 && below(2)) {
      c.kinds.push_back(*find_kind(kind.op, PN_GRAD_Y, kind.dtype));
    }
    bool sums = false;
    for (const Kind& each : c.kinds) {
      Shape result = kind.part != PN_VALUE && below(2) ? broadcasting_to(full) : full;
      if (round == 1 && kind.part != PN_VALUE) result = {3, 1, full[3], 1, 5};
      sums |= count_of(result) != count_of(full);
      c.outputs.emplace_back(result, each.output_size, aligned ? 0 : below(4));
      c.calls.push_back({each.op, each.part, each.dtype, {}, c.outputs.back().tensor()});
    }

    // Sums of wild values would overflow or not by their order, which is each path's own.
    const int wildness = sums ? 0 : int(below(4));
    for (int i = 0; i < kind.input_count; ++i) {
      const Array& input =
          c.inputs.emplace_back(shapes[i], kind.input_size, aligned ? 0 : below(4));
      for (int64_t j = count_of(shapes[i]); j-- > 0;) input.set(j, value(kind, wildness, i == 0));
      for (pn_call& call : c.calls) call.inputs[i] = input.tensor();
    }
    return c;
  }

  int64_t below(int64_t bound) { return int64_t(random_() % uint64_t(bound)); }

  // Wildness 0 is everyday input, 1 has a rare odd value, 2 is any bits and 3 special values.
  uint64_t value(const Kind& f, int wildness, bool often_zero) {
    const uint64_t bits = random_() >> (64 - 8 * f.input_size);
    if (!f.one || wildness == 2) return bits;
    if (wildness == 3 || (wildness == 1 && below(1500) == 0)) {
      const uint64_t special[] = {0,         1,         f.min_normal, f.one, f.one + 1,
                                  f.one - 1, f.top - 1, f.top,        f.nan};
      return special[below(std::size(special))] | (bits & f.sign);
    }
    if (often_zero && below(10) == 0) return 0;
    return f.one - 4 * f.min_normal + bits % (8 * f.min_normal);
  }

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

  std::mt19937_64 random_{20260101};
};

}  // namespace
}  // namespace pn
