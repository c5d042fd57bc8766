// Compares two rows in float64, in two readings.
#pragma once

#include "rows/math/comparison.h"

namespace pn {
namespace {

// The top classes are found first, so that every sum has its pivot from the start.
template <class T>
struct PeakSummariser {
  struct Summary {
    T top_p, q_at_top, top_q, p_at_top;
    T p_where_q_masks;  // the highest
    T nan;              // NaN if any logit is
  };
  static constexpr int kLongestTile = 32;

  Scale<T> scale;

  PN_FUNCTION Summary empty() const {
    const T none = -infinity<T>();
    return {none, none, none, none, none, 0};
  }
  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    Summary s = empty();
    tile.each([&](int i) PN_INLINED {
      const T p = scale.prescaled(tile[i].p), q = scale.prescaled(tile[i].q), none = -infinity<T>();
      s = merge(s, {p, q, q, p, pick(q == none, p, none),
                    zero_where(all(p == p, q == q), not_a_number<T>())});
    });
    return s;
  }
  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    return {highest(b.top_p, a.top_p),
            pick(b.top_p > a.top_p, b.q_at_top, a.q_at_top),
            highest(b.top_q, a.top_q),
            pick(b.top_q > a.top_q, b.p_at_top, a.p_at_top),
            highest(b.p_where_q_masks, a.p_where_q_masks),
            a.nan + b.nan};
  }
};

template <class T>
struct DoubleComparison {
  Comparison<T>
      comparison;  // about p's top class if q is near its own top there, else about both tops
  typename PeakSummariser<T>::Summary peaks;
  decltype(T() == T()) is_defined, is_about_top;

  template <class Team>
  static PN_FUNCTION DoubleComparison of(Team& team) {
    const Scale<T> scale(team.job);
    const auto peaks = summary_of_row<kOfBoth>(team, PeakSummariser<T>{scale});
    const auto is_about_top = scale.scaled(scale.rescaled(peaks.top_q - peaks.q_at_top)) <= 1;
    const T q_at_pivot = pick(is_about_top, peaks.q_at_top, peaks.top_q);
    const T q_to_p =
        kWeightOfTop<T> / scale.template weigh<Precision::kFull>(q_at_pivot, peaks.top_q).value;

    // With c = 0, the differences add up to p's sum times expm1 of the true c.
    Comparison<T> c = {
        peaks.top_p, peaks.top_q, exact_sum(q_at_pivot, -peaks.top_p), 0, 1, 1, q_to_p, 0};
    const Numbers<T, 3> s = sums<kOfBoth, 3>(team, [=](Inputs<T> in) PN_INLINED {
      const auto at = c.at(scale, scale.prescaled(in.p), scale.prescaled(in.q));
      return Numbers<T, 3>{at.p, at.q, c.template difference<false>(at)};
    });
    const T far = log_of_quotient(s[1], s[0]);
    c.inverse = 1 / s[0];
    // The logarithm of a quotient near 1 has only an absolute error, so a small c comes from log1p.
    constexpr double kSmallC = 0.25;
    c.c = pick(magnitude(far) < T(kSmallC), log1p_of(s[2] * c.inverse), far);
    c.of_q = s[0] / s[1] * q_to_p;
    const T tops = larger(magnitude(peaks.top_p), magnitude(peaks.top_q));
    return {c, peaks, all(peaks.nan == 0, tops < infinity<T>()), is_about_top};
  }
};

}  // namespace
}  // namespace pn
