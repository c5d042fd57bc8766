// Reads and writes packs of tensors that may be broadcast or misaligned.
#pragma once

#include "cuda/packs.h"
#include "elementwise/cuda/arguments.h"

namespace pn {
namespace {

template <int kCount>
PN_FUNCTION void find_offsets(const Offsets& offsets, uint32_t (&indices)[kCount],
                              uint32_t (&results)[kCount]) {
  const auto take = [&](const Offsets::Step step) {
    PN_EACH(i, kCount) results[i] += (indices[i] = step.divider(indices[i])) * step.weight;
  };
  PN_EACH(i, kCount) results[i] = indices[i] * offsets.inner_stride;
  take(offsets.steps[0]);
  PN_ROLLED
  for (int step = 1; step < offsets.step_count; ++step) take(offsets.steps[step]);
}

PN_FUNCTION uint32_t offset_of(const Offsets& offsets, uint32_t index) {
  uint32_t indices[] = {index}, results[1];
  find_offsets(offsets, indices, results);
  return results[0];
}

// The elements at the positions from `first` on, for any broadcast and alignment. Lanes from `end`
// on repeat the last element.
template <class Element, int kLanes, class P = Pack<Element, kLanes>>
PN_FUNCTION P read(const Operand& operand, uint32_t first, uint32_t end) {
  const Offsets& offsets = operand.offsets;
  const Element* const data = static_cast<const Element*>(operand.data);
  if (all(first < operand.plain_end, first % kLanes == 0)) {
    return load(reinterpret_cast<const P*>(data + first));
  }
  const uint32_t row = offsets.steps[0].divider(first), last = first + (kLanes - 1);
  if (all(last - row * offsets.inner_extent < offsets.inner_extent, last < end)) {
    const Element* const from = data + offset_of(offsets, first);
    if (offsets.inner_stride == 0) return P::of([only = *from](int) { return only; });
    if (P::fits(from)) return load(reinterpret_cast<const P*>(from));
    return P::of([&](int i) { return from[i]; });
  }
  uint32_t positions[kLanes], places[kLanes];
  PN_EACH(i, kLanes) positions[i] = lower_bits(first + i, end - 1);
  find_offsets(offsets, positions, places);
  return P::of([&](int i) { return data[places[i]]; });
}

// The first `count` lanes, or all if there are fewer.
template <class Element, int kLanes>
PN_FUNCTION void write(Element* to, const Pack<Element, kLanes>& pack, uint32_t count) {
  if (all(count >= kLanes, pack.fits(to))) {
    *reinterpret_cast<Pack<Element, kLanes>*>(to) = pack;
  } else {
    PN_EACH(i, kLanes) if (uint32_t(i) < count) to[i] = pack[i];
  }
}

}  // namespace
}  // namespace pn
