// Finds the kernel for an operator, a part and a dtype. A kernel is a type with
//   In, Out     the element types that it reads and writes
//   kOperands   how many the operator has
//   kInputs     how many of (x, y, g, ggx, ggy) it is given
//   kArithmetic whether In and Out are the Wide type of the format, rather than its bits
//   apply       the function of one element; if kArithmetic, also of a Vector of them
//   shortcut    if kHasShortcut, a cheaper one that may not apply
#pragma once

#include "elementwise/math/binary_logits.h"
#include "elementwise/math/densities.h"
#include "elementwise/math/expm1mx.h"
#include "elementwise/math/logarithmic.h"
#include "elementwise/math/representation.h"
#include "pn_kernels.h"
#include "scalar/convert.h"

namespace pn {
namespace {

// A zero weight means that no gradient came this way, even if the slope is infinite.
template <class T>
PN_FUNCTION Scaled<T> weighted(T weight, Scaled<T> slope) {
  return zero_scaled_where(weight == 0, scaled(weight) * slope);
}

template <class Op, int kPart, class = void>
constexpr bool kOffersShortcut = false;
template <class Op>
constexpr bool kOffersShortcut<Op, PN_VALUE, decltype(void(Op::shortcut(0.0, 0.0)))> = true;
template <class Op>
constexpr bool kOffersShortcut<Op, PN_GRAD_X, decltype(void(Op::shortcut_grad_x(0.0, 0.0, 0.0)))> =
    true;
template <class Op>
constexpr bool kOffersShortcut<Op, PN_GRAD_Y, decltype(void(Op::shortcut_grad_y(0.0, 0.0, 0.0)))> =
    true;

template <class Op, class = void>
constexpr bool kOpLeavesProductUnchecked = false;
template <class Op>
constexpr bool kOpLeavesProductUnchecked<Op, std::enable_if_t<Op::kLeavesProductUnchecked>> = true;

// An operator that has kTakesFloat computes only in float64, and takes no half types.
template <class Op, class = void>
constexpr bool kNeedsFloat64 = false;
template <class Op>
constexpr bool kNeedsFloat64<Op, decltype(void(Op::kTakesFloat))> = true;

template <class Op, class F>
PN_FUNCTION constexpr bool takes_format() {
  if constexpr (kNeedsFloat64<Op>) {
    return std::is_same_v<F, Float64> || (Op::kTakesFloat && std::is_same_v<F, Float32>);
  } else {
    return F::kIsFloat && sizeof(typename F::Bits) > 1;
  }
}

template <class Op>
constexpr int kOperandsOf = 0;
#define PN_COUNT(name, Op, operands, kind) \
  template <>                              \
  constexpr int kOperandsOf<Op> = operands;
PN_OPERATORS(PN_COUNT)
#undef PN_COUNT

template <class Op, int kPart, class Element, int kOperandCount>
struct ArithmeticKernel {
  template <int kOtherPart>
  using Sibling = ArithmeticKernel<Op, kOtherPart, Element, kOperandCount>;
  using In = Element;
  using Out = Element;
  static constexpr int kOperands = kOperandCount;
  static constexpr int kInputs = kPart == PN_VALUE ? 2 : kPart <= PN_GRAD_Y ? 3 : 5;
  static constexpr bool kArithmetic = true;
  static constexpr bool kHasShortcut = kOffersShortcut<Op, kPart>;
  static constexpr bool kLeavesProductUnchecked =
      kOpLeavesProductUnchecked<Op> && kPart != PN_GRAD_Y;

  template <class T>
  static PN_FUNCTION Shortcut<T> shortcut(T x, T y, [[maybe_unused]] T g) {
    if constexpr (kPart == PN_VALUE) {
      return Op::shortcut(x, y);
    } else if constexpr (kPart == PN_GRAD_X) {
      return Op::shortcut_grad_x(x, y, g);
    } else {
      return Op::shortcut_grad_y(x, y, g);
    }
  }

  template <class T>
  static PN_FUNCTION T apply(T x, T y, [[maybe_unused]] T g, [[maybe_unused]] T ggx,
                             [[maybe_unused]] T ggy) {
    if constexpr (kPart == PN_VALUE) {
      return Op::value(x, y);
    } else if constexpr (kPart == PN_GRAD_X) {
      return Op::grad_x(x, y, g);
    } else if constexpr (kPart == PN_GRAD_Y) {
      return Op::grad_y(x, y, g);
    } else if constexpr (kPart == PN_SECOND_G) {
      return zero_where(ggx == 0, Op::grad_x(x, y, ggx)) +
             zero_where(ggy == 0, Op::grad_y(x, y, ggy));
    } else {
      const Curvature<T> c = Op::curvature(x, y);
      const Scaled<T> via_x = kPart == PN_SECOND_X ? c.xx : c.xy;
      const Scaled<T> via_y = kPart == PN_SECOND_X ? c.xy : c.yy;
      return plain(weighted(g, weighted(ggx, via_x) + weighted(ggy, via_y)));
    }
  }
};

// Runs a kernel of float64 on float32 tensors.
template <class K>
struct InFloat64 : K {
  template <int kOtherPart>
  using Sibling = InFloat64<typename K::template Sibling<kOtherPart>>;
  using In = float;
  using Out = float;

