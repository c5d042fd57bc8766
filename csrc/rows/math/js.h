// With M = w P + (1 - w) Q, JS is the sum of w K(P, M) + (1 - w) K(Q, M), where K is the
// elementwise kl_div. That is never negative, and is given P - M and Q - M as multiples of Q - P.
//
// The gradient toward p is w P (L - mean of L), with L = log(P / M); likewise toward q. JS needs
// both normalisers before any term, so it reads the rows once more than KL does.
#pragma once

#include "rows/math/comparison.h"

namespace pn {
namespace {

struct Js {
  static constexpr bool kIsHeavy = true, kUsesWideVectors = false;
  static constexpr int kReductionsInFloat = 2;

  // What is known of one operand's L. Only the differences of L count, so float64 subtracts its
  // value at the operand's top class. Rows that hardly overlap use log(w P / M), which is near 0
  // there.
  template <class T>
  struct Side {
    T mean, at_top, is_disjoint;
  };
  template <class T>
  struct State {
    T kind, value;
    Comparison<T> comparison;
    Side<T> sides[2];

    PN_FUNCTION void adopt(const FromFloat<T>& factors) { comparison.adopt(factors); }
  };

  // The weights of one class under P, Q and M, on the scale of p's weights.
  template <class T>
  struct Mixture {
    T shares[2], own[2], excess[2], mean;
    decltype(T() == T()) is_empty;

    PN_FUNCTION Mixture(const Comparison<T>& c, const Scale<T>& scale, Pair<ElementOf<T>> w, T p,
                        T q) {
      constexpr bool kWide = kIsSingle<T>;
      const auto at = c.at(scale, p, q);
      const T difference = c.template difference<kWide>(at);
      shares[0] = w.hi, shares[1] = w.lo;
      // Two weights that are close both come from p's, so that its error cancels in their ratio.
      own[0] = at.p.value,
      own[1] = pick(c.template is_near<kWide>(at), at.p.value + difference, at.q);
      excess[0] = -shares[1] * difference, excess[1] = shares[0] * difference;
      mean = fused(shares[0], own[0], shares[1] * own[1]);
      is_empty = mean < min_normal<T>() * 64;
      mean = pick(is_empty, T(1), mean);
    }

    // Returns x / mean. `over` is x - mean, and is more accurate than that subtraction would be.
    PN_FUNCTION Ratio<T> ratio(T x, T over) const {
      const Ratio<T> far = ratio_of_normal(larger(x, min_normal<T>()), mean);
      return {far.k, pick(far.k == 0, over, far.f), pick(far.k == 0, mean, far.b)};
    }
    PN_FUNCTION T term(int i) const {
      return shares[i] * divergence(own[i], excess[i], ratio(own[i], excess[i]));
    }
    PN_FUNCTION T log(int i, const Side<T>& side) const {
      if constexpr (kIsSingle<T>) {
        const Pair<T> log = log_of(ratio(own[i], excess[i]));
        return log.hi + log.lo;
      } else {
        const auto apart = side.is_disjoint != 0;
        const Pair<T> log = log_of(ratio(pick(apart, shares[i] * own[i], own[i]),
                                         pick(apart, -shares[1 - i] * own[1 - i], excess[i])));
        return (log.hi + log.lo) - side.at_top;
      }
    }
    PN_FUNCTION Side<T> anchor(int i) const {
      Side<T> side = {0, 0, pick(shares[i] * own[i] * own[i] > mean * mean, T(1), T(0))};
      side.at_top = log(i, side);
      return side;
    }
  };

  template <class T>
  static PN_FUNCTION Pair<ElementOf<T>> shares_of(const RowJob& job) {
    return {ElementOf<T>(job.options.weight), ElementOf<T>(1 - job.options.weight)};
  }

