// Cross entropy and logsumexp. With L = logsumexp(x), P = softmax(x), and a weight w for each class
// that adds up to W:
//
//   loss = -sum of w log P + z_loss L^2        gradient = P (W + 2 z_loss L) - w
//
// The weights are 1 - label_smoothing times the labels, hard or soft, plus label_smoothing spread
// over the classes that are not -inf. logsumexp has the same gradient, with W = 1 and no weights.
// So all of these share one summary and one loop, whatever the options are.
#pragma once

#include "rows/math/softmax.h"

namespace pn {
namespace {

// The softmax's summary, and the sums that the weights need, of the classes other than the top one.
// A gap is a logit less the highest of these.
template <class T>
struct TargetSummariser {
  using OfSoftmax = WeightSummariser<T, kIsSingle<T> ? Precision::kMiddle : Precision::kFinest>;
  struct Summary {
    typename OfSoftmax::Summary softmax;
    T count, gaps;     // of the classes that are not -inf. In float64, a NaN makes `count` NaN.
    T labels, moment;  // the sums of the soft labels, and of soft label times gap

    // The same sums, with the gaps taken from a higher logit.
    PN_FUNCTION Summary lowered(T shift) const {
      return {softmax, count, fused(count * kGapScale, zero_where(count == 0, shift), gaps), labels,
              fused(labels * kMomentScale, zero_where(labels == 0, shift), moment)};
    }
  };
  static constexpr int kLongestTile = OfSoftmax::kLongestTile;
  // `gaps` is this much smaller, so that many masks at the lowest number do not overflow it.
  static constexpr ElementOf<T> kGapScale = 0x1p-32;
  // `moment` is this much larger, so that many subnormal labels do not add up their roundings.
  static constexpr ElementOf<T> kMomentScale = kIsSingle<T> ? 0x1p32 : 1;

  OfSoftmax of_softmax;

  static PN_FUNCTION TopClass<T> no_class() { return OfSoftmax::no_class(); }
  PN_FUNCTION Summary empty() const { return {of_softmax.empty(), 0, 0, 0, 0}; }
  PN_FUNCTION Summary of_one(TopClass<T> one) const {
    return {of_softmax.of_one(one), zero_where(one.p == -infinity<T>(), T(1)), 0, one.paired_value,
            0};
  }

  template <class Tile>
  PN_FUNCTION Summary of(const Tile& tile, TopClass<T>& held) const {
    T logits[Tile::kCapacity], labels[Tile::kCapacity], top = kLowest<T>;
    tile.each([&](int i) PN_INLINED {
      const TopClass<T> next =
          held.exchange({of_softmax.scale.prescaled(tile[i].p), tile[i].soft_label});
      logits[i] = next.p, labels[i] = next.paired_value, top = highest(next.p, top);
    });
    Summary s = {of_softmax.about(top, tile, logits), 0, 0, 0, 0};
    tile.each([&](int i) PN_INLINED {
      const T logit = logits[i], label = labels[i], gap = logit - top;
      const auto is_masked = logit == -infinity<T>();
      const T one = kIsSingle<T> ? T(1) : pick(is_nan(logit), logit, T(1));
      s.count = s.count + zero_where(is_masked, one);
      s.gaps = fused(zero_where(is_masked, gap), T(kGapScale), s.gaps);
      s.labels = s.labels + label;
      s.moment = fused(label * kMomentScale, zero_where(label == 0, gap), s.moment);
    });
    return s;
  }

  PN_FUNCTION Summary merge(Summary a, Summary b) const {
    const typename OfSoftmax::Summary softmax = of_softmax.merge(a.softmax, b.softmax);
    a = a.lowered(a.softmax.top - softmax.top), b = b.lowered(b.softmax.top - softmax.top);
    return {softmax, a.count + b.count, a.gaps + b.gaps, a.labels + b.labels, a.moment + b.moment};
  }
};

// The same without soft labels, in float32. Most tiles have no masked class, and a finite sum of
// their gaps shows that.
template <class T>
struct SmoothingSummariser : TargetSummariser<T> {
  using Base = TargetSummariser<T>;

