// The log-probabilities of any number of labels, and after them perhaps the entropy.
// With no labels, this is entropy_from_logits.
#pragma once

#include "rows/math/softmax.h"

namespace pn {
namespace {

struct LogProb {
  static constexpr bool kIsHeavy = false, kUsesWideVectors = true;
  static constexpr int kReductionsInFloat = 1;

  template <class T>
  using State = Softmax<T>;

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION Softmax<T> find(Team& team) {
    Softmax<T> s = Softmax<T>::template of<Precision::kMiddle>(team);
    if constexpr (kIsSingle<T>) {
      // The moment is also 0 where one class is all there is, or where all classes are equal.
      const T other_classes = float(team.job.split.all_classes - 1);
      const auto is_lost = all(s.kind == kRegular, magnitude(s.moment) < T(kLeastMoment), s.sum > 0,
                               s.sum < other_classes);
      if (team.job.with_entropy) s.kind = pick(is_lost, T(kNeedsDouble), s.kind);
    }
    return s;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const Softmax<T>& s) {
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    if (job.with_entropy) team.write(kValue, job.labels.length, s.entropy());
    team.map_labels(kValue,
                    [&](Inputs<T> in) PN_INLINED { return s.log_probability(scale, in.p); });
  }

  // The sums of what arrives for the labels of a lone top class and for the others.
  template <class T>
  struct Incoming {
    T at_top, elsewhere, at_entropy, size;
  };
  template <class Team, class T>
  static PN_FUNCTION Incoming<T> incoming(Team& team, const Softmax<T>& s) {
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const T limit = s.lone_top_limit(scale);
    const Numbers<T, 3> g = sums_over_labels<3>(team, [&](Inputs<T> in) PN_INLINED {
      return split_at_top(scale.prescaled(in.p) > limit, in.g);
    });
    const T at_entropy = job.with_entropy ? team.read(kG, job.labels.length) : T(0);
    return {g[0], g[1], at_entropy, g[2] + magnitude(at_entropy)};
  }

  // Every class gets P (g_entropy (mean - gap) - sum of g). A label's class then gets its own g
  // too.
  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const Softmax<T>& s) {
    const Incoming<T> g = incoming(team, s);
    const Scale<T> scale(team.job);
    const T own = scale.divide_incoming(g.at_top), others = scale.divide_incoming(g.elsewhere),
            at_entropy = scale.divide_incoming(g.at_entropy);
    const T at_second =
        fused(at_entropy, s.mean - scale.scaled(s.gap_of_second(scale)), -(own + others));
    const T at_top =
        s.slope_at_top(own, others) + s.shrinking(at_entropy * s.moment) * s.probability_of_top();
    const TopOverride<T> unless_top({s.kind, g.size == 0}, s.lone_top_limit(scale),
                                    scale.divide_slope(at_top));
    // Where the top is tied, the entropy's whole gradient is as small as the moment.
    const T largest = pick(at_entropy == 0, T(1), smaller(magnitude(s.moment), T(1)));
    const OtherClasses<T> rest(s, scale, magnitude(at_second) + magnitude(at_entropy),
                               largest * T(kHarmlessWeight));
    const T offset = rest.folded(at_second), of_gap = rest.folded(-at_entropy);
    const auto dense = [=](const Weight<T>& w) PN_INLINED {
      return rest.times(w, fused(scale.scaled(w.gap), of_gap, offset));
    };
    team.template map<kOfP, 1>([=](Inputs<T> in) PN_INLINED {
      const T slope = dense(rest.template weight<Precision::kMiddle>(in.p));
      return Numbers<T, 1>{unless_top(scale.prescaled(in.p), scale.divide_slope(slope))};
    });
    team.correct_at_labels([&](Inputs<T> in) PN_INLINED {
      const T slope = dense(rest.template weight<Precision::kFull>(in.p));
      return unless_top(scale.prescaled(in.p),
                        scale.divide_slope(scale.divide_incoming(in.g) + slope));
    });
    return suits_float(g.size);
  }

  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const Softmax<T>& s) {
    const RowJob& job = team.job;
    const Incoming<T> g = incoming(team, s);
    const Scale<T> scale(job);
    const T at_labels = g.at_top + g.elsewhere;
    const DirectionalChange<T> changed = change_gradients<false>(
        team, GradientOverride<T>(s.kind, g.size == 0), [=](T logit, T) PN_INLINED {
          const Pair<T> at = s.at(scale, logit);
          const T slope = at.hi * at.lo;
          return Slopes<T>{
              at.hi, 0, slope, 0, fused(g.at_entropy, slope - at.hi, -at_labels * at.hi), 0, 0};
        });
    const GradientOverride<T> for_g(s.kind, changed.p.size == 0);
    if (job.with_entropy) team.write(kTowardG, job.labels.length, for_g(changed.value));
    team.map_labels(kTowardG, [&](Inputs<T> in) PN_INLINED {
      return for_g(scale.divided(changed.p.less_mean(s.at(scale, in.p).hi, in.at_p)));
    });
  }
};

}  // namespace
}  // namespace pn
