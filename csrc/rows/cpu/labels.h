// The labels of a group of rows, a vector at a time.
//
// With rows side by side, a vector has one label of each row. Otherwise it has several labels of
// the one row, or that row's only label in every lane.
#pragma once

#include <memory>
#include <new>

#include "rows/cpu/strip.h"
#include "scalar/sum.h"

namespace pn {
namespace {

// Adds up the incoming gradients of the labels that name one class, in the labels' order.
class ClassTotals {
 public:
  // False if memory ran out.
  bool reserve(int64_t labels, int rows) {
    for (bits_ = 1; int64_t(1) << bits_ < 4 * labels;) ++bits_;
    slots_.reset(new (std::nothrow) int64_t[int64_t(1) << bits_]);
    entries_.reset(new (std::nothrow) Entry[labels * rows]);
    return slots_ && entries_;
  }

  __attribute__((noinline)) void add_up(const Row<double>& row, int lane) {
    const RowJob& job = row.job;
    const int64_t count = job.labels.length, last_slot = (int64_t(1) << bits_) - 1;
    const int64_t of_labels = row.offset(job.labels, 0), of_g = row.offset(job.inputs[kG], 0);
    std::fill_n(slots_.get(), last_slot + 1, -1);
    Entry* const entries = entries_.get() + lane * count;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = label_at(job, of_labels + i * job.labels.stride);
      // The factor is 2^64 over the golden ratio, which spreads any regular pattern of labels.
      int64_t slot = uint64_t(label) * 0x9e3779b97f4a7c15 >> (64 - bits_);
      while (slots_[slot] >= 0 && entries[slots_[slot]].label != label)
        slot = (slot + 1) & last_slot;
      if (slots_[slot] < 0) slots_[slot] = i;
      Entry& first = entries[slots_[slot]];
      entries[i] = {label, &first, {0, 0}};
      first.sum = plus(first.sum, element_of(job.inputs[kG], of_g + i * job.inputs[kG].stride));
    }
  }
  double at(int64_t entry) const { return total(entries_[entry].first->sum); }

 private:
  struct Entry {
    int64_t label;
    const Entry* first;  // with that label. It alone has the sum.
    Sum sum;
  };

  int bits_;
  std::unique_ptr<int64_t[]> slots_;  // a hash table of the first entry with each label
  std::unique_ptr<Entry[]> entries_;
};

template <class V>
class LabelLanes {
 public:
  using Element = ElementOf<V>;
  static constexpr int kLanes = V::kLanes;

  explicit LabelLanes(const Group& group)
      : group_(group), job_(group.job), has_several_(job_.labels.length > 1) {}

  bool reserve() {
    return !has_several_ || job_.order != 1 ||
           totals_.reserve(job_.labels.length, group_.across ? kLanes : 1);
  }
  bool is_along_row() const { return has_several_ && !group_.across; }
  int64_t steps() const { return divide_up(job_.labels.length, is_along_row() ? kLanes : 1); }

  // A label that is none of this rank's classes has a logit of -inf.
  PN_FUNCTION Inputs<V> read(int64_t step) {
    gather(step);
    return {vector(logits_), 0, vector(g_), job_.order == 2 ? vector(at_p_) : V(0), 0, 0};
  }

  __attribute__((noinline)) void add_up_by_class() {
    for (int lane = 0; has_several_ && lane < group_.rows; ++lane)
      totals_.add_up({job_, group_.first_row + lane}, lane);
  }
  PN_FUNCTION Inputs<V> read_with_totals(int64_t step) {
    Inputs<V> in = read(step);
    if (has_several_) in.g = totals_of_step();
    return in;
  }

  // The next two are for the step that was last read.
  __attribute__((noinline)) void write(int output, const V& results) {
    const RowLayout& tensor = job_.outputs[output];
    output_.open(group_, tensor);
    with_format<V>(tensor, [&](auto format, auto* data) PN_INLINED {
      each_lane([&](int lane, int row, int64_t index) PN_INLINED {
        const Element result = result_at(places_[lane], job_.order, results[lane]);
        data[output_.start_of_lane(row) + index * tensor.stride] = narrow<decltype(format)>(result);
      });
    });
  }
  __attribute__((noinline)) void write_at_classes(const V& gradients) {
    const RowLayout& tensor = job_.outputs[kTowardP];
    if (!tensor.data) return;
    output_.open(group_, tensor);
    with_format<V>(tensor, [&](auto format, auto* data) PN_INLINED {
      each_lane([&](int lane, int row, int64_t) PN_INLINED {
        if (places_[lane] < 0) return;
        data[output_.start_of_lane(row) + places_[lane] * tensor.stride] =
            narrow<decltype(format)>(gradients[lane]);
      });
    });
  }

 private:
  static PN_FUNCTION V vector(Element* lanes) {
    return Span<V>{reinterpret_cast<typename FormatOf<V>::Bits*>(lanes)}[0];
  }

  // Calls visit(lane, its row in the group, its label's index in that row).
  template <class Visit>
  PN_FUNCTION void each_lane(Visit visit) const {
    const int across = group_.across, count = count_;
    const int64_t first = first_index_;
    PN_ROLLED
    for (int lane = 0; lane < count; ++lane)
      visit(lane, lane & -across, first + (lane & (across - 1)));
  }

  __attribute__((noinline)) void gather(int64_t step) {
    if (!labels_.open(group_, job_.labels) && step == step_) return;
    step_ = step, first_index_ = is_along_row() ? step * kLanes : step;
    count_ = group_.across ? group_.rows
                           : int(std::min<int64_t>(kLanes, job_.labels.length - first_index_));
    each_lane([&](int lane, int row, int64_t index) PN_INLINED {
      places_[lane] =
          place_of(job_, label_at(job_, labels_.start_of_lane(row) + index * job_.labels.stride));
    });
    gather_input(kP, -INFINITY, logits_);
    if (job_.order > 0) gather_input(kG, 0, g_);
    if (job_.order > 1) gather_input(kAtP, 0, at_p_);
  }
  __attribute__((noinline)) void gather_input(int input, Element absent, Element* lanes) {
    const RowLayout& tensor = job_.inputs[input];
    const int64_t least_place = input == kG ? kOnAnotherRank : 0;
    inputs_[input].open(group_, tensor);
    with_format<V>(tensor, [&](auto format, const auto* data) PN_INLINED {
      each_lane([&](int lane, int row, int64_t index) PN_INLINED {
        const int64_t at = input == kG ? index : std::max<int64_t>(places_[lane], 0);
        const Element found =
            widen<decltype(format)>(data[inputs_[input].start_of_lane(row) + at * tensor.stride]);
        lanes[lane] = pick(places_[lane] >= least_place, found, absent);
      });
    });
    std::fill(lanes + count_, lanes + kLanes, is_along_row() ? absent : lanes[0]);
  }
  __attribute__((noinline)) V totals_of_step() const {
    Element lanes[kLanes] = {};
    each_lane([&](int lane, int row, int64_t index) PN_INLINED {
      lanes[lane] = Element(totals_.at(row * job_.labels.length + index));
    });
    return vector(lanes);
  }

  const Group& group_;
  const RowJob& job_;
  const bool has_several_;
  RowStarts<kLanes> labels_, inputs_[kAtP + 1], output_;
  ClassTotals totals_;
  // These belong to the step that was last read.
  int64_t step_, first_index_, places_[kLanes];
  int count_;
  Element logits_[kLanes], g_[kLanes] = {}, at_p_[kLanes];
};

}  // namespace
}  // namespace pn
