// The weights e^(logit - highest) of a softmax, before they are divided by their sum.
//
// A difference of logits is kept as an exact Pair, so a weight is within an ULP however large they
// are. Weights are multiplied by 2^headroom, so that those of very improbable classes stay normal:
// many of them together can be all of an entropy.
#pragma once

#include "rows/group.h"
#include "scalar/exp.h"

namespace pn {
namespace {

constexpr int kHeadroom = 32;

// At and below this, even a weight times the largest number is negligible.
template <class V>
PN_FUNCTION V negligible_logit() {
  return V(-(2 * FormatOf<V>::kBias + 40) * 0.6931471805599453);
}

// fraction * 2^exponent.
template <class V>
struct Weight {
  V fraction, exponent;

  PN_FUNCTION V value() const {
    return fraction * two_to_the(larger(exponent, V(-FormatOf<V>::kBias)));  // 0 at that bound
  }
  // The product may matter where the weight alone would underflow.
  PN_FUNCTION V times(V factor) const {
    const V first = larger(exponent, V(1 - FormatOf<V>::kBias));
    const V second = larger(exponent - first, V(-FormatOf<V>::kBias));
    return factor * two_to_the(second) * (fraction * two_to_the(first));
  }
};

// For a logit that is at most about 0, or -inf.
template <class V>
PN_FUNCTION Weight<V> weight_of(Pair<V> logit, V headroom) {
  const V floor = negligible_logit<V>();
  const Exponential<V> e =
      exponential(larger(logit.hi, floor), zero_where(!(logit.hi > floor), logit.lo));
  return {1 + e.excess, e.k + headroom};
}

// A row's highest logit, and the other operand's logit for that class.
template <class V>
struct Peak {
  V logit = -infinity<V>(), other = -infinity<V>();
  typename V::Mask has_nan = 0;

  PN_FUNCTION void include(V own) {
    logit = larger(own, logit);
    has_nan = any(has_nan, is_nan(own));
  }
  PN_FUNCTION void include(V own, V others) {
    other = pick(own > logit, others, other);
    include(own);
  }
  void finish(const Group<V>& group) {
    const V highest = group.highest(logit);
    other = group.highest(pick(logit == highest, other, -infinity<V>()));
    logit = highest;
    has_nan = group.highest(pick(has_nan, V(1), V(0))) > 0;
  }
  // With a NaN or +inf, or with only -inf.
  PN_FUNCTION auto is_undefined() const { return any(has_nan, magnitude(logit) == infinity<V>()); }
};

// Gives a whole row's gradient zeros if the row is `idle`, or else NaN if it is undefined.
template <class V>
class Verdict {
 public:
  using Mask = typename V::Mask;
  Verdict(Mask undefined, Mask idle)
      : overruled_(any(undefined, idle)), instead_(zero_where(idle, not_a_number<V>())) {}

  PN_FUNCTION V operator()(V gradient) const { return pick(overruled_, instead_, gradient); }

 private:
  Mask overruled_;
  V instead_;
};

// What the derivatives of a function of one or two softmaxes, P and Q, are made of, for one class.
// `coupling` is minus P Q times the function's mixed derivative toward P and Q; for a function of
// P alone, P^2 times its second one.
template <class V>
struct Slopes {
  V p, q, toward_p, toward_q, coupling;
};

}  // namespace
}  // namespace pn
