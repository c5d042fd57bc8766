// One long row, or several rows side by side, as a sequence of vectors.
//
// Either way a number that belongs to a row is a vector too: the same in every lane, or one lane
// for each row. So the mathematics is written once, for both.
#pragma once

#include <algorithm>

#include "cpu/vector.h"
#include "rows/loops.h"

#define PN_INLINED __attribute__((always_inline))

namespace pn {
namespace {

template <class Element>
using RowVector = Vector<Element, kRowVectorBytes / kRegisterBytes>;

// So many vectors are read or written at a time. What is made of them stays in the L1 cache.
constexpr int kChunk = 32;

template <class V, size_t kCount>
struct Totals {
  V each[kCount];
};

template <class V>
struct Group {
  static constexpr int kLanes = V::kLanes;

  const RowJob& job;
  int64_t first_row;
  int rows;

  int64_t steps() const { return job.across ? job.classes : divide_up(job.classes, kLanes); }

  // Joins the lanes of a row, in a fixed order.
  template <class Join>
  PN_FUNCTION V of_row(V lanes, Join join) const {
    if (job.across) return lanes;
    ElementOf<V> each[kLanes];
    memcpy(each, &lanes, sizeof each);
    for (int half = kLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) each[i] = join(each[i], each[i + half]);
    }
    return each[0];
  }
  V highest(V lanes) const {
    return of_row(lanes, [](auto a, auto b) { return larger(a, b); });
  }
  V total(V lanes) const {
    return of_row(lanes, [](auto a, auto b) { return a + b; });
  }

  // Calls visit(first, count) for each chunk of steps.
  template <class Visit>
  PN_FUNCTION void each_chunk(Visit visit) const {
    for (int64_t first = 0, end = steps(); first < end; first += kChunk) {
      visit(first, int(std::min<int64_t>(kChunk, end - first)));
    }
  }

  // kCount sums over each row. open(first, count) gives a function of (i, sums) that adds the terms
  // of the chunk's i-th step. Short runs are added up exactly, so the error is that of a run.
  template <size_t kCount, class Open>
  PN_FUNCTION Totals<V, kCount> sums(Open open) const {
    constexpr int kRun = 16;
    Totals<V, kCount> totals;
    V low[kCount], (&high)[kCount] = totals.each;
    for (size_t k = 0; k < kCount; ++k) high[k] = low[k] = 0;
    each_chunk([&](int64_t first, int count) PN_INLINED {
      const auto add = open(first, count);
      for (int start = 0; start < count; start += kRun) {
        V run[kCount];
        for (V& each : run) each = 0;
        for (int i = start, end = std::min(start + kRun, count); i < end; ++i) add(i, run);
        for (size_t k = 0; k < kCount; ++k) {
          const Pair<V> sum = exact_sum(high[k], run[k]);
          high[k] = sum.hi, low[k] = low[k] + sum.lo;
        }
      }
    });
    for (size_t k = 0; k < kCount; ++k) high[k] = total(high[k] + low[k]);
    return totals;
  }
};

PN_FUNCTION void prefetch_beyond(const void* place) {
  __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(place) + 4096));
}

// Vectors in memory that need not be aligned.
template <class V>
struct Span {
  using Format = FormatOf<V>;
  typename Format::Bits* data;
  // The hardware fetches too late for the first pass over a row, which has little to compute. So a
  // later pass, which has much, asks for the next row.
  uintptr_t next_row = 0, next_row_step = 0;

  PN_FUNCTION V operator[](int i) const {
    return load<Format, kRowVectorBytes / kRegisterBytes>(data + i * V::kLanes);
  }
  PN_FUNCTION void set(int i, V value) const {
    prefetch_beyond(data + i * V::kLanes);
    store<Format>(data + i * V::kLanes, value);
  }
  PN_FUNCTION void prefetch(int i) const {
    __builtin_prefetch(reinterpret_cast<void*>(next_row + i * next_row_step), 0, 2);
  }
};

// A tensor's share of a group. It converts half types, and gathers what is not contiguous.
template <class V>
class Port {
 public:
  using Element = ElementOf<V>;
  static constexpr int kLanes = V::kLanes, kParts = kRowVectorBytes / kRegisterBytes;

  Port(const Group<V>& group, const RowLayout& layout)
      : layout_(layout), across_(group.job.across) {
    if (!layout.data) return;
    // Lanes without a row of their own repeat the first.
    rows_ = group.rows;
    side_by_side_ = across_ && rows_ == kLanes;
    const bool in_order =
        layout.stride == 1 && layout.rows.rank == 1 && layout.rows.strides[0] == 1;
    for (int lane = 0; lane < (across_ ? kLanes : 1); ++lane) {
      const int64_t row = group.first_row + (lane < rows_ ? lane : 0);
      starts_[lane] = in_order ? row * layout.classes : layout.start_of(row);
      side_by_side_ &= starts_[lane] == starts_[0] + lane;
    }
  }

  bool is_wanted() const { return layout_.data; }

  // Valid until the next read. Lanes beyond the last class hold `padding`.
  __attribute__((noinline)) Span<V> read(int64_t first, int count, Element padding) {
    if (!is_direct(first, count) && first != held_) {
      with_format([&](auto format) { gather(format, first, count, padding); });
      held_ = first;
    }
    return span(first, count);
  }

  // Of a tensor that has one number for each row.
  V read_one() {
    const V lanes = read(0, 1, 0)[0];
    return across_ ? lanes : V(lanes[0]);
  }

