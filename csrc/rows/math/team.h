// The mathematics in this folder knows no device and does no I/O. It asks a *team* for these:
// the lanes of a CPU's vector (rows/cpu/team.h), or some threads of a GPU (rows/cuda/team.h).
//
//   Number                     float or double, or a Vector of them. A number that belongs to a row
//                              is the same for the whole team, or has a lane for each row.
//   kReadsHalves, kHasLongRows whether the logits are of a half type, and whether rows may be long
//   reduce<kReads>(summariser) the summary of the classes at hand. A summariser has `of(tile)` for
//                              a few classes in registers, `merge(a, b)` and `empty()`.
//   is_split(), reductions     whether other ranks hold classes too, and a counter: ranks.h
//   map<kReads, kWrites>(f)    stores f(Inputs) for each class
//   read(input, index), write(output, index, number)   one element of each row of a reduced tensor
//   load<State>(table, length), save(table, length, state)   `length` doubles for each row
//   save_part(table, summary)  the same, for the summary of the classes at hand
//   map_labels(output, f)      stores f(Inputs) for each label. The Inputs are those of its class,
//                              with the label's own g.
//   reduce_labels(adder)       adds up over the labels. One that is no class has a g of 0.
//   correct_at_labels(f)       overwrites the gradient of each labelled class with f(Inputs), where
//                              g is the sum over all the labels that name that class
//
// kReads has a bit for each RowInput. Classes beyond a row's end are masked, and have no gradient
// and no soft label.
//
// Every function is first tried in float32. If that cannot keep the error bounds for a row, the row
// is computed again in float64. thresholds.h says when.
#pragma once

#include "rows/math/ranks.h"
#include "rows/math/thresholds.h"

namespace pn {
namespace {

constexpr int kOfP = 1 << kP, kOfBoth = kOfP | 1 << kQ;

template <class T>
constexpr bool kIsCpuFloat = kIsSingle<T> && !std::is_floating_point_v<T>;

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

// One member's share of a reduction. fold(summariser, of) merges of(tile) over the member's tiles.
template <class Summariser, class Fold>
PN_FUNCTION auto summary_of_tiles(const Summariser& summariser, Fold fold) {
  return fold(summariser, [&](const auto& tile) PN_INLINED { return summariser.of(tile); });
}

// Joins the members' summaries, own(member). members.merged(summariser, own) does that plainly.
template <class Summariser, class Members, class Own>
PN_FUNCTION auto summary_of_members(const Summariser& summariser, const Members& members, Own own) {
  return members.merged(summariser, own);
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
  static PN_FUNCTION Numbers<T, kCount> totals(Summary s) {
    // The error of an infinite sum is NaN.
    unrolled<kCount>([&](int k) PN_INLINED {
      s.sum[k] = s.sum[k] + zero_where(is_nan(s.error[k]), s.error[k]);
    });
    return s.sum;
  }
};

template <int kReads, int kCount, class Team, class Terms, class T = typename Team::Number>
PN_FUNCTION Numbers<T, kCount> sums(Team& team, Terms terms) {
  const Adder<T, kCount, Terms> adder = {terms};
  return adder.totals(summary_of_row<kReads>(team, adder));
}
// Every rank has all the labels, so this needs no exchange.
template <int kCount, class Team, class Terms, class T = typename Team::Number>
PN_FUNCTION Numbers<T, kCount> sums_over_labels(Team& team, Terms terms) {
  const Adder<T, kCount, Terms> adder = {terms};
  return adder.totals(team.reduce_labels(adder));
}

// The terms for the sums of g at the top class and elsewhere, and for the sum of its sizes.
template <class T, class Mask>
PN_FUNCTION Numbers<T, 3> split_at_top(Mask is_top, T g) {
  return {zero_where(!is_top, g), zero_where(is_top, g), magnitude(g)};
}

// The kinds of rows. Every function's State starts with its row's kind.
constexpr int kUndefined = 0;  // The row holds NaN or +inf, or only -inf.
constexpr int kRegular = 1;
constexpr int kInfinite = 2;     // The value is infinite, and the gradient is 0.
constexpr int kNeedsDouble = 3;  // float32 cannot keep the bounds.

// Replaces a special row's whole gradient: by zeros if the row gets no gradient or is infinite, and
// by NaN if it is undefined.
template <class T>
struct GradientOverride {
  using Mask = decltype(T() == T());
  Mask applies;
  T instead;

  PN_FUNCTION GradientOverride(T kind, Mask gets_no_gradient)
      : applies(any(kind != kRegular, gets_no_gradient)),
        instead(zero_where(any(kind == kInfinite, gets_no_gradient), not_a_number<T>())) {}

  PN_FUNCTION T operator()(T gradient) const { return pick(applies, instead, gradient); }
};

// The same, and it gives a logit above `limit` the gradient `at_top`. One comparison serves both,
// as in a special row the limit is NaN.
template <class T>
class TopOverride {
 public:
  PN_FUNCTION TopOverride(GradientOverride<T> of_row, T limit, T at_top)
      : limit_(pick(of_row.applies, not_a_number<T>(), limit)), instead_(of_row(at_top)) {}

  PN_FUNCTION T operator()(T prescaled_logit, T gradient) const {
    return pick(prescaled_logit <= limit_, gradient, instead_);
  }

 private:
  T limit_, instead_;
};

// Whether float32 can multiply the slopes by an incoming gradient of this size.
template <class T>
PN_FUNCTION auto suits_float(T incoming) {
  return magnitude(incoming) < T(kLargestGradient);
}

}  // namespace
}  // namespace pn
