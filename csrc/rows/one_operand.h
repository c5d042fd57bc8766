// log_softmax and the entropy.
//
// The sum of the weights is kept as 1 + rest, with `rest` summed without the highest class. So a
// nearly one-hot row loses nothing: its log-sum is log1p(rest), and no term cancels another.
#pragma once

#include "rows/weights.h"

namespace pn {
namespace {

template <class V>
class Softmax {
 public:
  static constexpr bool kHasQ = false;
  using Terms = typename Weigher<V>::Terms;

  Softmax(const Group<V>& group, void* memory)
      : group_(group),
        input_(group, group.job.inputs[0]),
        cache_(memory, group.steps(), group.job.order > 0) {
    group.each_chunk([&](int64_t first, int count) {
      const Span<V> x = read(first, count);
      Peak<V> peak = peak_;
      for (int i = 0; i < count; ++i) peak.include(x[i]);
      peak_ = peak;
    });
    peak_.finish(group);
    const auto [others, highest, moment] =
        group
            .template sums<3>([&](int64_t first, int count) {
              const Terms* const terms = fill(first, count);
              return [=](int i, auto& sums) PN_INLINED {
                const auto is_highest = terms[i].logit == 0;
                sums[0] = sums[0] + zero_where(is_highest, terms[i].weight);
                sums[1] = sums[1] + zero_where(!is_highest, V(1));
                sums[2] = fused(terms[i].weight, terms[i].logit, sums[2]);
              };
            })
            .each;
    ties_ = highest - 1;
    rest_ = fused(others, power_of_two<V>(-kHeadroom), ties_);
    inverse_ = power_of_two<V>(-kHeadroom) / (1 + rest_);
    mean_ = moment * inverse_;
    const Pair<V> log = log1p_of_any(rest_);
    log_sum_ = log.hi + log.lo;
  }

  auto is_undefined() const { return peak_.is_undefined(); }

  PN_FUNCTION const Terms* terms(int64_t first, int count) {
    return cache_.keeps() ? cache_.to_fill(first) : fill(first, count);
  }

 protected:
  Span<V> read(int64_t first, int count) { return input_.read(first, count, -INFINITY); }

  __attribute__((noinline)) const Terms* fill(int64_t first, int count) {
    const Span<V> x = read(first, count);
    Terms* const terms = cache_.to_fill(first);
    const Weigher<V> weigh(peak_.logit, kHeadroom);
    for (int i = 0; i < count; ++i) {
      x.prefetch(i);
      terms[i] = weigh(x[i]);
    }
    return terms;
  }

  const Group<V>& group_;
  Port<V> input_;
  Cache<Terms> cache_;
  Peak<V> peak_;
  V ties_, rest_, log_sum_;
  V inverse_;  // a weight times this is a probability
  V mean_;     // of the relative logits
};

// H = log-sum - mean, and both terms are positive.
template <class V>
class Entropy : public Softmax<V> {
 public:
  using Softmax<V>::Softmax;

  V value() { return this->log_sum_ - this->mean_; }
  auto prepare_slopes() { return V(0) > 0; }

  PN_FUNCTION auto slopes() const {
    return [inverse = this->inverse_, mean = this->mean_](const auto& terms) PN_INLINED {
      const V p = terms.weight * inverse;
      return Slopes<V>{p, 0, terms.weight * (mean - terms.logit) * inverse, 0, -p};
    };
  }
};

// Its result is a whole row, so it has passes of its own for each order.
template <class V>
class LogSoftmax : public Softmax<V> {
 public:
  using Softmax<V>::Softmax;

  void run() {
    const RowJob& job = this->group_.job;
    Port<V> output(this->group_, job.outputs[0]);
    if (job.order == 0) return value(output);
    Port<V> incoming(this->group_, job.inputs[2]);
    const auto [at_highest, at_others, used] =
        this->group_
            .template sums<3>([&](int64_t first, int count) {
              const auto* const terms = this->terms(first, count);
              const Span<V> g = incoming.read(first, count, 0);
              return [=](int i, auto& sums) PN_INLINED {
                prefetch_beyond(g.data + i * V::kLanes);
                const auto is_highest = terms[i].logit == 0;
                sums[0] = sums[0] + zero_where(!is_highest, g[i]);
                sums[1] = sums[1] + zero_where(is_highest, g[i]);
                sums[2] = sums[2] + zero_where(g[i] == 0, V(1));
              };
            })
            .each;
    // A row that no gradient reaches gets zeros, whatever it holds.
    const Verdict<V> verdict(this->is_undefined(), used == 0);
    if (job.order == 1)
      return gradient(incoming, at_highest + at_others, at_others, verdict, output);
    second_order(at_highest + at_others, verdict, output);
  }

 private:
  void value(Port<V>& output) {
    const V highest = this->peak_.logit;
    const V log_sum = pick(this->is_undefined(), not_a_number<V>(), this->log_sum_);
    this->group_.each_chunk([&](int64_t first, int count) {
      const Span<V> x = this->read(first, count);
      output.write(first, count, [=](int i) PN_INLINED { return (x[i] - highest) - log_sum; });
    });
  }

  // g - P total. For a lone highest class that is (g rest - at_others) / (1 + rest), which does
  // not cancel as P nears 1.
  void gradient(Port<V>& incoming, V total, V at_others, Verdict<V> verdict, Port<V>& output) {
    const V inverse = this->inverse_, rest = this->rest_, share = 1 / (1 + rest);
    const auto is_lone = this->ties_ == 0;
    this->group_.each_chunk([&](int64_t first, int count) {
      const auto* const terms = this->terms(first, count);
      const Span<V> g = incoming.read(first, count, 0);
      output.write(first, count, [=](int i) PN_INLINED {
        return verdict(pick(all(is_lone, terms[i].logit == 0),
                            fused(g[i], rest, -at_others) * share,
                            fused(terms[i].weight * inverse, -total, g[i])));
      });
    });
  }

  // With u arriving at the gradient, and a = u less its mean: -P a total toward x, and a toward g.
  void second_order(V total, Verdict<V> verdict, Port<V>& output) {
    const RowJob& job = this->group_.job;
    Port<V> arriving(this->group_, job.inputs[3]), toward_g(this->group_, job.outputs[2]);
    const V inverse = this->inverse_;
    const auto [mean, used] = this->group_
                                  .template sums<2>([&](int64_t first, int count) {
                                    const auto* const terms = this->terms(first, count);
                                    const Span<V> u = arriving.read(first, count, 0);
                                    return [=](int i, auto& sums) PN_INLINED {
                                      sums[0] = fused(terms[i].weight * inverse, u[i], sums[0]);
                                      sums[1] = sums[1] + zero_where(u[i] == 0, V(1));
                                    };
                                  })
                                  .each;
    const V centre = mean;
    const Verdict<V> for_g(this->is_undefined(), used == 0);
    this->group_.each_chunk([&](int64_t first, int count) {
      const auto* const terms = this->terms(first, count);
      const Span<V> u = arriving.read(first, count, 0);
      output.write(first, count, [=](int i) PN_INLINED {
        return verdict(terms[i].weight * inverse * (centre - u[i]) * total);
      });
      toward_g.write(first, count, [=](int i) PN_INLINED { return for_g(u[i] - centre); });
    });
  }
};

}  // namespace
}  // namespace pn
