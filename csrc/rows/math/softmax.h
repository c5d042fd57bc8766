// The functions of one operand: log_softmax, the entropy, and the log-probabilities of labels.
//
// The sum of the weights is kept as 1 + rest, with `rest` summed without the top class. So a nearly
// one-hot row loses nothing: its log-sum is log1p(rest), and no term cancels another.
#pragma once

#include "rows/math/second_order.h"

namespace pn {
namespace {

template <class T, Care kCare>
struct SoftmaxSummariser {
  struct Summary {
    T top, rest, error;  // `error` is what `rest` has lost in merges, with Care::kGreat
    T moment;            // the sum of weight times gap
  };
  static constexpr int kLongestTile = kCare == Care::kGreat ? 16 : 32;
  static constexpr ElementOf<T> kOne = kWeightOfTop<T>;

  Scale<T> scale;

  PN_FUNCTION Summary empty() const { return {kLowest<T>, -kOne, 0, 0}; }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    T top = kLowest<T>, rest = 0, ties = -kOne, moment = 0;
    tile.each([&](int i) PN_INLINED { top = highest(scale.shrunk(tile[i].p), top); });
    tile.each([&](int i) PN_INLINED {
      const Weight<T> w = scale.template weigh<kCare>(scale.shrunk(tile[i].p), top);
      const T of_other = zero_where(w.gap == 0, w.value);
      rest = rest + of_other, ties = ties + (w.value - of_other);
      moment = fused(w.value, w.gap, moment);
    });
    return {top, rest + ties, 0, moment};
  }

  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    const auto a_leads = a.top >= b.top;
    const auto high = [&](T of_a, T of_b) PN_INLINED { return pick(a_leads, of_a, of_b); };
    const T top = high(a.top, b.top);
    const Weight<T> low = scale.template weigh<kCare>(high(b.top, a.top), top);
    const T shrinking = low.value * (1 / kOne),
            added = fused(shrinking, high(b.rest, a.rest), low.value);
    const Pair<T> rest = exact_sum(high(a.rest, b.rest), added);
    const T error = fused(shrinking, high(b.error, a.error), high(a.error, b.error) + rest.lo);
    const T moment = fused(added, low.gap, shrinking * high(b.moment, a.moment));
    return {top, rest.hi, kCare == Care::kGreat ? error : T(0), high(a.moment, b.moment) + moment};
  }
};

template <class T>
struct Softmax {
  T kind, top, rest;
  T log_sum;  // NaN for an undefined row
  T inverse;  // a weight times this is a probability
  T mean;     // of the scaled gaps

  template <Care kCare, class Team>
  static PN_FUNCTION Softmax of(Team& team) {
    constexpr ElementOf<T> kUnit = 1 / kWeightOfTop<T>;
    const Scale<T> scale(team.job);
    const auto s = summary_of_row<kOfP>(
        team, SoftmaxSummariser<T, kIsSingle<T> ? kCare : Care::kGreat>{scale});
    const T rest = (s.rest + s.error) * kUnit, inverse = kUnit / (1 + rest);
    // In float, weights that have underflowed must not matter, and no gap may overflow.
    const auto is_regular =
        kIsSingle<T> ? all(rest >= T(1e-26), magnitude(s.top) < kFar<T>) : rest >= 0;
    return {pick(is_regular, T(kRegular), T(kUndefined)),
            s.top,
            rest,
            pick(rest >= 0, log1p_of(rest), not_a_number<T>()),
            inverse,
            scale.scaled(s.moment) * inverse};
  }

  PN_FUNCTION void adopt(const FromFloat<T>& factors) {
    top = top * factors.of_logits, inverse = inverse * factors.of_inverses;
  }

  PN_FUNCTION T log_probability(const Scale<T>& scale, T logit) const {
    return scale.scaled(scale.boosted(scale.shrunk(logit) - top)) - log_sum;
  }
  // Both terms are positive.
  PN_FUNCTION T entropy() const { return log_sum - mean; }