  template <class Tile>
  PN_FUNCTION typename Base::Summary of(const Tile& tile, TopClass<T>& held) const {
    T logits[Tile::kCapacity], top = kLowest<T>, gaps = 0;
    tile.each([&](int i) PN_INLINED {
      logits[i] = held.exchange({tile[i].p, 0}).p, top = highest(logits[i], top);
    });
    int count = 0;
    tile.each([&](int i) PN_INLINED { gaps = gaps + (logits[i] - top), ++count; });
    typename Base::Summary s = {this->of_softmax.about(top, tile, logits), float(count),
                                gaps * Base::kGapScale, 0, 0};
    const auto is_plain = gaps > -infinity<T>();
    if (everywhere(is_plain)) return s;
    T unmasked = 0, scaled_gaps = 0;
    tile.each([&](int i) PN_INLINED {
      const auto is_masked = logits[i] == -infinity<T>();
      unmasked = unmasked + zero_where(is_masked, T(1));
      scaled_gaps = fused(zero_where(is_masked, logits[i] - top), T(Base::kGapScale), scaled_gaps);
    });
    s.count = unmasked, s.gaps = pick(is_plain, s.gaps, scaled_gaps);
    return s;
  }
};

struct CrossEntropy {
  static constexpr bool kIsHeavy = true, kUsesWideVectors = false;
  static constexpr int kReductionsInFloat = 1;
  // logsumexp's bound is relative to the result or the top logit. A log-sum that is this much
  // larger than both has too large an error in float32.
  static constexpr float kLargestLogSum = 1.125;
  // Rough weights leave an error of about 1e-6, which is within the bound where one of those two is
  // this large. Rows of this many classes nearly always are, and so try that first.
  static constexpr float kLeastSizeWhenRough = 8;
  static constexpr int64_t kFewestClassesWhenRough = 2048;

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

    PN_FUNCTION T weight_of(T logit, T labels_weight) const {
      return labels_weight + zero_where(logit == -infinity<T>(), uniform);
    }
  };

  template <class T>
  static PN_FUNCTION T share_of_labels(const RowJob& job) {
    return job.shares<T>().of_labels;
  }
  template <class T>
  static PN_FUNCTION bool has_plain_labels(const RowJob& job) {
    return !job.options.has_soft_labels && job.shares<T>().smoothing == 0;
  }
  // The part of W that no dense weight has.
  template <class T>
  static PN_FUNCTION T share_of_hard_label(const RowJob& job) {
    return job.options.has_soft_labels ? T(0) : share_of_labels<T>(job);
  }

