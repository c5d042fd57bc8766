// The thread bodies of the gradient of a broadcast operand. arguments.h says how it is cut up.
#pragma once

#include "elementwise/cuda/map.h"

namespace pn {
namespace {

template <class F>
PN_FUNCTION void store_total(const Slices& slices, int64_t element, Sum sum) {
  static_cast<typename F::Bits*>(slices.output)[element] = narrow<F>(Wide<F>(total(sum)));
}

template <class F>
PN_FUNCTION void store_slice(const Slices& slices, int64_t slice, int64_t element, Sum sum) {
  if (slices.slices == 1) return store_total<F>(slices, element, sum);
  slices.data[slice * slices.outputs + element] = sum;
}

// Sums one gradient, and stores the other from the same reading if that is wanted.
template <class F, class OfX, class OfY>
struct SumPacks {
  using Arguments = SumArguments;
  using Index = uint32_t;
  using In = Inputs<OfX, F>;
  static constexpr int kLanes = In::kLanes, kResidentBlocks = 2;

  static PN_FUNCTION void add(const Arguments& a, uint32_t first, uint32_t count,
                              Sum (&sums)[kLanes]) {
    const In in = In::at(a.map, first);
    Wide<F> terms[kLanes] = {};
    const auto take = [&](auto kernel, int which) {
      auto* const output = static_cast<typename F::Bits*>(a.map.outputs[which]);
      if (!output && which != a.summed) return;
      Wide<F> values[kLanes];
      in.template compute<decltype(kernel)>(values);
      if (output) return write(output + first, narrow_pack<F>(values), count);
      PN_EACH(i, kLanes) terms[i] = values[i];
    };
    take(OfX(), 0);
    take(OfY(), 1);
    if (count < kLanes) {
      PN_EACH(i, kLanes) terms[i] = zero_where(uint32_t(i) >= count, terms[i]);
    }
    PN_EACH(i, kLanes) sums[i] = plus(sums[i], double(terms[i]));
  }

  static PN_FUNCTION void run(const Arguments& a, Index thread) {
    const uint32_t packs = (a.width + kLanes - 1) / kLanes, pack = thread % packs;
    const uint32_t line = thread / packs % a.lines, team = thread / packs / a.lines;
    if (team >= a.teams) return;
    const uint32_t start = pack * kLanes, lanes = a.width - start;
    const uint32_t line_start = offset_of(a.line_start, line);

    Sum sums[kLanes] = {};
    PN_ROLLED
    for (uint32_t range = team; range < a.ranges; range += a.teams) {
      const uint32_t span_start = line_start + offset_of(a.range_start, range);
      PN_ROLLED
      for (uint32_t at = start; at < a.span; at += a.width) {
        add(a, span_start + at, lower_bits(lanes, a.span - at), sums);
      }
    }

    if (a.columns == 1) {  // all lanes belong to one output
      PN_EACH(i, kLanes - 1) sums[0] = plus(sums[0], sums[i + 1]);
      return store_slice<F>(a.slices, team * packs + pack, line, sums[0]);
    }
    const uint32_t first_slice = team * a.by_columns(a.width);
    PN_EACH(i, kLanes) {
      if (uint32_t(i) >= lanes) return;
      const uint32_t row = a.by_columns(start + i), column = start + i - row * a.columns;
      store_slice<F>(a.slices, first_slice + row, line * a.columns + column, sums[i]);
    }
  }
};

// Folds the slices into the first `remaining`. The fold that leaves one stores the result.
template <class F>
struct Fold {
  using Arguments = FoldArguments;
  using Index = int64_t;

  static PN_FUNCTION void run(const Arguments& a, Index thread) {
    const Slices& s = a.slices;
    const int64_t step = s.outputs * a.remaining;
    if (thread >= step) return;
    Sum sum = s.data[thread];
    for (int64_t i = thread + step; i < s.outputs * s.slices; i += step) sum = plus(sum, s.data[i]);
    if (a.remaining == 1) return store_total<F>(s, thread, sum);
    s.data[thread] = sum;
  }
};

}  // namespace
}  // namespace pn
