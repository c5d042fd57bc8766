// Cross entropy and logsumexp. With L = logsumexp(x), P = softmax(x), and a weight w for each class
// that adds up to W:
//
//   loss = -sum of w log P + z_loss L^2        gradient = P (W + 2 z_loss L) - w
//
// The weights are 1 - label_smoothing times the labels, hard or soft, plus label_smoothing spread
// over the classes that are not -inf. logsumexp has the same gradient, with W = 1 and no weights.
// So all of these share one summary and one loop, whatever the options are.
#pragma once

#include "rows/math/labels.h"
#include "rows/math/softmax.h"

namespace pn {
namespace {

// The softmax's summary, and the sums that the weights need. A gap is a logit less the top one.
template <class T>
struct TargetSummariser {
  using OfSoftmax = SoftmaxSummariser<T, kIsSingle<T> ? Precision::kMiddle : Precision::kFinest>;
  struct Summary {
    typename OfSoftmax::Summary softmax;
    T count, gaps;     // of the classes that are not -inf. In float64, a NaN makes `count` NaN.
    T at_top, others;  // the sums of the soft labels
    T moment;          // the sum of soft label times gap
  };
  static constexpr int kLongestTile = OfSoftmax::kLongestTile;
  // `gaps` is this much smaller, so that many masks at the lowest number do not overflow it.
  static constexpr ElementOf<T> kGapScale = 0x1p-32;

  OfSoftmax of_softmax;

  PN_FUNCTION Summary empty() const { return {of_softmax.empty(), 0, 0, 0, 0, 0}; }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile) const {
    Summary s = {of_softmax.of(tile), 0, 0, 0, 0, 0};
    tile.each([&](int i) PN_INLINED {
      const T logit = tile[i].p, label = tile[i].soft_label;
      const T gap = of_softmax.scale.shrunk(logit) - s.softmax.top;
      const auto is_masked = logit == -infinity<T>();
      const T one = kIsSingle<T> ? T(1) : pick(is_nan(logit), logit, T(1));
      const T at_top = zero_where(gap != 0, label);
      s.count = s.count + zero_where(is_masked, one);
      s.gaps = fused(zero_where(is_masked, gap), T(kGapScale), s.gaps);
      s.at_top = s.at_top + at_top, s.others = s.others + (label - at_top);
      s.moment = fused(label, zero_where(label == 0, gap), s.moment);
    });
    return s;
  }

  PN_FUNCTION Summary merge(const Summary& a, const Summary& b) const {
    const auto a_leads = a.softmax.top >= b.softmax.top;
    const auto high = [&](T of_a, T of_b) PN_INLINED { return pick(a_leads, of_a, of_b); };
    // Each gap of the lower part grows by the difference of the two tops.
    const T shift = -magnitude(a.softmax.top - b.softmax.top);
    const T count = high(b.count, a.count), labels = high(b.at_top + b.others, a.at_top + a.others);
    return {of_softmax.merge(a.softmax, b.softmax),
            a.count + b.count,
            fused(count * kGapScale, zero_where(count == 0, shift), a.gaps + b.gaps),
            high(a.at_top, b.at_top),
            high(a.others, b.others) + labels,
            fused(labels, zero_where(labels == 0, shift), a.moment + b.moment)};
  }
};

struct CrossEntropy {
  static constexpr bool kIsHeavy = true, kUsesWideVectors = false;
  static constexpr int kReductionsInFloat = 1;
  // logsumexp's bound is relative to the result or the top logit. A log-sum that is this much
  // larger than both has too large an error in float32.
  static constexpr float kLargestLogSum = 1.125;

  template <class T>
  struct State {
    T kind;
    T value;  // without the term of a hard label
    Softmax<T> softmax;
    T uniform;         // the weight that smoothing gives each class
    T at_top, others;  // the weights of the top class and of the others, without a hard label's
    T total;           // W
    T z_slope;         // 2 z_loss L

    PN_FUNCTION void adopt(const FromFloat<T>& factors) { softmax.adopt(factors); }

