// KL and JS, to a small relative error also where the two rows nearly agree.
//
// All rests on D = log Q - log P = u - c. Here u is the difference of a class's two logits, less
// that of one class, the pivot, and is found without rounding the logits. c belongs to the row, and
// where it is small it is log1p of the mean of expm1(u), so that its error is relative too. Then
//
//   Q - P = P expm1(D)        KL = sum of P (e^D - 1 - D)
//
// The terms of that sum are never negative, and an error in c adds only its square. Where |D| > 1,
// nothing cancels, and they are taken from the weights themselves.
#pragma once

#include "rows/weights.h"
#include "scalar/log_ratio.h"

namespace pn {
namespace {

template <class V>
class Comparison {
 public:
  static constexpr bool kHasQ = true;
  struct Terms {
    V e, f;     // the weights of p and q
    V u;        // may be huge or NaN where either weight is out of reach
    V product;  // e u; 0 where q is masked
  };

  // `for_kl_slopes` keeps the pivot at p's highest class even where q's is far from it. KL's
  // gradient toward p needs that, and the rest of it then does without c.
  Comparison(const Group<V>& group, void* memory, bool for_kl_slopes)
      : group_(group),
        p_(group, group.job.inputs[0]),
        q_(group, group.job.inputs[1]),
        cache_(memory, group.steps()) {
    find_peaks();
    const auto is_close = peak_q_.logit - peak_p_.other <= 1;
    const auto keeps_pivot = for_kl_slopes ? peak_p_.other > -infinity<V>() : is_close;
    pivot_ = pick(keeps_pivot, peak_p_.other, peak_q_.logit);
    reach_ = for_kl_slopes ? pick(is_close, V(1), V(-1)) : V(1);

    sum_up();
    const auto overflows =
        all(!(magnitude(moment_) < power_of_two<V>(FormatOf<V>::kBias - 2)), !is_undefined());
    if (group.job.op == PN_OP_kl_from_logits && !everywhere(!overflows)) {
      headroom_ = pick(overflows, V(-kHeadroom), headroom_);
      sum_up();
    }
  }

  auto is_undefined() const { return any(peak_p_.is_undefined(), peak_q_.is_undefined()); }

  PN_FUNCTION Terms* terms(int64_t first, int count) {
    return cache_.keeps() ? cache_.to_fill(first) : fill(first, count);
  }

 protected:
  // What the loops need of a row, in a form that they can keep in registers.
  struct Row {
    V c, ratio, inverse, reach;  // f * ratio is on the scale of e, and e * inverse is P

    PN_FUNCTION auto is_near(const Terms& t) const { return magnitude(t.u - c) <= reach; }
    // Q - P, on the scale of e.
    PN_FUNCTION V difference(const Terms& t) const {
      const V d = t.u - c;
      return pick(is_near(t), t.e * (d + expm1mx_near_zero(d)), fused(t.f, ratio, -t.e));
    }
  };

  // Each of these loops is short enough to keep its vectors in registers.
  __attribute__((noinline)) void compute(Span<V> p, Span<V> q, int count, Terms* terms) const {
    const Weigher<V> of_p(peak_p_.logit, headroom_), of_q(peak_q_.logit, headroom_);
    for (int i = 0; i < count; ++i) p.prefetch(i), terms[i].e = of_p(p[i]).weight;
    for (int i = 0; i < count; ++i) q.prefetch(i), terms[i].f = of_q(q[i]).weight;

    const V top = -peak_p_.logit, pivot = -pivot_;
    // Where u has not overflowed on the way, and e has not underflowed where e u would not.
    const auto is_ordinary = [](const Terms& t) PN_INLINED {
      return magnitude(t.u) < pick(t.e < min_normal<V>(), V(64), infinity<V>());
    };
    typename V::Mask all_ordinary = ~0;
    for (int i = 0; i < count; ++i) {
      Terms& t = terms[i];
      const Pair<V> a = exact_sum(p[i], top), b = exact_sum(q[i], pivot);
      const auto is_gone = a.hi <= negligible_logit<V>();
      t.u = (b.hi - a.hi) + (b.lo - a.lo);
      t.product = zero_where(is_gone, t.e * t.u);
      all_ordinary = all(all_ordinary, any(is_gone, is_ordinary(t)));
    }
    if (everywhere(all_ordinary)) return;

    for (int i = 0; i < count; ++i) {
      // By halves, as the difference of two finite logits may overflow.
      Terms& t = terms[i];
      const Pair<V> a = exact_sum(p[i] * V(0.5), top * V(0.5));
      const Pair<V> b = exact_sum(q[i] * V(0.5), pivot * V(0.5));
      const Pair<V> logit = {a.hi + a.hi, a.lo + a.lo};
      const auto is_gone = any(!(logit.hi > negligible_logit<V>()), q[i] == -infinity<V>());
      const V half = zero_where(is_gone, (b.hi - a.hi) + (b.lo - a.lo));
      t.product = pick(is_ordinary(t), t.product, times_weight(half, logit, headroom_) * 2);
    }
  }

