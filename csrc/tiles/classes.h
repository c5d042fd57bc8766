// The steps that keep a few classes of each row from one tile to the next.
#pragma once

#include "common/formats.h"

namespace pn {
namespace {

// `entry` counts over the labels of all rows.
PN_FUNCTION void pick_label(const pn_tile_call& call, int64_t entry) {
  const uint64_t column =
      uint64_t(static_cast<const int64_t*>(call.beside.data)[entry]) - call.first_class;
  if (column >= uint64_t(call.columns)) return;
  with_format<double>(call.from, [&](auto, auto* logits) PN_INLINED {
    static_cast<decltype(logits)>(call.to.data)[entry] =
        logits[entry / call.count * call.from.row_stride + column];
  });
}

// A row's highest logits so far, as a binary heap whose root is the one that would leave first.
template <class Number>
class Highest {
 public:
  PN_FUNCTION Highest(const pn_tile_call& call, int64_t row)
      : logits_(static_cast<Number*>(call.to.data) + row * call.count),
        classes_(static_cast<int64_t*>(call.beside.data) + row * call.count),
        count_(call.count) {}

  PN_FUNCTION Number lowest() const { return logits_[0]; }

  // A NaN counts as +inf. Either makes the row undefined.
  PN_FUNCTION void offer(Number logit, int64_t own_class) {
    logit = pick(is_nan(logit), infinity<Number>(), logit);
    if (!ranks_below(0, logit, own_class)) return;
    int64_t place = 0;
    for (int64_t child = 1; child < count_; place = child, child = 2 * child + 1) {
      child += child + 1 < count_ && ranks_below(child + 1, logits_[child], classes_[child]);
      if (!ranks_below(child, logit, own_class)) break;
      logits_[place] = logits_[child], classes_[place] = classes_[child];
    }
    logits_[place] = logit, classes_[place] = own_class;
  }

 private:
  // Of equal logits, the lower class ranks higher.
  PN_FUNCTION bool ranks_below(int64_t place, Number logit, int64_t own_class) const {
    return logits_[place] < logit || (logits_[place] == logit && classes_[place] > own_class);
  }

  Number* const logits_;
  int64_t* const classes_;
  const int64_t count_;
};

// Few logits enter the heap, so a run of them is first compared with its root all at once.
PN_FUNCTION void keep_highest(const pn_tile_call& call, int64_t row) {
  constexpr int kRun = 16;
  with_format<double>(call.from, [&](auto format, const auto* bits) PN_INLINED {
    using F = decltype(format);
    Highest<Wide<F>> highest(call, row);
    bits += row * call.from.row_stride;
    for (int64_t first = 0; first < call.columns; first += kRun) {
      const int count = int(smaller<int64_t>(kRun, call.columns - first));
      const Wide<F> lowest = highest.lowest();
      int below = 0;
      if (count == kRun) {
        for (int i = 0; i < kRun; ++i) below += widen_quickly<F>(bits[first + i]) < lowest;
      }
      PN_ROLLED
      for (int i = below == kRun ? count : 0; i < count; ++i)
        highest.offer(widen_quickly<F>(bits[first + i]), call.first_class + first + i);
    }
  });
}

}  // namespace
}  // namespace pn