    // Returns the gradient at a lone top class, which has the weight `own`.
    PN_FUNCTION T slope_at_top(T own, T elsewhere) const {
      return fused(softmax.inverse * kWeightOfTop<T>, z_slope,
                   -softmax.slope_at_top(own, elsewhere));
    }
    PN_FUNCTION T weight_of(T logit, T labels_weight) const {
      return labels_weight + zero_where(logit == -infinity<T>(), uniform);
    }
  };

  template <class T>
  static PN_FUNCTION T share_of_labels(const RowJob& job) {
    return ElementOf<T>(1 - job.options.label_smoothing);
  }
  // The part of W that no dense weight has.
  template <class T>
  static PN_FUNCTION T share_of_hard_label(const RowJob& job) {
    return job.options.has_soft_labels ? T(0) : share_of_labels<T>(job);
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION auto summary_of(Team& team) {
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const TargetSummariser<T> summariser = {{scale}};
    using Summary = typename TargetSummariser<T>::Summary;
    if constexpr (kIsSingle<T>) {
      // A logsumexp near 0 shows the errors of the weights.
      if (job.op == PN_OP_logsumexp) {
        const auto s = summary_of_row<kOfP>(team, SoftmaxSummariser<T, Precision::kFinest>{scale});
        return Summary{{s.top, s.rest, s.error, s.moment}, 1, 0, 0, 0, 0};
      }
      if (!job.options.has_soft_labels && job.options.label_smoothing == 0)
        return Summary{summary_of_row<kOfP>(team, summariser.of_softmax), 1, 0, 0, 0, 0};
    }
    return summary_of_row<kOfP | 1 << kSoftLabel>(team, summariser);
  }

  // The top logit may cancel the log-sum, so that is not rounded before the two are added.
  template <class T, class Summary>
  static PN_FUNCTION T logsumexp_of(const Scale<T>& scale, const Summary& s) {
    constexpr ElementOf<T> kUnit = 1 / kWeightOfTop<T>;
    const Pair<T> rest = exact_sum(s.rest * kUnit, s.error * kUnit), log = log1p_of_any(rest.hi);
    return scale.scaled_plus(scale.boosted(s.top), {log.hi, log.lo + rest.lo / (1 + rest.hi)});
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION State<T> find(Team& team) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const auto sums = summary_of(team);
    const N smoothing = N(job.options.label_smoothing), z_loss = N(job.options.z_loss);
    const T share = share_of_labels<T>(job);

    State<T> s;
    s.softmax = Softmax<T>::from(scale, sums.softmax);
    const T logsumexp = logsumexp_of(scale, sums.softmax);
    s.uniform = smoothing / sums.count;
    s.at_top = fused(share, sums.at_top, s.uniform);
    s.others = fused(share, sums.others, s.uniform * (sums.count - 1));
    s.total = job.options.has_soft_labels ? s.at_top + s.others : T(1);
    // The slope stays finite where the logsumexp overflows, as a probability of 0 multiplies it.
    const T z_slope = fused(T(z_loss * 2), s.softmax.log_sum,
                            scale.scaled(scale.boosted(s.softmax.top * z_loss * 2)));
    s.z_slope = z_loss == 0 ? T(0) : clamp(z_slope, T(kLowest<T>), T(-kLowest<T>));

    // No term is negative unless a soft label is, so nothing cancels.
    T gaps = zero_where(share == 0, share * sums.moment);
    if (smoothing != 0) gaps = gaps + sums.gaps * s.uniform * (1 / TargetSummariser<T>::kGapScale);
    s.value = fused(s.total, s.softmax.log_sum, -scale.scaled(scale.boosted(gaps)));
    if (z_loss != 0) s.value = fused(logsumexp * z_loss, logsumexp, s.value);
    if (job.op == PN_OP_logsumexp) s.value = logsumexp;

    const T size = magnitude(s.at_top) + magnitude(s.others);
    if constexpr (kIsSingle<T>) {
      auto meets_bounds =
          all(suits_float(size + magnitude(s.z_slope)), magnitude(s.value) < infinity<T>());
      if (job.op == PN_OP_logsumexp) {
        const T larger_term = larger(magnitude(logsumexp), magnitude(scale.scaled(s.softmax.top)));
        meets_bounds = all(meets_bounds, s.softmax.log_sum <= larger_term * kLargestLogSum);
      }
      s.kind = pick(meets_bounds, s.softmax.kind, T(kUndefined));
    } else if (job.op == PN_OP_logsumexp) {
      const auto has_infinity = all(s.softmax.top == infinity<T>(), sums.count > 0);
      s.kind = pick(sums.count == 0, T(kInfinite), s.softmax.kind);
      s.value = pick(sums.count == 0, -infinity<T>(), pick(has_infinity, infinity<T>(), s.value));
    } else {
      s.kind = pick(size < infinity<T>(), s.softmax.kind, T(kUndefined));
      s.value = pick(s.kind == kRegular, s.value, not_a_number<T>());
    }
    return s;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const State<T>& all_rows) {
    using N = ElementOf<T>;
    if (team.job.labels.length == 0) return team.write(kValue, 0, all_rows.value);
    team.each_row(all_rows, [](const auto& row, const State<N>& s) {
      const Scale<N> scale(row.job);
      const N share = share_of_labels<N>(row.job);
      write_at_labels(row, [&](N logit) {
        const N gap = share == 0 ? 0 : share * (scale.shrunk(logit) - s.softmax.top);
        return s.value - scale.scaled(scale.boosted(gap));
      });
    });
  }

  // The gradient that arrives. A row whose label is no class gets none.
  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION T incoming(Team& team) {
    using N = ElementOf<T>;
    if (team.job.labels.length == 0) return team.read(kG, 0);
    return team.template of_each_row<1>([](const auto& row) {
      return Numbers<N, 1>{is_a_class(row.job, row.label(0)) ? row.read(kG, 0) : N(0)};
    })[0];
  }

  // Whether a soft label's gradient is 0 by convention, as in xlogy.
  template <class T>
  static PN_FUNCTION auto is_unused(const Inputs<T>& in) {
    return all(in.p == -infinity<T>(), in.soft_label == 0);
  }

  template <class T>
  struct Backward {
    State<T> s;
    T g;
  };

  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const State<T>& s) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const T g = incoming(team), share = share_of_labels<T>(job), toward_label = -g * share;
    const T of_weight = (s.total + s.z_slope) * s.softmax.inverse, factor = scale.divided(g);
    const T at_top = s.slope_at_top(s.at_top, s.others + share_of_hard_label<T>(job));
    // No logit equals NaN, so one comparison finds a lone top class.
    const T lone_top = pick(s.softmax.rest < 1, s.softmax.top, not_a_number<T>());
    const GradientOverride<T> unless_special(s.kind, g == 0);
    const auto toward_logit = [=](Inputs<T> in) PN_INLINED {
      const T logit = scale.shrunk(in.p);
      const T weight = scale.template weigh<Precision::kMiddle>(logit, s.softmax.top).value;
      const T slope = pick(logit == lone_top, at_top,
                           fused(weight, of_weight, -s.weight_of(in.p, share * in.soft_label)));
      return unless_special(kIsSingle<T> ? slope * factor : scale.divided(slope * g));
    };
    // A CPU's vectors compute every result of a loop, so the usual case has a loop of its own.
    constexpr bool kIsCpuFloat = kIsSingle<T> && !std::is_floating_point_v<T>;
    if (kIsCpuFloat && !job.outputs[kTowardQ].data) {
      if constexpr (kIsCpuFloat) {
        team.template map<kOfP | 1 << kSoftLabel, 1>(
            [=](Inputs<T> in) PN_INLINED { return Numbers<T, 1>{toward_logit(in)}; });
      }
    } else {
      team.template map<kOfP | 1 << kSoftLabel, 2>([=](Inputs<T> in) PN_INLINED {
        const T toward = toward_label * s.softmax.log_probability(scale, in.p);
        const auto is_zero = any(is_unused(in), toward_label == 0);
        return Numbers<T, 2>{toward_logit(in), unless_special(zero_where(is_zero, toward))};
      });
    }
    team.each_row(Backward<T>{s, g}, [](const auto& row, const Backward<N>& b) {
      each_label(row, [&](int64_t, int64_t label) {
        const int64_t place = label - row.job.split.first_class;
        if (is_a_class(row.job, label) && row.owns(place)) correct_at_label(row, b.s, b.g, place);
      });
    });
    return suits_float(g);
  }

