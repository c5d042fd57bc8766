// A team's work on its row's labels. The members take the labels in turn.
#pragma once

#include "rows/cuda/members.h"
#include "rows/elements.h"
#include "rows/math/team.h"

namespace pn {
namespace {

template <class Number>
class LabelThreads {
 public:
  // The team may write to the classes from `begin` to `end`. `order` has room for the row's labels.
  PN_FUNCTION LabelThreads(const Row<Number>& row, int size, int64_t begin, int64_t end,
                           uint64_t* order)
      : row_(row),
        size_(size),
        count_(row.job.labels.length),
        begin_(begin),
        end_(end),
        order_(order) {}

  template <class Function>
  PN_FUNCTION void map(int output, Function function) const {
    each_member(size_, [&](int member) {
      PN_ROLLED
      for (int64_t i = member; i < count_; i += size_) {
        const int64_t place = row_.place(i);
        row_.write(output, i, result_at(place, row_.job.order, function(inputs(i, place))));
      }
    });
  }

  template <class Adder>
  PN_FUNCTION auto reduce(const Adder& adder) const {
    using Summary = typename Adder::Summary;
    // Each member reads a lone label for itself, which saves the exchange.
    if (count_ == 1) return Summary{adder.terms(inputs(0, row_.place(0))), {}};
    if (count_ == 0) return adder.empty();
    const auto own = [&](int member) {
      Summary sum = adder.empty();
      PN_ROLLED
      for (int64_t i = member; i < count_; i += size_) {
        const Summary next = {adder.terms(inputs(i, row_.place(i))), {}};
        sum = i == member ? next : adder.merge(sum, next);
      }
      return sum;
    };
    return Members<Number>{size_}.merged(adder, own);
  }

  // Once the labels are sorted, the first one of each class adds up that class's run. A lone label
  // goes to the member that has written its class, where each has taken kLanes classes in turn.
  template <int kLanes, class Function>
  PN_FUNCTION void correct(Function function) const {
    const auto is_own = [&](int64_t place) {
      return place >= 0 && place >= begin_ && place < end_;
    };
    if (count_ == 1) {
      const int64_t place = row_.place(0);
      return each_member(size_, [&](int member) {
        if (is_own(place) && ((place - begin_) / kLanes & (size_ - 1)) == member)
          row_.write(kTowardP, place, function(inputs(0, place)));
      });
    }
    if (count_ == 0) return;
    sort();
    each_member(size_, [&](int member) {
      PN_ROLLED
      for (int32_t i = member; i < int32_t(count_); i += size_) {
        const uint64_t first = order_[i];
        const int64_t place = int64_t(first / kIndices) + kIgnored;
        if (!is_own(place)) continue;
        if (i > 0 && order_[i - 1] / kIndices == first / kIndices) continue;
        Inputs<Number> in = inputs(first % kIndices, place);
        Number error = 0;
        PN_ROLLED
        for (int32_t k = i + 1; k < int32_t(count_); ++k) {
          if (order_[k] / kIndices != first / kIndices) break;
          const Pair<Number> sum = exact_sum(in.g, row_.read(kG, order_[k] % kIndices));
          in.g = sum.hi, error += sum.lo;
        }
        in.g += zero_where(is_nan(error), error);
        row_.write(kTowardP, place, function(in));
      }
    });
  }

 private:
  // A key is a label's class and then its index, so repeated labels are added in their own order.
  static constexpr uint64_t kIndices = kMostLabels;
  PN_FUNCTION uint64_t key_of(int64_t i) const { return (row_.place(i) - kIgnored) * kIndices + i; }

  PN_FUNCTION Inputs<Number> inputs(int64_t i, int64_t place) const {
    Inputs<Number> in = {place >= 0 ? row_.read(kP, place) : -infinity<Number>(), 0, 0, 0, 0, 0};
    if (row_.job.order > 0 && place >= kOnAnotherRank) in.g = row_.read(kG, i);
    if (!kIsSingle<Number> && row_.job.order > 1 && place >= 0) in.at_p = row_.read(kAtP, place);
    return in;
  }

  // A bitonic sort in which every exchange goes the same way, so that it needs no padding.
  PN_FUNCTION void sort() const {
    const uint32_t count = uint32_t(count_);
    each_member(size_, [&](int member) {
      PN_ROLLED
      for (uint32_t i = member; i < count; i += size_) order_[i] = key_of(i);
    });
    PN_ROLLED
    for (uint32_t sorted = 1; sorted < count; sorted *= 2) {
      PN_ROLLED
      for (uint32_t apart = sorted; apart > 0; apart /= 2) {
        const uint32_t flip = apart == sorted ? 2 * sorted - 1 : apart;
        each_member(size_, [&](int member) {
          PN_ROLLED
          for (uint32_t pair = member; pair + (pair & -apart) < count; pair += size_) {
            const uint32_t low = pair + (pair & -apart), high = low ^ flip;
            if (high >= count) continue;
            const uint64_t a = order_[low], b = order_[high];
            if (a > b) order_[low] = b, order_[high] = a;
          }
        });
      }
    }
  }

  const Row<Number> row_;
  const int size_;
  const int64_t count_, begin_, end_;
  uint64_t* const order_;
};

}  // namespace
}  // namespace pn
