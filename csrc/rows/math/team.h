// The mathematics in this folder knows no device and does no I/O. It asks a *team* for these:
// the lanes of a CPU's vector (rows/cpu/team.h), or some threads of a GPU (rows/cuda/team.h).
//
//   Number                     float or double, or a Vector of them. A number that belongs to a row
//                              is the same for the whole team, or has a lane for each row.
//   reduce<kReads>(summariser) the summary of the classes at hand. A summariser has `of(tile)` for
//                              a few classes in registers, `merge(a, b)` and `empty()`.
//   is_split(), reductions     whether other ranks hold classes too, and a counter: ranks.h
//   map<kReads, kWrites>(f)    stores f(Inputs) for each class
//   read(input, index), write(output, index, number)   one element of each row of a reduced tensor
//   load<State>(table, length), save(table, length, state)   `length` doubles for each row
//   each_row(state, f), of_each_row(f)   plain code for one row's labels, which is given a `Row`
//
// kReads has a bit for each RowInput. Classes beyond a row's end are masked, and have no gradient
// and no soft label.
//
// Every function is first tried in float32. If that cannot keep the error bounds for a row, the row
// is computed again in float64. thresholds.h says when.
#pragma once

#include "rows/math/ranks.h"
#include "rows/math/thresholds.h"

#ifdef __CUDACC__
#define PN_INLINED
#define PN_OUTLINED
#else
#define PN_INLINED __attribute__((always_inline))
#define PN_OUTLINED __attribute__((noinline))
#endif

namespace pn {
namespace {

constexpr int kOfP = 1 << kP, kOfBoth = kOfP | 1 << kQ;

template <class T>
struct Inputs {
  T p, q, g, at_p, at_q, soft_label;
};

template <class T, int kCount>
struct Numbers {
  T each[kCount];
  PN_FUNCTION T& operator[](int i) { return each[i]; }
  PN_FUNCTION const T& operator[](int i) const { return each[i]; }
};

// Calls visit(i) for each i below kCount, with no loop that would keep an array in memory.
template <int kCount, class Visit>
PN_FUNCTION void unrolled(Visit visit) {
  if constexpr (kCount > 0) unrolled<kCount - 1>(visit), visit(kCount - 1);
}

// Adds up several terms for each class. It also keeps the rounding errors of its merges.
template <class T, int kCount, class Terms>
struct Adder {
  struct Summary {
    Numbers<T, kCount> sum, error;
  };
  static constexpr int kLongestTile = 16;

  Terms terms;

  PN_FUNCTION Summary empty() const { return {}; }
  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    Summary s = empty();
    tile.each([&](int i) PN_INLINED {
      const Numbers<T, kCount> next = terms(tile[i]);
      unrolled<kCount>([&](int k) PN_INLINED { s.sum[k] = s.sum[k] + next[k]; });
    });
    return s;
  }
  PN_FUNCTION Summary merge(Summary a, const Summary& b) const {
    unrolled<kCount>([&](int k) PN_INLINED {
      const Pair<T> sum = exact_sum(a.sum[k], b.sum[k]);
      a.sum[k] = sum.hi, a.error[k] = a.error[k] + b.error[k] + sum.lo;
    });
    return a;
  }
};

template <int kReads, int kCount, class Team, class Terms, class T = typename Team::Number>
PN_FUNCTION Numbers<T, kCount> sums(Team& team, Terms terms) {
  auto s = summary_of_row<kReads>(team, Adder<T, kCount, Terms>{terms});
  // The error of an infinite sum is NaN.
  unrolled<kCount>(
      [&](int k) PN_INLINED { s.sum[k] = s.sum[k] + zero_where(is_nan(s.error[k]), s.error[k]); });
  return s.sum;
}

// The kinds of rows. Every function's State starts with its row's kind.
constexpr int kUndefined = 0;  // The row holds NaN or +inf, or only -inf; or it needs float64.
constexpr int kRegular = 1;
constexpr int kInfinite = 2;  // The value is infinite, and the gradient is 0.

// Replaces a special row's whole gradient: by zeros if the row gets no gradient or is infinite, and
// by NaN if it is undefined. It does nothing in float32, where only regular rows are finished.
template <class T>
class GradientOverride {
 public:
  using Mask = decltype(T() == T());
  PN_FUNCTION GradientOverride(T kind, Mask gets_no_gradient)
      : applies_(any(kind != kRegular, gets_no_gradient)),
        instead_(zero_where(any(kind == kInfinite, gets_no_gradient), not_a_number<T>())) {}

  PN_FUNCTION T operator()(T gradient) const {
    if constexpr (kIsSingle<T>) return gradient;
    return pick(applies_, instead_, gradient);
  }

 private:
  Mask applies_;
  T instead_;
};

// Whether float32 can multiply the slopes by an incoming gradient of this size.
template <class T>
PN_FUNCTION auto suits_float(T incoming) {
  return magnitude(incoming) < T(kLargestGradient);
}

}  // namespace
}  // namespace pn