  bool keeps_terms() const { return cache_.keeps(); }

  Terms terms_of(V p, V q) const {
    typename FormatOf<V>::Bits lanes[2][V::kLanes];
    memcpy(lanes[0], &p, sizeof p), memcpy(lanes[1], &q, sizeof q);
    Terms terms;
    compute({lanes[0]}, {lanes[1]}, 1, &terms);
    return terms;
  }

  const Group<V>& group_;
  Peak<V> peak_p_, peak_q_;
  typename V::Mask q_masks_more_;  // a class that p does not
  Row row_;
  V moment_;  // the sum of the products

 private:
  void find_peaks() {
    V masks_more = -infinity<V>();  // p's highest logit among the classes that q masks
    group_.each_chunk([&](int64_t first, int count) {
      const Span<V> p = p_.read(first, count, -INFINITY), q = q_.read(first, count, -INFINITY);
      // In two loops, so that each keeps its vectors in registers.
      Peak<V> a = peak_p_, b = peak_q_;
      for (int i = 0; i < count; ++i) a.include(p[i], q[i]);
      V more = masks_more;
      for (int i = 0; i < count; ++i) {
        b.include(q[i], p[i]);
        more = larger(pick(q[i] == -infinity<V>(), p[i], -infinity<V>()), more);
      }
      peak_p_ = a, peak_q_ = b, masks_more = more;
    });
    peak_p_.finish(group_), peak_q_.finish(group_);
    q_masks_more_ = group_.highest(masks_more) > -infinity<V>();
  }

  __attribute__((noinline)) Terms* fill(int64_t first, int count) {
    const Span<V> p = p_.read(first, count, -INFINITY), q = q_.read(first, count, -INFINITY);
    Terms* const terms = cache_.to_fill(first);
    const auto is_masked = [&](int i) {
      return everywhere(all(p[i] == -infinity<V>(), q[i] == -infinity<V>()));
    };
    if (!is_masked(0)) return compute(p, q, count, terms), terms;
    // Masked classes often are all but a few.
    for (int i = 0; i < count; ++i) {
      p.prefetch(i), q.prefetch(i);
      terms[i] = {0, 0, not_a_number<V>(), 0};
      if (!is_masked(i)) terms[i] = terms_of(p[i], q[i]);
    }
    return terms;
  }

  __attribute__((noinline)) void sum_up() {
    const V gap = peak_q_.logit - pivot_;
    const V lift = times_weight<V>(1, {smaller(gap, V(1)), 0}, 0);  // f * lift is e e^u
    const auto [sum_p, sum_q, excess, moment] =
        group_
            .template sums<4>([&](int64_t first, int count) {
              const Terms* const terms = fill(first, count);
              return [=](int i, auto& sums) PN_INLINED {
                const Terms& t = terms[i];
                const V near = t.e * fused(t.u * t.u, expm1_tail(t.u), t.u);
                sums[0] = sums[0] + t.e, sums[1] = sums[1] + t.f;
                sums[2] = sums[2] + pick(magnitude(t.u) < V(0.34), near, fused(t.f, lift, -t.e));
                sums[3] = sums[3] + t.product;
              };
            })
            .each;
    const Pair<V> far = log_of(ratio_of_normal(sum_q, sum_p));
    const Pair<V> near = log1p_of_ordinary<false>(excess / sum_p);
    const V c = (far.hi + gap) + far.lo;
    row_ = {pick(all(magnitude(c) < V(0.25), gap <= 1), near.hi + near.lo, c), sum_p / sum_q,
            1 / sum_p, reach_};
    moment_ = moment;
  }

