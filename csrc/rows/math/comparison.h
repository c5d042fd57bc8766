// What KL and JS share. They keep a small relative error also where the two rows nearly agree.
//
// All rests on D = log Q - log P = u - c. Here u is the scaled difference of a class's two logits,
// less that of one class, the pivot, and is found without rounding the logits. c belongs to the
// row, and where it is small its error is relative too. Then
//
//   Q - P = P expm1(D)        KL = sum of P (e^D - 1 - D)
//
// Where D is large, little cancels, and these are taken from the weights themselves.
#pragma once

#include "rows/math/second_order.h"
#include "scalar/log_ratio.h"

namespace pn {
namespace {

// Returns u, not yet scaled, for prescaled logits. If one of them is infinite, u is
// kHugeDifference.
template <class T>
PN_FUNCTION T difference_from_pivot(const Scale<T>& scale, T q, T p, Pair<T> pivot) {
  const Pair<T> u = exact_sum(q, -p);
  const T result =
      lowest(scale.rescaled((u.hi - pivot.hi) + (u.lo - pivot.lo)), T(kHugeDifference<T>));
  return kIsSingle<T> ? result : highest(result, T(-kHugeDifference<T>));
}

template <class T>
PN_FUNCTION T log_of_quotient(T a, T b) {
  const Pair<T> log = log_of(ratio_of_normal(a, b));
  return log.hi + log.lo;
}

template <class T>
struct Comparison {
  T top_p, top_q;  // the logits whose weights are 1
  Pair<T> pivot;
  T c, series_share;  // D is used up to a size of `series_share` times kSeriesLimit
  T of_p, of_q;       // The weights times these are on one scale,
  T inverse;          // and this makes probabilities of them.

  PN_FUNCTION void adopt(const FromFloat<T>& factors) {
    top_p = top_p * factors.of_logits, top_q = top_q * factors.of_logits;
    pivot = {pivot.hi * factors.of_logits, pivot.lo * factors.of_logits};
    inverse = inverse * factors.of_inverses;
  }

  struct Class {
    Weight<T> weight;  // under p
    T p, q;            // on the common scale
    T u, d;            // u is not yet scaled
  };
  PN_FUNCTION Class at(const Scale<T>& scale, T p, T q) const {
    const T u = difference_from_pivot(scale, q, p, pivot);
    const Weight<T> weight = scale.template weigh<Precision::kLow>(p, top_p);
    return {weight, weight.value * of_p,
            scale.template weigh<Precision::kLow>(q, top_q).value * of_q, u, scale.scaled(u) - c};
  }
  template <bool kWide>
  PN_FUNCTION auto is_near(const Class& at) const {
    return magnitude(at.d) < series_share * kSeriesLimit<kWide>;
  }
  // Returns Q - P, on the common scale.
  template <bool kWide>
  PN_FUNCTION T difference(const Class& at) const {
    return select(is_near<kWide>(at), at.p * (at.d + expm1mx<kWide>(at.d)), at.q - at.p);
  }
};

// In float32, a class that has nearly all of the probability is kept apart in the gradient too. The
// other classes' slopes are then computed on a scale of their own, and shrunk at the end.
template <class T>
struct Peak {
  T limit;      // of p's logits, above which lies that class
  T depth;      // the gap whose weight shrinks the slopes
  T slopes[2];  // of that class, before they are shrunk
  T harmless;   // Weights below this may be left out of the gradient.

  static PN_FUNCTION Peak none() { return {-kLowest<T>, 0, {0, 0}, 0}; }
  PN_FUNCTION void adopt(const FromFloat<T>& factors) {
    limit = limit * factors.of_logits, depth = depth * factors.of_logits;
  }
};

// slopes(state, flushing, g, p, q) gives the Slopes of a class. Those toward p have a depth of
// their own.
template <class Team, class State, class SlopesOf, class T = typename Team::Number>
PN_FUNCTION auto store_gradients(Team& team, State state, T depth_in_p, SlopesOf slopes) {
  const T g = team.read(kG, 0);
  const Scale<T> scale(team.job);
  const Peak<T> peak = state.peak;
  const T factor = scale.divide_incoming(g);
  SplitWeight<T> shrinking[] = {{1, 1}, {1, 1}};
  if (!everywhere(depth_in_p == 0))
    shrinking[0] = scale.split_weight(depth_in_p, T(0)),
    shrinking[1] = scale.split_weight(peak.depth, T(0));
  [[maybe_unused]] const bool is_tiny[] = {!everywhere(shrinking[0].unit == 1),
                                           !everywhere(shrinking[1].unit == 1)};
  const auto finish = [=](int side, T slope) PN_INLINED {
    // A class that is masked by a finite number has a huge slope, which must not overflow.
    const T unshrunk = slope * zero_where(shrinking[side].value == 0, factor);
    if constexpr (kIsCpuFloat<T>) {
      if (is_tiny[side]) return shrinking[side].without_underflow(unshrunk);
    }
    return scale.divide_slope(shrinking[side](unshrunk));
  };
  const GradientOverride<T> unless_special(state.kind, g == 0);
  const TopOverride<T> unless_top[] = {{unless_special, peak.limit, finish(0, peak.slopes[0])},
                                       {unless_special, peak.limit, finish(1, peak.slopes[1])}};
  // The slopes are often some thousand times smaller than their weights.
  const Flushing<T> flushing(
      scale, shrinking[1](magnitude(factor) * state.comparison.inverse * T(0x1p-10)),
      peak.harmless);
  Comparison<T>& c = state.comparison;
  c.of_p = c.of_p * flushing.undo, c.of_q = c.of_q * flushing.undo;
  team.template map<kOfBoth, 2>([=](Inputs<T> in) PN_INLINED {
    const Slopes<T> s = slopes(state, flushing, g, in.p, in.q);
    const T p = scale.prescaled(in.p);
    return Numbers<T, 2>{unless_top[0](p, finish(0, s.toward_p)),
                         unless_top[1](p, finish(1, s.toward_q))};
  });
  return suits_float(g);
}

template <class Team, class State, class SlopesOf, class T = typename Team::Number>
PN_FUNCTION void store_second_order(Team& team, const State& state, SlopesOf slopes) {
  const T g = team.read(kG, 0);
  const Scale<T> scale(team.job);
  const DirectionalChange<T> changed = change_gradients<true>(
      team, GradientOverride<T>(state.kind, g == 0),
      [=](T p, T q) PN_INLINED { return slopes(state, Flushing<T>(scale, 1, 0), g, p, q); });
  const GradientOverride<T> for_g(state.kind, changed.p.size + changed.q.size == 0);
  team.write(kTowardG, 0, for_g(changed.value));
}

}  // namespace
}  // namespace pn
