// Seeded random steps of a tile. Whether the results are right is for the Python tests.
#pragma once

#include <numeric>

#include "checks/cases.h"
#include "common/formats.h"

namespace pn {
namespace {

struct TileCase {
  pn_tile_call call;
  std::vector<Array> arrays;  // `from`, `to` and `beside`

  // The bits that run(call) leaves, with every NaN made the same. The arrays are then restored.
  template <class Run>
  Results results_of(Run run) const {
    std::vector<std::vector<char>> before;
    for (const Array& each : arrays) before.emplace_back(each.data(), each.data() + each.bytes);
    run(call);
    Results results;
    for (int64_t i = 0; i < count_of(arrays[1].shape); ++i) {
      results.push_back(arrays[1].get(i));
      if (call.step == PN_CHECKSUM) continue;
      with_format<double>(call.to, [&](auto format, const auto* data) {
        if (is_nan(widen<decltype(format)>(data[i]))) results.back() = ~uint64_t(0);
      });
    }
    // Only the total of a checksum is the same everywhere.
    if (call.step == PN_CHECKSUM)
      results = {std::accumulate(results.begin(), results.end(), uint64_t(0))};
    for (int64_t i = 0; i < count_of(arrays[2].shape); ++i) results.push_back(arrays[2].get(i));
    for (size_t i = 0; i < arrays.size(); ++i)
      std::copy(before[i].begin(), before[i].end(), arrays[i].data());
    return results;
  }
};

inline TileCase make_tile_case(Generator& generator, int step) {
  TileCase c = {};
  pn_tile_call& call = c.call;
  const auto below = [&](int64_t bound) { return generator.below(bound); };
  const auto floats = [&](pn_matrix& matrix, int dtype, int64_t count) {
    const Kind kind = *find_kind(PN_OP_xlogy, PN_VALUE, dtype);
    const Array& array = c.arrays.emplace_back(Shape{count}, kind.input_size, below(4));
    const int wildness = int(below(4));
    for (int64_t i = 0; i < count; ++i) array.set(i, generator.value(kind, wildness, true));
    matrix.data = count ? array.data() : nullptr, matrix.dtype = dtype;
  };
  const auto integers = [&](pn_matrix& matrix, int64_t count, auto next) {
    const Array& array = c.arrays.emplace_back(Shape{count}, 8, 0);
    for (int64_t i = 0; i < count; ++i) array.set(i, next());
    matrix.data = count ? array.data() : nullptr, matrix.dtype = PN_INT64;
  };

  const int64_t rows = call.rows = 1 + below(40), columns = call.columns = 1 + below(700);
  const int dtype = int(below(4)), wide = std::max<int>(dtype, PN_FLOAT32);
  const int64_t stride = step <= PN_ADD ? 1 + below(2) : 1, length = columns * stride + below(3);
  call.step = step, call.cap = 2.5, call.count = 1 + below(20), call.first_class = below(9);
  call.from = {nullptr, 0, length, stride};
  call.to = call.beside = {nullptr, 0, columns, 1};
  floats(call.from, dtype, step == PN_CHECKSUM ? columns : rows * length);
  if (step <= PN_ADD) {
    floats(call.to, int(below(4)), rows * columns);
    integers(call.beside, rows * below(2), [&] { return below(rows + 1) - 1; });
  } else if (step == PN_CAP) {
    floats(call.to, wide, rows * columns);
    floats(call.beside, dtype, columns * below(2)), call.beside.row_stride = 0;
  } else if (step == PN_UNCAP) {
    floats(call.to, int(below(4)), rows * columns);
    floats(call.beside, wide, rows * columns);
  } else if (step == PN_PICK) {
    floats(call.to, dtype, rows * call.count);
    integers(call.beside, rows * call.count, [&] { return below(columns + 20) - 5; });
  } else if (step == PN_HIGHEST) {
    floats(call.to, wide, rows * call.count);
    for (int64_t i = 0; i < rows * call.count; ++i)
      c.arrays[1].set(i, wide == PN_FLOAT64 ? to_bits(-HUGE_VAL) : to_bits(-HUGE_VALF));
    integers(call.beside, rows * call.count, [] { return INT64_MAX; });
  } else {
    integers(call.to, rows, [] { return 0; }), integers(call.beside, 0, [] { return 0; });
  }
  return c;
}

// Requires the CPU's bits from run_on_gpu(case, call), and returns the number of calls.
template <class Run>
int compare_tile_steps(Generator& generator, Run run_on_gpu) {
  constexpr int kRounds = 40;
  int calls = 0;
  for (int step = 0; step <= PN_CHECKSUM; ++step) {
    for (int round = 0; round < kRounds; ++round, ++calls) {
      const TileCase c = make_tile_case(generator, step);
      const Results expected =
          c.results_of([](const pn_tile_call& call) { pn_cpu_run_tile(&call, backwards); });
      if (c.results_of([&](const pn_tile_call& call) { run_on_gpu(c, call); }) == expected)
        continue;
      printf("Step %d, from dtype %d to %d. ", step, c.call.from.dtype, c.call.to.dtype);
      require_success("a step of a tile differs from the CPU's");
    }
  }
  return calls;
}

}  // namespace
}  // namespace pn