  Port<V> p_, q_;
  Cache<Terms> cache_;
  V pivot_, reach_, headroom_ = kHeadroom;
};

template <class V>
class Kl : public Comparison<V> {
 public:
  Kl(const Group<V>& group, void* memory) : Comparison<V>(group, memory, group.job.order > 0) {}

  V value() {
    const auto row = this->row_;
    const auto [sum] =
        this->group_
            .template sums<1>([&](int64_t first, int count) {
              const auto* const terms = this->terms(first, count);
              return [=](int i, auto& sums) PN_INLINED {
                const auto& t = terms[i];
                const V far = fused(t.f, row.ratio, -t.e) - fused(t.e, -row.c, t.product);
                sums[0] = sums[0] + pick(row.is_near(t), t.e * expm1mx_near_zero(t.u - row.c), far);
              };
            })
            .each;
    return pick(this->q_masks_more_, infinity<V>(), magnitude(sum) * row.inverse);
  }

  // Returns where the value is infinite, and so has no gradient.
  auto prepare_slopes() {
    // Halved, so that no step overflows.
    const V half = this->row_.c * V(0.5) - this->moment_ * (this->row_.inverse * V(0.5));
    const int dtype = this->group_.job.inputs[0].dtype;
    const V limit = dtype == PN_FLOAT16    ? V(65520)
                    : dtype == PN_BFLOAT16 ? V(0x1.ffp127)
                                           : infinity<V>();
    return any(this->q_masks_more_, half + half >= limit);
  }

  // Toward p it is P (mean of u - u), and toward q it is Q - P.
  PN_FUNCTION auto slopes() const {
    return [row = this->row_, mean = this->moment_ * this->row_.inverse](const auto& t) PN_INLINED {
      const V p = t.e * row.inverse;
      return Slopes<V>{p, t.f * row.ratio * row.inverse, fused(t.e, mean, -t.product) * row.inverse,
                       row.difference(t) * row.inverse, p};
    };
  }
};

// With M = w P + (1 - w) Q, it is the sum of w K(P, M) + (1 - w) K(Q, M), where K is the
// elementwise kl_div. That is never negative, and is given P - M and Q - M as multiples of Q - P.
template <class V>
class Js : public Comparison<V> {
 public:
  using Terms = typename Comparison<V>::Terms;

  Js(const Group<V>& group, void* memory)
      : Comparison<V>(group, memory, false),
        mixer_{this->row_, group.job.weight, 1 - group.job.weight} {}

  V value() {
    const Mixer mixer = mixer_;
    const auto [sum] =
        this->group_
            .template sums<1>([&](int64_t first, int count) {
              const Terms* const terms = Comparison<V>::terms(first, count);
              return [=](int i, auto& sums) PN_INLINED {
                const Mixture m = mixer(terms[i]);
                const V of_p = divergence(m.p, m.p_excess, ratio(m.p, m.mean, m.p_excess));
                const V of_q = divergence(m.q, m.q_excess, ratio(m.q, m.mean, m.q_excess));
                sums[0] = sums[0] + zero_where(m.is_empty, fused(mixer.w, of_p, mixer.rest * of_q));
              };
            })
            .each;
    return sum * mixer.row.inverse;
  }

