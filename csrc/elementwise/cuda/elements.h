// The thread body of all that is rare: second derivatives, and sums of no terms or of too many for
// 32 bits. One kernel serves every operator, an element at a time, as packs would take long to
// compile.
#pragma once

#include "elementwise/cuda/sums.h"

namespace pn {
namespace {

template <class F>
struct Elements {
  using Arguments = ElementArguments;
  using Index = int64_t;
  using T = Wide<F>;

  template <class Op, pn_kind kKind>
  static PN_FUNCTION T part_of(int part, const T (&in)[PN_MAX_INPUTS]) {
    if constexpr (kKind == PN_DIFFERENTIABLE && takes_format<Op, F>()) {
      switch (part) {
#define PN_CASE(part) \
  case part:          \
    return KernelFor<Op, part, F>::apply(in[0], in[1], in[2], in[3], in[4]);
        PN_CASE(PN_GRAD_X)
        PN_CASE(PN_GRAD_Y)
        PN_CASE(PN_SECOND_X)
        PN_CASE(PN_SECOND_Y)
        PN_CASE(PN_SECOND_G)
#undef PN_CASE
      }
    }
    return (void)part, (void)in, not_a_number<T>();
  }

  static PN_FUNCTION T at(const Arguments& a, int64_t position) {
    T in[PN_MAX_INPUTS] = {};
    PN_EACH(i, PN_MAX_INPUTS) {
      const auto* const data = static_cast<const typename F::Bits*>(a.inputs[i]);
      if (i < a.input_count) in[i] = widen_quickly<F>(data[a.plan.inputs[i].offset(position)]);
    }
    switch (a.op) {
#define PN_CASE(name, Op, operands, kind) \
  case PN_OP_##name:                      \
    return part_of<Op, kind>(a.part, in);
      PN_OPERATORS(PN_CASE)
#undef PN_CASE
    }
    return not_a_number<T>();
  }

  static PN_FUNCTION void run(const Arguments& a, Index thread) {
    const Slices& s = a.slices;
    if (thread >= s.outputs * s.slices) return;
    const bool sums = s.outputs != a.plan.positions;
    int64_t element = thread, slice = 0, terms = 1;
    if (sums) {
      // Neighbouring threads read neighbouring memory.
      const bool across = a.plan.output.strides[0] != 0;
      element = across ? thread % s.outputs : thread / s.slices;
      slice = across ? thread / s.outputs : thread % s.slices;
      terms = a.plan.positions / s.outputs;
    }
    Sum sum = {0, 0};
    for (int64_t term = slice; term < terms; term += s.slices) {
      const T value = at(a, sums ? a.plan.output.position(element, term) : element);
      if (!sums) {  // a sum would lose the sign of a zero
        static_cast<typename F::Bits*>(s.output)[element] = narrow<F>(value);
        return;
      }
      sum = plus(sum, double(value));
    }
    store_slice<F>(s, slice, element, sum);
  }
};

}  // namespace
}  // namespace pn
