// The weights e^(logit - highest) of a softmax, before they are divided by their sum.
//
// A weight is within 1.5 ULP however large the logits are. Weights are multiplied by 2^headroom, so
// that those of very improbable classes stay normal: many of them together can be all of an
// entropy.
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

// Gives the weights of one row. With x - highest = k log 2 + r, that difference is never rounded on
// the way to r: the highest logit and log 2 are each cut into a short part and a small rest.
template <class V>
class Weigher {
 public:
  struct Terms {
    V weight, logit;  // the logit is relative to the highest, and no lower than where 0 is reached
  };

  PN_FUNCTION Weigher(V highest, V headroom)
      // Logits that are this large are near enough to each other for an exact difference.
      : shift_(zero_where(magnitude(highest) < 2048, highest)), highest_(highest - shift_) {
    const V coarse = V(1.5) * power_of_two<V>(F::kFractionBits - 9), bias = headroom + F::kBias;
    minus_short_ = coarse - (highest_ + coarse);
    minus_rest_ = -minus_short_ - highest_;
    floor_ = fused(bias, V(-0.6931471805599453), highest_);
    rounder_ = V(1.5) * power_of_two<V>(F::kFractionBits) + bias;
  }

  PN_FUNCTION Terms operator()(V logit) const {
    const V x = larger(logit - shift_, floor_), relative = x - highest_;
    // The lowest bits of this are the exponent field of 2^(k + headroom), which is 0 at the floor.
    const V placed = fused(relative, V(1.4426950408889634), rounder_), k = placed - rounder_;
    const V r = (x + fused(k, V(-kShortLn2), minus_short_)) + fused(k, V(-kRestOfLn2), minus_rest_);
    const V scale = from_bits<V>(to_bits(placed) << F::kFractionBits);
    return {fused(fused(r * r, expm1_tail(r), r), scale, scale), relative};
  }

 private:
  using F = FormatOf<V>;
  static constexpr double kShortLn2 = kIsSingle<V> ? 0x1.63p-1 : 0x1.62e42feep-1;
  static constexpr double kRestOfLn2 =
      kIsSingle<V> ? -0x1.bd0105c610ca8p-13 : 0x1.a39ef35793c76p-33;

  V shift_, highest_, minus_short_, minus_rest_, floor_, rounder_;
};

// The weight of a relative logit times `factor`, which may matter where the weight underflows.
template <class V>
PN_FUNCTION V times_weight(V factor, Pair<V> logit, V headroom) {
  const V floor = negligible_logit<V>();
  const Exponential<V> e =
      exponential(larger(logit.hi, floor), zero_where(!(logit.hi > floor), logit.lo));
  const V first = larger(e.k + headroom, V(1 - FormatOf<V>::kBias));
  const V second = larger(e.k + headroom - first, V(-FormatOf<V>::kBias));
  return factor * two_to_the(second) * ((1 + e.excess) * two_to_the(first));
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
