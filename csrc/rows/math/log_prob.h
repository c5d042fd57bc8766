// The log-probabilities of any number of labels, and after them perhaps the entropy.
// With no labels, this is entropy_from_logits.
#pragma once

#include "rows/math/labels.h"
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
    return Softmax<T>::template of<Precision::kMiddle>(team);
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const Softmax<T>& all_rows) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    if (job.with_entropy) team.write(kValue, job.labels.length, all_rows.entropy());
    team.each_row(all_rows, [&](const auto& row, const Softmax<N>& s) {
      write_at_labels(row, [&](N logit) { return s.log_probability(Scale<N>(job), logit); });
    });
  }

  template <class T>
  struct Incoming {
    T at_labels, at_entropy, size;
  };
  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION Incoming<T> incoming(Team& team) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    const Numbers<T, 2> totals = team.template of_each_row<2>([&](const auto& row) {
      Sum sum = {0, 0};
      N size = 0;
      for (int64_t i = 0; i < job.labels.length; ++i) {
        if (!is_a_class(job, row.label(i))) continue;
        const N g = row.read(kG, i);
        sum = plus(sum, double(g)), size += magnitude(g);
      }
      return Numbers<N, 2>{N(total(sum)), size};
    });
    const T at_entropy = job.with_entropy ? team.read(kG, job.labels.length) : T(0);
    return {totals[0], at_entropy, totals[1] + magnitude(at_entropy)};
  }

  template <class T>
  struct Backward {
    Softmax<T> s;
    Incoming<T> g;
  };

  // Every class gets P (g_entropy (mean - gap) - sum of g). The labels' classes are then corrected.
  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const Softmax<T>& s) {
    const Incoming<T> g = incoming(team);
    const Scale<T> scale(team.job);
    const GradientOverride<T> unless_special(s.kind, g.size == 0);
    team.template map<kOfP, 1>([=](Inputs<T> in) PN_INLINED {
      const Pair<T> at = s.template at<Precision::kMiddle>(scale, in.p);
      return Numbers<T, 1>{
          unless_special(scale.divided(at.hi * fused(g.at_entropy, at.lo, -g.at_labels)))};
    });
    team.each_row(Backward<T>{s, g}, [](const auto& row, const Backward<ElementOf<T>>& b) {
      each_label(row, [&](int64_t i, int64_t label) {
        if (is_a_class(row.job, label) && row.owns(label - row.job.split.first_class))
          correct_at_label(row, b, i, label);
      });
    });
    return suits_float(g.size);
  }

  // Several labels may name one class. The first of them writes that class's gradient.
  template <class Row, class N>
  static PN_FUNCTION void correct_at_label(const Row& row, const Backward<N>& b, int64_t index,
                                           int64_t label) {
    const Scale<N> scale(row.job);
    const int64_t place = label - row.job.split.first_class;
    const N logit = row.read(kP, place);
    const bool is_top = b.s.is_lone_top(scale, logit);
    Sum own = {0, 0}, others = {0, 0};
    for (int64_t i = 0; i < row.job.labels.length; ++i) {
      const int64_t next = row.label(i);
      if (next == label && i < index) return;
      if (next == label) own = plus(own, double(row.read(kG, i)));
      if (is_top && next != label && is_a_class(row.job, next))
        others = plus(others, double(row.read(kG, i)));
    }
    const Pair<N> at = b.s.template at<Precision::kFull>(scale, logit);
    const N of_labels = is_top ? b.s.slope_at_top(N(total(own)), N(total(others)))
                               : fused(at.hi, -b.g.at_labels, N(total(own)));
    const N slope = scale.divided(fused(at.hi * at.lo, b.g.at_entropy, of_labels));
    row.write(kTowardP, place, GradientOverride<N>(b.s.kind, b.g.size == 0)(slope));
  }

  template <class T>
  struct Changes {
    Softmax<T> s;
    CentredDirection<T> centre;
  };

  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const Softmax<T>& s) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    const Incoming<T> g = incoming(team);
    const Scale<T> scale(job);
    const DirectionalChange<T> changed = change_gradients<false>(
        team, GradientOverride<T>(s.kind, g.size == 0), [=](T logit, T) PN_INLINED {
          const Pair<T> at = s.template at<Precision::kFull>(scale, logit);
          const T slope = at.hi * at.lo;
          return Slopes<T>{
              at.hi, 0, slope, 0, fused(g.at_entropy, slope - at.hi, -g.at_labels * at.hi), 0, 0};
        });
    const GradientOverride<T> for_g(s.kind, changed.p.size == 0);
    if (job.with_entropy) team.write(kTowardG, job.labels.length, for_g(changed.value));
    team.each_row(Changes<T>{s, changed.p}, [&](const auto& row, const Changes<N>& c) {
      const Scale<N> own(job);
      each_label(row, [&](int64_t i, int64_t label) {
        if (!is_a_class(job, label)) return row.write(kTowardG, i, N(0));
        const GradientOverride<N> unless_special(c.s.kind, c.centre.size == 0);
        const N p = c.s.template at<Precision::kFull>(own, row.read(kP, label)).hi;
        row.write(kTowardG, i,
                  unless_special(own.divided(c.centre.less_mean(p, row.read(kAtP, label)))));
      });
    });
  }
};

}  // namespace
}  // namespace pn