  // A logsumexp near 0 shows the errors of the weights, and needs the finest ones. Split rows take
  // those at once, as a second try would cost the ranks a round.
  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION auto summary_for_logsumexp(Team& team) {
    const Scale<T> scale(team.job);
    using Finest = SoftmaxSummariser<T, Precision::kFinest>;
    typename Finest::Summary s = Finest{{scale}}.empty();
    auto is_enough = T(0) != T(0);
    if constexpr (Team::kHasLongRows) {
      if (!team.is_split() && team.job.classes >= kFewestClassesWhenRough) {
        using Rough = TopApart<T, WeightSummariser<T, Precision::kFull, true>>;
        const auto rough = team.template reduce<kOfP>(Rough{{scale}});
        s = {rough.top, {rough.rest.top, rough.rest.sum, rough.rest.error, 0}};
        const T top = scale.scaled(s.top.p), least = kLeastSizeWhenRough;
        const T rest =
            s.rest.sum * scale.template weigh<Precision::kLow>(s.rest.top, s.top.p).value;
        is_enough = any(magnitude(top) >= least, top + log1p_of(rest) >= least);
        if (everywhere(is_enough)) return s;
      }
    }
    const auto fine = summary_of_row<kOfP>(team, Finest{{scale}});
    s.rest.sum = pick(is_enough, s.rest.sum, fine.rest.sum);
    s.rest.error = pick(is_enough, s.rest.error, fine.rest.error);
    return s.top = fine.top, s.rest.top = fine.rest.top, s;
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION auto summary_of(Team& team) {
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const TopApart<T, TargetSummariser<T>> summariser = {{{scale}}};
    using Summary = typename TopApart<T, TargetSummariser<T>>::Summary;
    const auto without_target = [](const auto& s) PN_INLINED {
      return Summary{s.top, {{s.rest.top, s.rest.sum, s.rest.error, 0}, 0, 0, 0, 0}};
    };
    if constexpr (kIsSingle<T>) {
      if (job.gives_logsumexp) return without_target(summary_for_logsumexp(team));
      if (has_plain_labels<T>(job)) {
        return without_target(
            summary_of_row<kOfP>(team, SoftmaxSummariser<T, Precision::kMiddle>{{scale}}));
      }
      if constexpr (Team::kHasLongRows) {
        if (!job.options.has_soft_labels) {
          const auto s =
              summary_of_row<kOfP>(team, TopApart<T, SmoothingSummariser<T>>{{{{scale}}}});
          return Summary{s.top, s.rest};
        }
      }
    }
    return summary_of_row<kOfP | 1 << kSoftLabel>(team, summariser);
  }

  // The top logit may cancel the log-sum, so that is not rounded before the two are added.
  template <class T, class Summary>
  static PN_FUNCTION T logsumexp_of(const Scale<T>& scale, const Softmax<T>& s,
                                    const Summary& others) {
    constexpr ElementOf<T> kUnit = 1 / kWeightOfTop<T>;
    const T sum = others.sum * kUnit, weight = s.shrinking.value, product = sum * weight;
    T lost = fused(others.error * kUnit, weight, fused(sum, weight, -product)) * s.shrinking.unit;
    if constexpr (!kIsSingle<T>) {
      const T lacking = scale.template weigh<Precision::kFinest>(s.second, s.top).lacking;
      lost = fused(sum * kUnit, lacking, lost);
    }
    const T rest = product * s.shrinking.unit;
    const Pair<T> log = log1p_of_any(rest);
    return scale.scaled_plus(scale.rescaled(s.top), {log.hi, log.lo + lost / (1 + rest)});
  }

  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION State<T> find(Team& team) {
    using N = ElementOf<T>;
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const auto summary = summary_of(team);
    const TopClass<T> top = summary.top;
    const auto sums = summary.rest.lowered(summary.rest.softmax.top - top.p);
    const N smoothing = job.shares<T>().smoothing, z_loss = job.shares<T>().z_loss;
    const T share = share_of_labels<T>(job);

    State<T> s;
    const bool needs_log = job.order != 1 || z_loss != 0 || job.options.has_soft_labels;
    s.softmax =
        Softmax<T>::template from<Precision::kFinest>(scale, top.p, sums.softmax, needs_log);
    T logsumexp = 0;
    if (job.order == 0 && (z_loss != 0 || job.gives_logsumexp))
      logsumexp = logsumexp_of(scale, s.softmax, sums.softmax);
    s.uniform = smoothing / (sums.count + 1);
    s.at_top = fused(share, top.paired_value, s.uniform);
    s.others = fused(share, sums.labels, s.uniform * sums.count);
    s.total = job.options.has_soft_labels ? s.at_top + s.others : T(1);
    // The slope stays finite where the logsumexp overflows, as a probability of 0 multiplies it.
    const T z_slope = fused(T(z_loss * 2), s.softmax.log_sum,
                            scale.scaled(scale.rescaled(s.softmax.top * z_loss * 2)));
    s.z_slope = z_loss == 0 ? T(0) : clamp(z_slope, T(kLowest<T>), T(-kLowest<T>));

    // No term is negative unless a soft label is, so nothing cancels.
    constexpr N kMomentScale = TargetSummariser<T>::kMomentScale;
    T gaps = zero_where(share == 0, share * sums.moment);
    if (smoothing != 0)
      gaps = gaps + sums.gaps * s.uniform * (kMomentScale / TargetSummariser<T>::kGapScale);
    s.value =
        fused(s.total, s.softmax.log_sum, scale.scaled(scale.rescaled(gaps)) * (-1 / kMomentScale));
    if (z_loss != 0) s.value = fused(logsumexp * z_loss, logsumexp, s.value);
    if (job.gives_logsumexp) s.value = logsumexp;

    const T size = magnitude(s.at_top) + magnitude(s.others);
    s.kind = pick(size < infinity<T>(), s.softmax.kind, T(kUndefined));
    s.value = pick(s.kind == kUndefined, not_a_number<T>(), s.value);
    if constexpr (kIsSingle<T>) {
      auto meets_bounds =
          all(suits_float(size + magnitude(s.z_slope)), magnitude(s.value) < infinity<T>());
      if (job.gives_logsumexp) {
        const T larger_term = larger(magnitude(logsumexp), magnitude(scale.scaled(top.p)));
        meets_bounds = all(meets_bounds, s.softmax.log_sum <= larger_term * kLargestLogSum);
      }
      s.kind = pick(any(meets_bounds, s.softmax.kind == kUndefined), s.kind, T(kNeedsDouble));
    }
    if (job.gives_logsumexp) {
      const auto is_empty = all(top.p == -infinity<T>(), sums.softmax.sum == 0);
      const auto has_infinity = top.p == infinity<T>();
      // Only float64's count tells a NaN from a second +inf.
      s.kind = pick(has_infinity, T(kIsSingle<T> ? kNeedsDouble : kUndefined), s.kind);
      s.kind = pick(is_empty, T(kInfinite), s.kind);
      s.value = pick(any(is_empty, all(has_infinity, sums.count >= 0)), top.p, s.value);
    }
    return s;
  }

  template <class Team, class T>
  static PN_FUNCTION void value(Team& team, const State<T>& s) {
    if (team.job.labels.length == 0) return team.write(kValue, 0, s.value);
    const Scale<T> scale(team.job);
    const T share = share_of_labels<T>(team.job);
    team.map_labels(kValue, [&](Inputs<T> in) PN_INLINED {
      const T gap = zero_where(share == 0, share * (scale.prescaled(in.p) - s.softmax.top));
      return s.value - scale.scaled(scale.rescaled(gap));
    });
  }

  // The gradient that arrives. A row whose label is no class gets none.
  template <class Team, class T = typename Team::Number>
  static PN_FUNCTION T incoming(Team& team) {
    if (team.job.labels.length == 0) return team.read(kG, 0);
    return sums_over_labels<1>(team,
                               [](Inputs<T> in) PN_INLINED { return Numbers<T, 1>{in.g}; })[0];
  }

  // Whether a soft label's gradient is 0 by convention, as in xlogy.
  template <class T>
  static PN_FUNCTION auto is_unused(const Inputs<T>& in) {
    return all(in.p == -infinity<T>(), in.soft_label == 0);
  }

  template <class Team, class T>
  static PN_FUNCTION auto gradients(Team& team, const State<T>& s) {
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const Softmax<T>& softmax = s.softmax;
    const T g = incoming(team), share = share_of_labels<T>(job), toward_label = -g * share;
    // float32 takes g into the row's constants. In double, that could overflow.
    const T factor = kIsSingle<T> ? scale.divide_incoming(g) : T(1);
    const auto finish = [=](T slope) PN_INLINED {
      return kIsSingle<T> ? slope : scale.divide_slope(slope * g);
    };
    const OtherClasses<T> rest(softmax, scale, magnitude((s.total + s.z_slope) * factor));
    const T total = rest.folded((s.total + s.z_slope) * factor), uniform = s.uniform * factor,
            of_label = share * factor;
    const GradientOverride<T> unless_special(s.kind, g == 0);
    // The hard label's share belongs to the top class, or else to the others.
    const auto top_with = [&](T own, T elsewhere) PN_INLINED {
      const T slope = fused(softmax.probability_of_top(), s.z_slope * factor,
                            -softmax.slope_at_top(own * factor, elsewhere * factor));
      return TopOverride<T>(unless_special, softmax.lone_top_limit(scale), finish(slope));
    };
    const TopOverride<T> unless_top = top_with(s.at_top, s.others + share_of_hard_label<T>(job));
    const auto slope_at = [=](const Weight<T>& w, T logit, T label) PN_INLINED {
      const T own = fused(of_label, label, zero_where(logit == -infinity<T>(), uniform));
      return finish(rest.times(w, total) - own);
    };
    const auto toward_logit = [=](Inputs<T> in) PN_INLINED {
      const Weight<T> w = rest.template weight<Precision::kMiddle>(in.p);
      return unless_top(scale.prescaled(in.p), slope_at(w, in.p, in.soft_label));
    };
    // The usual case has a loop of its own on a CPU, whose vectors compute every result of a loop,
    // and in a GPU's short rows, which are limited by their instructions.
    constexpr bool kIsShort = std::is_same_v<T, float> && !Team::kHasLongRows;
    if (kIsShort && has_plain_labels<T>(job)) {
      if constexpr (kIsShort) {
        team.template map<kOfP, 1>([=](Inputs<T> in) PN_INLINED {
          const Weight<T> w = rest.template weight<Precision::kMiddle>(in.p);
          return Numbers<T, 1>{unless_top(in.p, rest.times(w, total))};
        });
      }
    } else if (kIsCpuFloat<T> && !job.outputs[kTowardQ].data) {
      if constexpr (kIsCpuFloat<T>) {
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
    team.correct_at_labels([&](Inputs<T> in) PN_INLINED {
      const Weight<T> w = rest.template weight<Precision::kFull>(in.p);
      return top_with(s.at_top + share, s.others)(scale.prescaled(in.p), slope_at(w, in.p, T(1)));
    });
    return suits_float(g);
  }

  // u arrives at the logits' gradient, and v at the soft labels'. a is u less its mean under P.
  template <class Team, class T>
  static PN_FUNCTION void second_order(Team& team, const State<T>& s) {
    constexpr int kReads = kOfP | 1 << kSoftLabel | 1 << kAtP | 1 << kAtQ;
    const RowJob& job = team.job;
    const Scale<T> scale(job);
    const T g = incoming(team), share = share_of_labels<T>(job), z_loss = job.options.z_loss;
    const T of_v = job.options.has_soft_labels ? share : T(0);
    const auto probability = [=](T logit) PN_OUTLINED { return s.softmax.at(scale, logit).hi; };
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

    const T of_mean = job.gives_logsumexp ? T(1) : s.z_slope;
    const T toward_g = scale.divided(fused(of_mean, u.mean, -totals[0])) - totals[1];
    if (job.labels.length == 0)
      return team.write(kTowardG, 0,
                        GradientOverride<T>(s.kind, u.size + totals[4] == 0)(toward_g));
    team.map_labels(kTowardG, [&](Inputs<T> in) PN_INLINED {
      const T at_label = share * u.less_mean(probability(in.p), in.at_p);
      return GradientOverride<T>(s.kind, u.size == 0)(toward_g - scale.divided(at_label));
    });
  }
};

}  // namespace
}  // namespace pn