  // Writes term(i) for each step of a chunk.
  template <class Term>
  PN_FUNCTION void write(int64_t first, int count, Term term) {
    if (!is_wanted()) return;
    const Span<V> to = span(first, count);
    for (int i = 0; i < count; ++i) to.set(i, term(i));
    flush(first, count);
  }
  void write_one(V value) {
    write(0, 1, [&](int) { return value; });
  }

  // The tensor's own memory where that will do, and otherwise a buffer that `flush` writes out.
  Span<V> span(int64_t first, int count) {
    using Bits = typename FormatOf<V>::Bits;
    const uintptr_t size = layout_.dtype < PN_FLOAT32 ? 2 : sizeof(Element);
    const uintptr_t here = uintptr_t(layout_.data) + (starts_[0] + first * kLanes) * size;
    Bits* const data =
        is_direct(first, count) ? reinterpret_cast<Bits*>(here) : reinterpret_cast<Bits*>(buffer_);
    return {data, here + layout_.classes * (across_ ? kLanes : 1) * size, kLanes * size};
  }
  __attribute__((noinline)) void flush(int64_t first, int count) {
    if (!is_wanted() || is_direct(first, count)) return;
    with_format([&](auto format) { scatter(format, first, count); });
  }

 private:
  bool is_direct(int64_t first, int count) const {
    return is_wanted() && !across_ && layout_.dtype >= PN_FLOAT32 &&
           contiguous_steps(first, count) == count;
  }

  template <class Visit>
  PN_FUNCTION void with_format(Visit visit) {
    if constexpr (kIsSingle<V>) {
      if (layout_.dtype == PN_FLOAT16) return visit(Float16());
      if (layout_.dtype == PN_BFLOAT16) return visit(BFloat16());
    }
    visit(FormatOf<V>());
  }

  // How many steps of a chunk, from its start, each have their lanes side by side in memory.
  PN_FUNCTION int contiguous_steps(int64_t first, int count) const {
    if (across_) return side_by_side_ ? count : 0;
    return layout_.stride == 1 ? int(std::min<int64_t>(count, layout_.classes / kLanes - first))
                               : 0;
  }
  PN_FUNCTION int64_t step_size() const { return (across_ ? 1 : kLanes) * layout_.stride; }
  PN_FUNCTION int64_t start_of(int64_t step) const { return starts_[0] + step * step_size(); }

  // Calls visit(lane, offset) for each lane of a step that has an element of its own.
  template <class Visit>
  PN_FUNCTION void each_lane(int64_t step, int lanes_across, Visit visit) const {
    const int64_t stride = layout_.stride, start = across_ ? step * stride : start_of(step);
    if (across_) {
      for (int k = 0; k < lanes_across; ++k) visit(k, starts_[k] + start);
    } else {
      const int64_t lanes = std::min<int64_t>(kLanes, layout_.classes - step * kLanes);
      for (int k = 0; k < lanes; ++k) visit(k, start + k * stride);
    }
  }

  // Scattered elements are all collected before any is loaded, which would have to wait for them.
  template <class F>
  void gather(F, int64_t first, int count, Element padding) {
    const auto* const data = reinterpret_cast<const typename F::Bits*>(layout_.data);
    const int64_t start = start_of(first), step = step_size();
    int i = 0;
    for (const int end = contiguous_steps(first, count); i < end; ++i) {
      prefetch_beyond(data + start + i * step);
      buffer_[i] = load<F, kParts>(data + start + i * step);
    }
    if (i == count) return;
    typename F::Bits lanes[kChunk][kLanes];
    std::fill_n(lanes[count - 1], kLanes, narrow<F>(padding));
    for (int j = i; j < count; ++j) {
      each_lane(first + j, kLanes, [&](int k, int64_t offset) { lanes[j][k] = data[offset]; });
    }
    for (; i < count; ++i) buffer_[i] = load<F, kParts>(lanes[i]);
  }

  template <class F>
  void scatter(F, int64_t first, int count) {
    auto* const data = reinterpret_cast<typename F::Bits*>(layout_.data);
    const int64_t start = start_of(first), step = step_size();
    int i = 0;
    for (const int end = contiguous_steps(first, count); i < end; ++i) {
      prefetch_beyond(data + start + i * step);
      store<F>(data + start + i * step, buffer_[i]);
    }
    for (; i < count; ++i) {
      typename F::Bits lanes[kLanes];
      store<F>(lanes, buffer_[i]);
      each_lane(first + i, rows_, [&](int k, int64_t offset) { data[offset] = lanes[k]; });
    }
  }

  const RowLayout& layout_;
  bool across_, side_by_side_ = false;
  int rows_ = 0;
  int64_t starts_[kLanes] = {}, held_ = -1;
  V buffer_[kChunk];
};

// Terms that several passes over a row need. They are kept if the row is of a size that fits, and
// are otherwise computed again for each chunk.
template <class Terms>
class Cache {
 public:
  static int64_t capacity(int64_t steps) { return steps <= (1 << 14) ? steps : kChunk; }

  Cache(void* memory, int64_t steps, bool is_needed_again = true)
      : terms_(static_cast<Terms*>(memory)), keeps_(is_needed_again && capacity(steps) == steps) {}

  Terms* to_fill(int64_t first) { return terms_ + (keeps_ ? first : 0); }
  bool keeps() const { return keeps_; }

 private:
  Terms* terms_;
  bool keeps_;
};

}  // namespace
}  // namespace pn