  template <class Team, class T>
  static PN_FUNCTION void add_up(Team& team, State<T>& s) {
    const Scale<T> scale(team.job);
    const auto w = shares_of<T>(team.job);
    const Numbers<T, 3> totals = sums<kOfBoth, 3>(team, [=](Inputs<T> in) PN_INLINED {
      const Mixture<T> m(s.comparison, scale, w, scale.shrunk(in.p), scale.shrunk(in.q));
      return Numbers<T, 3>{zero_where(m.is_empty, m.term(0) + m.term(1)),
                           zero_where(m.is_empty, m.own[0] * m.log(0, s.sides[0])),
                           zero_where(m.is_empty, m.own[1] * m.log(1, s.sides[1]))};
    });
    const T inverse = s.comparison.inverse;
    s.value = totals[0] * inverse, s.sides[0].mean = totals[1] * inverse,
    s.sides[1].mean = totals[2] * inverse;
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION State<T> find(Team& team) {
    State<T> s = {};
    const auto w = shares_of<T>(team.job);
    if constexpr (kIsSingle<T>) {
      const auto in_float = FloatComparison<T>::of(team);
      // Without KL, c comes from the two sums, and its error is absolute.
      const auto has_c = all(in_float.has_kl, in_float.kl < 1);
      Comparison<T>& c = s.comparison = in_float.comparison;
      const Pair<T> tops = exact_sum(c.top_q, -c.top_p);
      c.pivot = {pick(has_c, c.pivot.hi, tops.hi), pick(has_c, c.pivot.lo, tops.lo)};
      c.c = pick(has_c, c.c, log_of_quotient(T(1), c.ratio)), c.series_share = 1;
      add_up(team, s);
      const T least = pick(has_c, zero_where(in_float.is_same, T(kLeastDivergence)),
                           T(kLeastJsWithoutKl * w.hi * w.lo));
      const T most = w.hi * log_of_quotient(T(1), T(w.hi)) + w.lo * log_of_quotient(T(1), T(w.lo));
      s.kind = pick(all(in_float.has_sums, s.value >= least, s.value < most * T(kLargestShareOfJs)),
                    T(kRegular), T(kUndefined));
    } else {
      const auto in_double = DoubleComparison<T>::of(team);
      const auto& peaks = in_double.peaks;
      const Scale<T> scale(team.job);
      const auto mixture = [&](T p, T q) PN_OUTLINED {
        return Mixture<T>(in_double.comparison, scale, w, p, q);
      };
      s.comparison = in_double.comparison;
      s.sides[0] = mixture(peaks.top_p, peaks.q_at_top).anchor(0);
      s.sides[1] = mixture(peaks.p_at_top, peaks.top_q).anchor(1);
      add_up(team, s);
      s.kind = pick(in_double.is_defined, T(kRegular), T(kUndefined));
      s.value = pick(in_double.is_defined, s.value, not_a_number<T>());
    }
    return s;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const State<T>& s) {
    team.write(kValue, 0, s.value);
  }

  template <class T>
  static PN_FUNCTION auto slopes_for(const RowJob& job) {
    return [w = shares_of<T>(job)](const State<T>& s, const Scale<T>& scale, T g, T p,
                                   T q) PN_INLINED {
      const Mixture<T> m(s.comparison, scale, w, scale.shrunk(p), scale.shrunk(q));
      const T inverse = s.comparison.inverse;
      const auto toward = [&](int i) PN_INLINED {
        const T log = m.log(i, s.sides[i]) - s.sides[i].mean;
        return zero_where(m.is_empty, m.own[i] * (m.shares[i] * log) * inverse);
      };
      const T toward_p = toward(0), toward_q = toward(1);
      const T coupling = m.shares[0] * m.own[0] * inverse * (m.shares[1] * m.own[1] / m.mean);
      return Slopes<T>{m.own[0] * inverse,
                       m.own[1] * inverse,
                       toward_p,
                       toward_q,
                       g * (toward_p + coupling),
                       -g * coupling,
                       g * (toward_q + coupling)};
    };
  }

  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const State<T>& s) {
    return store_gradients(team, s, slopes_for<T>(team.job));
  }
  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const State<T>& s) {
    store_second_order(team, s, slopes_for<T>(team.job));
  }
};

}  // namespace
}  // namespace pn
