// The steps that take a tile's numbers one by one: copying, adding, and the soft cap.
#pragma once

#include "common/formats.h"
#include "scalar/exp.h"

namespace pn {
namespace {

inline bool needs_double(const pn_tile_call& call) {
  return call.from.dtype == PN_FLOAT64 || call.to.dtype == PN_FLOAT64 ||
         (call.beside.data && call.beside.dtype == PN_FLOAT64);
}

// tanh(x) is -m / (2 + m) with m = expm1(-2 x), which does not cancel for a positive x.
template <class T>
PN_FUNCTION T hyperbolic_tangent(T x) {
  const Exponential<T> e = exponential(larger(T(-64), -2 * magnitude(x)), T(0));
  const T power = two_to_the(e.k), m = fused(power, e.excess, power - 1);
  return with_sign_of(x, magnitude(m / (2 + m)));
}

// Up to kCount numbers of one row, kApart columns from each other.
template <class Number, int kCount, int kApart>
class Stretch {
 public:
  PN_FUNCTION Stretch(const pn_tile_call& call, int64_t row, int64_t first)
      : call_(call),
        row_(row),
        first_(first),
        count_(int(smaller<int64_t>(kCount, (call.columns - first + kApart - 1) / kApart))) {}

  PN_FUNCTION void run() const {
    const pn_tile_call& call = call_;
    const bool has_index = call.step <= PN_ADD && call.beside.data;
    const int64_t source = has_index ? static_cast<const int64_t*>(call.beside.data)[row_] : row_;
    Number x[kCount] = {}, other[kCount] = {};
    if (source >= 0) load(call.from, source * call.from.row_stride, x);
    const pn_matrix& second = call.step == PN_ADD ? call.to : call.beside;
    if (call.step != PN_COPY && second.data) load(second, row_ * second.row_stride, other);

    const Number cap = Number(call.cap), inverse = Number(1 / call.cap), none = -infinity<Number>();
    if (call.step == PN_ADD) each([&](int i) PN_INLINED { x[i] = x[i] + other[i]; });
    if (call.step == PN_CAP) {
      each([&](int i) PN_INLINED {
        x[i] = pick(other[i] == none, x[i], hyperbolic_tangent(x[i] * inverse) * cap);
      });
    }
    if (call.step == PN_UNCAP) {
      each([&](int i) PN_INLINED {
        const Number tangent = zero_where(other[i] == none, other[i]) / cap;
        x[i] = x[i] * fused(-tangent, tangent, Number(1));
      });
    }
    with_format<Number>(call.to, [&](auto format, auto* data) PN_INLINED {
      using F = decltype(format);
      data += row_ * call.to.row_stride + first_;
      each([&](int i) PN_INLINED { data[i * kApart] = narrow_quickly<F>(Wide<F>(x[i])); });
    });
  }

 private:
  // A GPU keeps the numbers in registers, so it must know each index as it compiles.
  template <class Visit>
  PN_FUNCTION void each(Visit visit) const {
#ifdef __CUDA_ARCH__
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count_) visit(i);
    }
#else
    for (int i = 0, count = count_; i < count; ++i) visit(i);
#endif
  }

  PN_FUNCTION void load(const pn_matrix& matrix, int64_t start, Number* numbers) const {
    const int64_t stride = matrix.column_stride;
    with_format<Number>(matrix, [&](auto format, const auto* data) PN_INLINED {
      data += start + first_ * stride;
      each([&](int i) PN_INLINED {
        numbers[i] = widen_quickly<decltype(format)>(data[i * kApart * stride]);
      });
    });
  }

  const pn_tile_call& call_;
  const int64_t row_, first_;
  const int count_;
};

}  // namespace
}  // namespace pn