  static PN_FUNCTION float apply(float x, float y, float g, float ggx, float ggy) {
    return float(K::template apply<double>(x, y, g, ggx, ggy));
  }
};

template <class Op, int kPart, class F>
using KernelFor = std::conditional_t<
    kNeedsFloat64<Op> && std::is_same_v<F, Float32>,
    InFloat64<ArithmeticKernel<Op, kPart, double, kOperandsOf<Op>>>,
    ArithmeticKernel<std::conditional_t<sizeof(typename F::Bits) == 2,
                                        typename ForHalf<Op, kPart == PN_VALUE>::Type, Op>,
                     kPart, Wide<F>, kOperandsOf<Op>>>;

template <class Op, class F>
struct BitsKernel {
  using In = typename F::Bits;
  using Out = decltype(Op::template value<F>(In(), In()));
  static constexpr int kOperands = kOperandsOf<Op>, kInputs = 2;
  static constexpr bool kArithmetic = false;
  static constexpr bool kHasShortcut = false;

  static PN_FUNCTION Out apply(In x, In y, In, In, In) { return Op::template value<F>(x, y); }
};

// The element type of the tensor that kernel K fills, for inputs of format F.
template <class K, class F>
using ResultOf = std::conditional_t<K::kArithmetic, typename F::Bits, typename K::Out>;

template <class Op, pn_kind kKind, class F, class Visitor>
bool visit_part(int part, Visitor& visitor) {
  const auto found = [&](auto kernel) { return visitor(kernel, F()), true; };
  if constexpr (kKind != PN_DIFFERENTIABLE) {
    if constexpr (Op::template kTakes<F>) return part == PN_VALUE && found(BitsKernel<Op, F>());
  } else if constexpr (takes_format<Op, F>()) {
    switch (part) {
#define PN_CASE(part) \
  case part:          \
    return found(KernelFor<Op, part, F>());
      PN_CASE(PN_VALUE)
      PN_CASE(PN_GRAD_X)
      PN_CASE(PN_GRAD_Y)
      PN_CASE(PN_SECOND_X)
      PN_CASE(PN_SECOND_Y)
      PN_CASE(PN_SECOND_G)
#undef PN_CASE
    }
  }
  return (void)found, (void)part, false;
}

template <class F, class Visitor>
bool visit_operator(const pn_call& call, Visitor visitor) {
  switch (call.op) {
#define PN_CASE(name, Op, operands, kind) \
  case PN_OP_##name:                      \
    return visit_part<Op, kind, F>(call.part, visitor);
    PN_OPERATORS(PN_CASE)
#undef PN_CASE
  }
  return false;
}

#define PN_CASE(dtype, ...) \
  case dtype:               \
    return visit_operator<__VA_ARGS__>(call, visitor);

template <class Visitor>
bool visit_without_arithmetic(const pn_call& call, Visitor visitor) {
  switch (call.dtype) {
    PN_CASE(PN_FLOAT8_E4M3FN, Float8E4M3FN)
    PN_CASE(PN_FLOAT8_E5M2, Float8E5M2)
    PN_CASE(PN_INT8, Integer<uint8_t, true>)
    PN_CASE(PN_INT16, Integer<uint16_t, true>)
    PN_CASE(PN_INT32, Integer<uint32_t, true>)
    PN_CASE(PN_INT64, Integer<uint64_t, true>)
    PN_CASE(PN_UINT8, Integer<uint8_t, false>)
  }
  return false;
}

// Calls visitor(kernel, format) and returns true, if there is a kernel for this call.
template <class Visitor>
bool visit_kernel(const pn_call& call, Visitor visitor) {
  switch (call.dtype) {
    PN_CASE(PN_FLOAT16, Float16)
    PN_CASE(PN_BFLOAT16, BFloat16)
    PN_CASE(PN_FLOAT32, Float32)
    PN_CASE(PN_FLOAT64, Float64)
  }
  return visit_without_arithmetic(call, visitor);
}

#undef PN_CASE

}  // namespace
}  // namespace pn