  // The gradient toward p is w P (L - mean of L), with L = log(P / M). Only differences of L count,
  // so it is taken relative to p's highest class, and as log(w P / M) if that is nearer 0 there: it
  // is where the two rows hardly overlap. Likewise for q.
  auto prepare_slopes() {
    const Mixture at_p = mixer_(this->terms_of(this->peak_p_.logit, this->peak_p_.other));
    const Mixture at_q = mixer_(this->terms_of(this->peak_q_.other, this->peak_q_.logit));
    of_p_ = {mixer_.w, mixer_.rest};
    of_q_ = {mixer_.rest, mixer_.w};
    of_p_.anchor(at_p.p, at_p.q, at_p.mean, at_p.p_excess);
    of_q_.anchor(at_q.q, at_q.p, at_q.mean, at_q.q_excess);

    const auto uncentred = slopes();
    const auto [mean_p, mean_q] = this->group_
                                      .template sums<2>([&](int64_t first, int count) {
                                        const Terms* const terms = with_logs(first, count);
                                        return [=](int i, auto& sums) PN_INLINED {
                                          const Slopes<V> s = uncentred(terms[i]);
                                          sums[0] = sums[0] + s.toward_p,
                                          sums[1] = sums[1] + s.toward_q;
                                        };
                                      })
                                      .each;
    of_p_.mean = mean_p, of_q_.mean = mean_q;
    return V(0) > 0;
  }

  // For the slopes. In these, `u` and `product` have given their places to the L of p and of q.
  PN_FUNCTION const Terms* terms(int64_t first, int count) {
    return this->keeps_terms() ? Comparison<V>::terms(first, count) : with_logs(first, count);
  }

  PN_FUNCTION auto slopes() const {
    return [mixer = mixer_, mean_p = of_p_.mean, mean_q = of_q_.mean](const Terms& t) PN_INLINED {
      const Mixture m = mixer(t);
      const V inverse = mixer.row.inverse;
      return Slopes<V>{m.p * inverse, m.q * inverse, m.p * fused(mixer.w, t.u, -mean_p) * inverse,
                       m.q * fused(mixer.rest, t.product, -mean_q) * inverse,
                       mixer.w * m.p * inverse * (mixer.rest * m.q / m.mean)};
    };
  }

 private:
  __attribute__((noinline)) const Terms* with_logs(int64_t first, int count) {
    Terms* const terms = Comparison<V>::terms(first, count);
    const Mixer mixer = mixer_;
    const Side a = of_p_, b = of_q_;
    for (int i = 0; i < count; ++i) {
      const Mixture m = mixer(terms[i]);
      terms[i].u = a.log(m.p, m.q, m.mean, m.p_excess) - a.at_peak;
      terms[i].product = b.log(m.q, m.p, m.mean, m.q_excess) - b.at_peak;
    }
    return terms;
  }

  // On the scale of the weights of p.
  struct Mixture {
    V p, q, mean, p_excess, q_excess;
    typename V::Mask is_empty;
  };

  struct Mixer {
    typename Comparison<V>::Row row;
    V w, rest;

    PN_FUNCTION Mixture operator()(const Terms& t) const {
      const V q = t.f * row.ratio, mean = fused(w, t.e, rest * q), difference = row.difference(t);
      const auto is_empty = mean < min_normal<V>() * 64;
      return {t.e, q, pick(is_empty, V(1), mean), -rest * difference, w * difference, is_empty};
    }
  };

  // x / y, where x - y is known better than the two themselves tell.
  static PN_FUNCTION Ratio<V> ratio(V x, V y, V excess) {
    const Ratio<V> far = ratio_of_normal(larger(x, min_normal<V>()), y);
    return {far.k, pick(far.k == 0, excess, far.f), pick(far.k == 0, y, far.b)};
  }

  // One operand's L. `mean` is of L times that operand's share in the mixture.
  struct Side {
    V share, other_share, at_peak = 0, mean = 0;
    typename V::Mask is_apart = 0;

    PN_FUNCTION V log(V own, V other, V mixed, V excess) const {
      const Pair<V> log = log_of(ratio(pick(is_apart, share * own, own), mixed,
                                       pick(is_apart, -other_share * other, excess)));
      return log.hi + log.lo;
    }
    __attribute__((noinline)) void anchor(V own, V other, V mixed, V excess) {
      is_apart = share * own * own > mixed * mixed;
      at_peak = log(own, other, mixed, excess);
    }
  };

  Mixer mixer_;
  Side of_p_, of_q_;
};

}  // namespace
}  // namespace pn