  template <class Row, class N>
  static PN_FUNCTION void correct_at_label(const Row& row, const State<N>& s, N g, int64_t place) {
    const Scale<N> scale(row.job);
    const N logit = row.read(kP, place), own = s.weight_of(logit, share_of_labels<N>(row.job));
    const N probability = s.softmax.template at<Precision::kFull>(scale, logit).hi;
    const N slope = s.softmax.is_lone_top(scale, logit) ? s.slope_at_top(own, s.others)
                                                        : fused(probability, 1 + s.z_slope, -own);
    row.write(kTowardP, place, GradientOverride<N>(s.kind, g == 0)(scale.divided(slope * g)));
  }

  template <class T>
  struct SecondOrder {
    State<T> s;
    CentredDirection<T> u;
    T toward_g;  // without the term of a hard label
  };

  // u arrives at the logits' gradient, and v at the soft labels'. a is u less its mean under P.
  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const State<T>& s) {
    using N = ElementOf<T>;
    constexpr int kReads = kOfP | 1 << kSoftLabel | 1 << kAtP | 1 << kAtQ;
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const T g = incoming(team), share = share_of_labels<T>(job), z_loss = job.options.z_loss;
    const T of_v = job.options.has_soft_labels ? share : T(0);
    const auto probability = [=](T logit) PN_OUTLINED {
      return s.softmax.template at<Precision::kFull>(scale, logit).hi;
    };
    const auto v_of = [=](Inputs<T> in) PN_INLINED {
      return zero_where(any(is_unused(in), of_v == 0), of_v * in.at_q);
    };
    const auto u = CentredDirection<T>::template of<kOfP | 1 << kAtP>(
        team, [=](Inputs<T> in) PN_INLINED { return Pair<T>{probability(in.p), in.at_p}; });
    // The sums of w a, of v log P, of v at a dominant class and elsewhere, and of v's sizes.
    const Numbers<T, 5> totals = sums<kReads, 5>(team, [=](Inputs<T> in) PN_INLINED {
      const T p = probability(in.p), v = v_of(in), at_others = zero_where(dominates(p), v);
      return Numbers<T, 5>{s.weight_of(in.p, share * in.soft_label) * u.less_mean(p, in.at_p),
                           zero_where(v == 0, v * s.softmax.log_probability(scale, in.p)),
                           v - at_others, at_others, magnitude(v)};
    });

    const GradientOverride<T> unless_special(s.kind, g == 0);
    team.template map<kReads, 2>([=](Inputs<T> in) PN_INLINED {
      const T p = probability(in.p), a = u.less_mean(p, in.at_p), v = v_of(in);
      const T along_u = p * fused(s.total + s.z_slope, a, z_loss * 2 * u.mean);
      const T along_v = pick(dominates(p), fused(p, totals[3], -v * u.others),
                             fused(p, totals[2] + totals[3], -v));
      return Numbers<T, 2>{
          unless_special(scale.divided(g * (scale.divided(along_u) + along_v))),
          unless_special(zero_where(is_unused(in), scale.divided(-g * share * a)))};
    });

    const T of_mean = job.op == PN_OP_logsumexp ? T(1) : s.z_slope;
    const T toward_g = scale.divided(fused(of_mean, u.mean, -totals[0])) - totals[1];
    if (job.labels.length == 0)
      return team.write(kTowardG, 0,
                        GradientOverride<T>(s.kind, u.size + totals[4] == 0)(toward_g));
    team.each_row(SecondOrder<T>{s, u, toward_g}, [](const auto& row, const SecondOrder<N>& c) {
      const Scale<N> own(row.job);
      each_label(row, [&](int64_t, int64_t label) {
        if (!is_a_class(row.job, label)) return row.write(kTowardG, 0, N(0));
        const N p = c.s.softmax.template at<Precision::kFull>(own, row.read(kP, label)).hi;
        const N at_label = share_of_labels<N>(row.job) * c.u.less_mean(p, row.read(kAtP, label));
        row.write(kTowardG, 0,
                  GradientOverride<N>(c.s.kind, c.u.size == 0)(c.toward_g - own.divided(at_label)));
      });
    });
  }
};

}  // namespace
}  // namespace pn