  // The probability of a class, and the entropy's slope over that.
  template <Care kCare>
  PN_FUNCTION Pair<T> at(const Scale<T>& scale, T logit) const {
    const Weight<T> w = scale.template weigh<kCare>(scale.shrunk(logit), top);
    return {w.value * inverse, mean - scale.scaled(w.gap)};
  }
  PN_FUNCTION auto is_lone_top(const Scale<T>& scale, T logit) const {
    return all(scale.shrunk(logit) == top, rest < 1);
  }
  // own - P (own + others), where P is near 1.
  PN_FUNCTION T slope_at_top(T own, T others) const {
    return fused(own, rest, -others) * (inverse * kWeightOfTop<T>);
  }
};

struct LogSoftmax {
  template <class T>
  using State = Softmax<T>;

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION Softmax<T> find(Team& team) {
    return Softmax<T>::template of<Care::kGreat>(team);
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const Softmax<T>& s) {
    team.template map<kOfP, 1>([s, scale = Scale<T>(team.job)](Inputs<T> in) PN_INLINED {
      return Numbers<T, 1>{s.log_probability(scale, in.p)};
    });
  }

  // The incoming gradient's sum at a lone top class and elsewhere, and the sum of its sizes.
  template <class Team, class T>
  static PN_FUNCTION Numbers<T, 3> incoming(Team& team, const Softmax<T>& s) {
    return sums<kOfP | 1 << kG, 3>(team, [s, scale = Scale<T>(team.job)](Inputs<T> in) PN_INLINED {
      const auto is_top = s.is_lone_top(scale, in.p);
      return Numbers<T, 3>{zero_where(!is_top, in.g), zero_where(is_top, in.g), magnitude(in.g)};
    });
  }

  // g - P sum(g).
  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const Softmax<T>& s) {
    const Numbers<T, 3> g = incoming(team, s);
    if (is_only_summarising(team)) return is_tame(g[2]);
    const Scale<T> scale(team.job);
    const Overrule<T> overrule(s.kind, g[2] == 0);
    const T total = g[0] + g[1], at_top = s.slope_at_top(g[0], g[1]);
    team.template map<kOfP | 1 << kG, 1>([=](Inputs<T> in) PN_INLINED {
      const T slope = fused(s.template at<Care::kUsual>(scale, in.p).hi, -total, in.g);
      return Numbers<T, 1>{
          overrule(scale.divided(pick(s.is_lone_top(scale, in.p), at_top, slope)))};
    });
    return is_tame(g[2]);
  }

  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const Softmax<T>& s) {
    const Numbers<T, 3> g = incoming(team, s);
    const Scale<T> scale(team.job);
    const auto probability = [=](T logit) PN_INLINED {
      return s.template at<Care::kGreat>(scale, logit).hi;
    };
    const Centre<T> centre = Centre<T>::template of<kOfP | 1 << kAtP>(
        team, [=](Inputs<T> in) PN_INLINED { return Pair<T>{probability(in.p), in.at_p}; });
    const Overrule<T> for_x(s.kind, g[2] == 0), for_g(s.kind, centre.size == 0);
    team.template map<kOfP | 1 << kAtP, 3>([=](Inputs<T> in) PN_INLINED {
      const T p = probability(in.p), change = scale.divided(centre.less_mean(p, in.at_p));
      return Numbers<T, 3>{for_x(scale.divided(-p * change * (g[0] + g[1]))), 0, for_g(change)};
    });
  }
};

// The log-probabilities of any number of labels, and after them perhaps the entropy.
struct Policy {
  template <class T>
  using State = Softmax<T>;

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION Softmax<T> find(Team& team) {
    return Softmax<T>::template of<Care::kUsual>(team);
  }

