// Second derivatives, which are always found in double.
//
// u and v arrive at the gradients toward p and q, and a and b are those less their means under P
// and Q. Each function says how its gradients respond to a and b. What is left is to take away the
// part that normalising undoes: X becomes X - P sum(X). For a class with most of the probability,
// both steps would cancel, so there they are taken from sums over the other classes.
#pragma once

#include "rows/math/weights.h"
#include "scalar/sum.h"

namespace pn {
namespace {

// At most one class of a row dominates, even with rounding errors.
template <class T>
PN_FUNCTION auto dominates(T probability) {
  return probability > T(0.75);
}

// What has arrived at one operand's gradient, less its mean under that operand's softmax.
template <class T>
struct CentredDirection {
  T mean, at_top;  // `at_top` is the dominant class's own, less the mean
  T others;        // the probability of the other classes
  T size;          // 0 if nothing has arrived

  // `pair` gives a class's probability, and what has arrived there.
  template <int kReads, class Team, class Of>
  static PN_FUNCTION CentredDirection of(Team& team, Of pair) {
    const Numbers<T, 5> s = sums<kReads, 5>(team, [=](Inputs<T> in) PN_INLINED {
      const Pair<T> at = pair(in);
      const T top = zero_where(!dominates(at.hi), at.hi), other = at.hi - top;
      return Numbers<T, 5>{other, other * at.lo, top * at.lo, zero_where(top == 0, at.lo),
                           magnitude(at.lo)};
    });
    return {s[1] + s[2], fused(s[0], s[3], -s[1]), s[0], s[4]};
  }
  PN_FUNCTION T less_mean(T probability, T x) const {
    return pick(dominates(probability), at_top, x - mean);
  }
};

// The first and second derivatives at one class, at a temperature of 1.
template <class T>
struct Slopes {
  T p, q;                // the probabilities
  T toward_p, toward_q;  // the first derivatives
  T pp, pq, qq;  // times the incoming gradient: X is pp a + pq b for p, and pq a + qq b for q
};

template <class T>
struct DirectionalChange {
  CentredDirection<T> p, q;
  T value;  // by how much the function changes along u and v
};

// Stores the gradients toward the operands. `slopes_of` takes a class's two logits.
template <bool kHasQ, class Team, class T, class SlopesOf>
PN_FUNCTION DirectionalChange<T> change_gradients(Team& team, GradientOverride<T> unless_special,
                                                  SlopesOf slopes_of) {
  constexpr int kReads = kHasQ ? kOfBoth | 1 << kAtP | 1 << kAtQ : kOfP | 1 << kAtP;
  const auto slopes = [=](T p, T q) PN_OUTLINED { return slopes_of(p, q); };
  DirectionalChange<T> changed = {};
  changed.p = CentredDirection<T>::template of<kReads>(
      team, [=](Inputs<T> in) PN_INLINED { return Pair<T>{slopes(in.p, in.q).p, in.at_p}; });
  if constexpr (kHasQ) {
    changed.q = CentredDirection<T>::template of<kReads>(
        team, [=](Inputs<T> in) PN_INLINED { return Pair<T>{slopes(in.p, in.q).q, in.at_q}; });
  }
  // X for p and for q, and the class's share of the change of the value.
  const auto responses = [=](const Slopes<T>& s, Inputs<T> in) PN_INLINED {
    const T a = changed.p.less_mean(s.p, in.at_p),
            b = kHasQ ? changed.q.less_mean(s.q, in.at_q) : T(0);
    return Numbers<T, 3>{fused(s.pp, a, s.pq * b), fused(s.pq, a, s.qq * b),
                         fused(s.toward_p, a, s.toward_q * b)};
  };
  const Numbers<T, 5> totals = sums<kReads, 5>(team, [=](Inputs<T> in) PN_INLINED {
    const Slopes<T> s = slopes(in.p, in.q);
    const Numbers<T, 3> x = responses(s, in);
    return Numbers<T, 5>{x[0], zero_where(dominates(s.p), x[0]), x[1],
                         zero_where(dominates(s.q), x[1]), x[2]};
  });

  const Scale<T> scale(team.job);
  team.template map<kReads, 1 + kHasQ>([=](Inputs<T> in) PN_INLINED {
    const Slopes<T> s = slopes(in.p, in.q);
    const Numbers<T, 3> x = responses(s, in);
    Numbers<T, 1 + kHasQ> results;
    unrolled<1 + kHasQ>([&](int side) PN_INLINED {
      const T probability = side ? s.q : s.p, others = side ? changed.q.others : changed.p.others;
      const T result =
          pick(dominates(probability), fused(x[side], others, -probability * totals[2 * side + 1]),
               fused(-probability, totals[2 * side], x[side]));
      results[side] = unless_special(scale.divided(scale.divided(result)));
    });
    return results;
  });
  changed.value = scale.divided(totals[4]);
  return changed;
}

}  // namespace
}  // namespace pn
