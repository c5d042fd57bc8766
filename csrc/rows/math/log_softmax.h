// log_softmax, whose result has a number for each class.
#pragma once

#include "rows/math/softmax.h"

namespace pn {
namespace {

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

  // Returns the incoming gradient's sum at a lone top class and elsewhere, and the sum of its
  // sizes.
  template <class Team, class T>
  static PN_FUNCTION Numbers<T, 3> incoming(Team& team, const Softmax<T>& s) {
    const Scale<T> scale(team.job);
    const T limit = s.lone_top_limit(scale);
    return sums<kOfP | 1 << kG, 3>(team, [=](Inputs<T> in) PN_INLINED {
      return split_at_top(scale.prescaled(in.p) > limit, in.g);
    });
  }

  // The gradient is g - P sum(g).
  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const Softmax<T>& s) {
    const Numbers<T, 3> g = incoming(team, s);
    if (is_only_summarising(team)) return suits_float(g[2]);
    const Scale<T> scale(team.job);
    const T own = scale.divide_incoming(g[0]), others = scale.divide_incoming(g[1]);
    const TopOverride<T> unless_top({s.kind, g[2] == 0}, s.lone_top_limit(scale),
                                    scale.divide_slope(s.slope_at_top(own, others)));
    const OtherClasses<T> rest(s, scale, magnitude(own + others));
    const T total = rest.folded(own + others);
    team.template map<kOfP | 1 << kG, 1>([=](Inputs<T> in) PN_INLINED {
      const Weight<T> w = rest.template weight<Precision::kMiddle>(in.p);
      const T slope = scale.divide_incoming(in.g) - rest.times(w, total);
      return Numbers<T, 1>{unless_top(scale.prescaled(in.p), scale.divide_slope(slope))};
    });
    return suits_float(g[2]);
  }

  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const Softmax<T>& s) {
    const Numbers<T, 3> g = incoming(team, s);
    const Scale<T> scale(team.job);
    const auto probability = [=](T logit) PN_INLINED { return s.at(scale, logit).hi; };
    const CentredDirection<T> centre = CentredDirection<T>::template of<kOfP | 1 << kAtP>(
        team, [=](Inputs<T> in) PN_INLINED { return Pair<T>{probability(in.p), in.at_p}; });
    const GradientOverride<T> for_x(s.kind, g[2] == 0), for_g(s.kind, centre.size == 0);
    team.template map<kOfP | 1 << kAtP, 3>([=](Inputs<T> in) PN_INLINED {
      const T p = probability(in.p), change = scale.divided(centre.less_mean(p, in.at_p));
      return Numbers<T, 3>{for_x(scale.divided(-p * change * (g[0] + g[1]))), 0, for_g(change)};
    });
  }
};

}  // namespace
}  // namespace pn
