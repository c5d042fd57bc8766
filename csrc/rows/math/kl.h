// KL(P || Q). Its gradient is P (mean of u - u) toward p, and Q - P toward q.
#pragma once

#include "rows/math/comparison.h"

namespace pn {
namespace {

struct Kl {
  static constexpr bool kIsHeavy = true, kUsesWideVectors = true;
  static constexpr int kReductionsInFloat = 1;

  template <class T>
  struct State {
    T kind, value;
    T mean;                    // of u, not yet scaled
    Comparison<T> comparison;  // about p's top class, or the gradient would cancel there

    PN_FUNCTION void adopt(const FromFloat<T>& factors) {
      mean = mean * factors.of_logits, comparison.adopt(factors);
    }
  };

  // Returns P x, even where P would underflow and x is huge.
  template <class T>
  static PN_FUNCTION T times_probability(const Comparison<T>& c, const Weight<T>& w, T x) {
    if constexpr (kIsSingle<T>) return w.value * c.inverse * x;
    const T root = w.root * T(0x1p-32);
    return root * x * (root * (c.inverse * kWeightOfTop<T>));
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION State<T> find(Team& team) {
    if constexpr (kIsSingle<T>) {
      const auto in_float = FloatComparison<T>::of(team);
      // The mean is the top class's gradient. Weights that underflow must not be all of it.
      const T mean = magnitude(Scale<T>(team.job).scaled(in_float.mean));
      const auto has_slopes =
          any(in_float.is_same, mean >= fused(in_float.kl, T(kLeastTopSlope), T(kLeastTopSlope)));
      const auto meets_bounds =
          all(in_float.has_kl, has_slopes, in_float.kl < T(kShareOfOverflow * team.job.limit));
      return {pick(meets_bounds, T(kRegular), T(kUndefined)), in_float.kl, in_float.mean,
              in_float.comparison};
    } else {
      return find_in_double(team, DoubleComparison<T>::of(team));
    }
  }

  template <class Team, class T>
  static PN_FUNCTION State<T> find_in_double(Team& team, const DoubleComparison<T>& in_double) {
    const Scale<T> scale(team.job);
    const Comparison<T> c = in_double.comparison;
    const Pair<T> at_top = exact_sum(in_double.peaks.q_at_top, -c.top_p);
    // A term with a huge D would overflow on the scale of the weights, so it has a sum of its own.
    constexpr double kHugeLogRatio = 1e60;
    const Numbers<T, 3> s = sums<kOfBoth, 3>(team, [=](Inputs<T> in) PN_INLINED {
      const T p = scale.shrunk(in.p), q = scale.shrunk(in.q);
      const auto at = c.at(scale, p, q);
      const auto is_huge = magnitude(at.d) > T(kHugeLogRatio);
      const T far = fused(-at.p.root * zero_where(is_huge, at.d), at.p.root, at.q - at.p.value);
      return Numbers<T, 3>{
          pick(c.template is_near<false>(at), at.p.value * expm1mx<false>(at.d), far),
          zero_where(!is_huge, times_probability(c, at.p, -at.u)),
          times_probability(c, at.p, difference_from_pivot(scale, q, p, at_top))};
    });
    const T value = magnitude(fused(s[0], c.inverse, scale.scaled(s[1])));
    const auto is_infinite =
        any(in_double.peaks.p_where_q_masks > -infinity<T>(), value >= T(team.job.limit));
    State<T> state = {
        pick(in_double.is_defined, pick(is_infinite, T(kInfinite), T(kRegular)), T(kUndefined)),
        pick(in_double.is_defined, pick(is_infinite, infinity<T>(), value), not_a_number<T>()),
        s[2], c};
    state.comparison.pivot = at_top;
    state.comparison.series_share = pick(in_double.is_about_top, T(1), T(0));
    return state;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const State<T>& s) {
    team.write(kValue, 0, s.value);
  }

  template <class T>
  static PN_FUNCTION Slopes<T> slopes(const State<T>& s, const Scale<T>& scale, T g, T p, T q) {
    const Comparison<T>& c = s.comparison;
    const auto at = c.at(scale, scale.shrunk(p), scale.shrunk(q));
    const T of_p = at.p.value * c.inverse, of_q = at.q * c.inverse;
    const T toward_p = scale.scaled(times_probability(c, at.p, s.mean - at.u));
    return {of_p,
            of_q,
            toward_p,
            c.template difference<false>(at) * c.inverse,
            g * (toward_p + of_p),
            -g * of_p,
            g * of_q};
  }

  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const State<T>& s) {
    return store_gradients(team, s,
                           [](auto... arguments) PN_INLINED { return slopes(arguments...); });
  }
  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const State<T>& s) {
    store_second_order(team, s, [](auto... arguments) PN_INLINED { return slopes(arguments...); });
  }
};

}  // namespace
}  // namespace pn
