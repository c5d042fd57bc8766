// log_softmax, whose result has a number for each class.
#pragma once

#include "rows/math/softmax.h"

namespace pn {
namespace {

// Adds up the incoming gradient but for its largest element, which could swamp the others. So the
// sum without any one class is known to the precision of its own terms, and no logit is read.
template <class T>
struct IncomingSummariser {
  struct Summary {
    T largest;      // in size
    T rest, error;  // the sum of the others, and what its merges have lost to rounding
    T size;         // the sum of the others' sizes

    PN_FUNCTION T of_rest() const { return rest + zero_where(is_nan(error), error); }
    // Keeps the larger of `largest` and g, and returns the other. A NaN is never kept.
    PN_FUNCTION T exchange(T g) {
      const auto leads = magnitude(g) > magnitude(largest);
      const T lower = pick(leads, largest, g);
      return largest = pick(leads, g, largest), size = size + magnitude(lower), lower;
    }
  };
  static constexpr int kLongestTile = 16;

  PN_FUNCTION Summary empty() const { return {}; }
  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    Summary s = empty();
    tile.each([&](int i) PN_INLINED { s.rest = s.rest + s.exchange(tile[i].g); });
    return s;
  }
  PN_FUNCTION Summary merge(Summary a, const Summary& b) const {
    const Pair<T> sum = exact_sum(a.rest, b.rest + a.exchange(b.largest));
    return {a.largest, sum.hi, a.error + b.error + sum.lo, a.size + b.size};
  }
};

struct LogSoftmax {
  static constexpr bool kIsHeavy = false, kUsesWideVectors = true;
  static constexpr int kReductionsInFloat = 1;

  template <class T>
  using State = Softmax<T>;

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION Softmax<T> find(Team& team) {
    return Softmax<T>::template of<Precision::kFull>(team);
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const Softmax<T>& s) {
    team.template map<kOfP, 1>([s, scale = Scale<T>(team.job)](Inputs<T> in) PN_INLINED {
      return Numbers<T, 1>{s.log_probability(scale, in.p)};
    });
  }

  // The gradient is g - P sum(g).
  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const Softmax<T>& s) {
    const auto g = summary_of_row<1 << kG>(team, IncomingSummariser<T>());
    const T size = g.size + magnitude(g.largest);
    if (is_only_summarising(team)) return suits_float(size);
    const Scale<T> scale(team.job);
    const T largest = scale.divide_incoming(g.largest), others = scale.divide_incoming(g.of_rest());
    const GradientOverride<T> unless_special(s.kind, size == 0);
    const T limit = s.lone_top_limit(scale), at_top = s.slope_at_top(largest, others),
            share_of_top = (largest + others) * s.probability_of_top();
    const OtherClasses<T> rest(s, scale, magnitude(largest + others));
    const T total = rest.folded(largest + others);
    team.template map<kOfP | 1 << kG, 1>([=](Inputs<T> in) PN_INLINED {
      const auto is_top = scale.prescaled(in.p) > limit;
      const Weight<T> w = rest.template weight<Precision::kMiddle>(in.p);
      const T slope =
          scale.divide_incoming(in.g) - pick(is_top, share_of_top, rest.times(w, total));
      // A lone top class cancels only if its own g is the largest.
      const T careful = pick(all(is_top, in.g == g.largest), at_top, slope);
      return Numbers<T, 1>{unless_special(scale.divide_slope(careful))};
    });
    return suits_float(size);
  }

  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const Softmax<T>& s) {
    const auto g = summary_of_row<1 << kG>(team, IncomingSummariser<T>());
    const T total = g.largest + g.of_rest();
    const Scale<T> scale(team.job);
    const auto probability = [=](T logit) PN_INLINED { return s.at(scale, logit).hi; };
    const CentredDirection<T> centre = CentredDirection<T>::template of<kOfP | 1 << kAtP>(
        team, [=](Inputs<T> in) PN_INLINED { return Pair<T>{probability(in.p), in.at_p}; });
    const GradientOverride<T> for_x(s.kind, g.size + magnitude(g.largest) == 0),
        for_g(s.kind, centre.size == 0);
    team.template map<kOfP | 1 << kAtP, 3>([=](Inputs<T> in) PN_INLINED {
      const T p = probability(in.p), change = scale.divided(centre.less_mean(p, in.at_p));
      return Numbers<T, 3>{for_x(scale.divided(-p * change * total)), 0, for_g(change)};
    });
  }
};

}  // namespace
}  // namespace pn