  // Calls visit(index, label) for this thread's share of the labels.
  template <class Row, class Visit>
  static PN_FUNCTION void each_label(const Row& row, Visit visit) {
    for (int64_t i = row.first; i < row.job.labels.length; i += row.step) visit(i, row.label(i));
  }
  static PN_FUNCTION bool is_a_class(const RowJob& job, int64_t label) {
    return label >= 0 && label < job.split.all_classes && label != job.ignore_index;
  }
  // Of a label that is no class.
  template <class N>
  static PN_FUNCTION N result_without_a_class(const RowJob& job, int64_t label) {
    return label == job.ignore_index ? 0 : not_a_number<N>();
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const Softmax<T>& all_rows) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    if (job.with_entropy) team.write(kValue, job.labels.length, all_rows.entropy());
    team.each_row(all_rows, [&](const auto& row, const Softmax<N>& s) {
      each_label(row, [&](int64_t i, int64_t label) {
        if (!is_a_class(job, label))
          return row.write(kValue, i, result_without_a_class<N>(job, label));
        // The caller takes the result for another rank's class from that rank.
        const int64_t place = label - job.split.first_class;
        const bool is_here = place >= 0 && place < job.classes;
        row.write(kValue, i,
                  is_here ? s.log_probability(Scale<N>(job), row.read(kP, place)) : N(0));
      });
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

  // Every class gets P (g_entropy (mean - gap) - sum of g). Then the labels' own are done again.
  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const Softmax<T>& s) {
    const Incoming<T> g = incoming(team);
    const Scale<T> scale(team.job);
    const Overrule<T> overrule(s.kind, g.size == 0);
    team.template map<kOfP, 1>([=](Inputs<T> in) PN_INLINED {
      const Pair<T> at = s.template at<Care::kUsual>(scale, in.p);
      return Numbers<T, 1>{
          overrule(scale.divided(at.hi * fused(g.at_entropy, at.lo, -g.at_labels)))};
    });
    team.each_row(Backward<T>{s, g}, [](const auto& row, const Backward<ElementOf<T>>& b) {
      each_label(row, [&](int64_t i, int64_t label) {
        if (is_a_class(row.job, label) && row.owns(label - row.job.split.first_class))
          redo_label(row, b, i, label);
      });
    });
    return is_tame(g.size);
  }

  // A class may be the label several times. The first of them does the work.
  template <class Row, class N>
  static PN_FUNCTION void redo_label(const Row& row, const Backward<N>& b, int64_t index,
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
    const Pair<N> at = b.s.template at<Care::kGreat>(scale, logit);
    const N of_labels = is_top ? b.s.slope_at_top(N(total(own)), N(total(others)))
                               : fused(at.hi, -b.g.at_labels, N(total(own)));
    const N slope = scale.divided(fused(at.hi * at.lo, b.g.at_entropy, of_labels));
    row.write(kTowardP, place, Overrule<N>(b.s.kind, b.g.size == 0)(slope));
  }

  template <class T>
  struct Changes {
    Softmax<T> s;
    Centre<T> centre;
  };

  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const Softmax<T>& s) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    const Incoming<T> g = incoming(team);
    const Scale<T> scale(job);
    const Changed<T> changed =
        change_gradients<false>(team, Overrule<T>(s.kind, g.size == 0), [=](T logit, T) PN_INLINED {
          const Pair<T> at = s.template at<Care::kGreat>(scale, logit);
          const T slope = at.hi * at.lo;
          return Slopes<T>{
              at.hi, 0, slope, 0, fused(g.at_entropy, slope - at.hi, -g.at_labels * at.hi), 0, 0};
        });
    const Overrule<T> for_g(s.kind, changed.p.size == 0);
    if (job.with_entropy) team.write(kTowardG, job.labels.length, for_g(changed.value));
    team.each_row(Changes<T>{s, changed.p}, [&](const auto& row, const Changes<N>& c) {
      const Scale<N> own(job);
      each_label(row, [&](int64_t i, int64_t label) {
        if (!is_a_class(job, label)) return row.write(kTowardG, i, N(0));
        const Overrule<N> overrule(c.s.kind, c.centre.size == 0);
        const N p = c.s.template at<Care::kGreat>(own, row.read(kP, label)).hi;
        row.write(kTowardG, i, overrule(own.divided(c.centre.less_mean(p, row.read(kAtP, label)))));
      });
    });
  }
};

}  // namespace
}  // namespace pn
