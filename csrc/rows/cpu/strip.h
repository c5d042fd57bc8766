// A tensor's share of one long row, or of several rows side by side, as a sequence of vectors.
#pragma once

#include "cpu/vector.h"
#include "rows/cpu/loops.h"
#include "rows/cpu/row_starts.h"
#include "rows/cpu/transpose.h"
#include "rows/elements.h"

namespace pn {
namespace {

constexpr int kRowParts = kRowVectorBytes / kRegisterBytes;
template <class Element>
using RowVector = Vector<Element, kRowParts>;
template <class V>
constexpr int kPartsOf = sizeof(V) / kRegisterBytes;

// Of a long row, so many vectors are read or written at a time, and stay in the L1 cache.
constexpr int kChunk = 32;

PN_FUNCTION void prefetch_beyond(const void* place) {
  __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(place) + 4096));
}

// Vectors in memory that need not be aligned.
template <class V>
struct Span {
  typename FormatOf<V>::Bits* data;

  PN_FUNCTION V operator[](int i) const {
    return load<FormatOf<V>, kPartsOf<V>>(data + i * V::kLanes);
  }
  PN_FUNCTION void set(int i, V value) const { store<FormatOf<V>>(data + i * V::kLanes, value); }
  PN_FUNCTION void prefetch(int i) const { prefetch_beyond(data + i * V::kLanes); }
};

// It converts what has another dtype, and gathers what is not contiguous.
template <class V>
class Strip : RowStarts<V::kLanes> {
 public:
  using Element = ElementOf<V>;
  static constexpr int kLanes = V::kLanes;
  // Rows side by side are slower to read. Up to this length they are read whole, and only once.
  static constexpr int kHeld = 16384 / sizeof(V);
  static_assert(kChunk <= kHeld);

  PN_FUNCTION void open(const Group& group, const RowLayout& tensor) {
    if (Starts::open(group, tensor)) held_end_ = 0;
  }

  bool is_wanted() const { return tensor_->data; }

  // Valid until the next read. Lanes beyond the last class hold `padding`.
  PN_FUNCTION Span<V> read(int64_t first, int count, Element padding) {
    if (is_direct(first, count)) return span(first, count);
    if (first + count > held_end_ || first < held_first_) {
      const bool takes_all = across_ && tensor_->length <= kHeld;
      held_first_ = takes_all ? 0 : first, held_end_ = takes_all ? tensor_->length : first + count;
      gather(held_first_, int(held_end_ - held_first_), padding);
    }
    return {reinterpret_cast<typename FormatOf<V>::Bits*>(buffer_ + (first - held_first_))};
  }

  // The tensor's own memory where that will do, and otherwise a buffer that `flush` writes out.
  PN_FUNCTION Span<V> span(int64_t first, int count) {
    using Bits = typename FormatOf<V>::Bits;
    return {is_direct(first, count) ? reinterpret_cast<Bits*>(tensor_->data) + start_of(first)
                                    : reinterpret_cast<Bits*>(buffer_)};
  }
  PN_FUNCTION void flush(int64_t first, int count) {
    if (is_wanted() && !is_direct(first, count)) scatter(first, count);
  }

 private:
  using Starts = RowStarts<kLanes>;
  using Starts::tensor_, Starts::across_, Starts::side_by_side_, Starts::end_to_end_, Starts::rows_,
      Starts::start_;
  static constexpr int kDtype = kIsSingle<V> ? PN_FLOAT32 : PN_FLOAT64;

  PN_FUNCTION bool is_direct(int64_t first, int count) const {
    return is_wanted() && !across_ && tensor_->dtype == kDtype &&
           contiguous_steps(first, count) == count;
  }
  // How many steps of a chunk, from its start, each have their lanes side by side in memory.
  PN_FUNCTION int contiguous_steps(int64_t first, int count) const {
    if (!side_by_side_) return 0;
    return across_ ? count : int(std::min<int64_t>(count, tensor_->length / kLanes - first));
  }
  // Whether so many steps are whole rows, with nothing between them.
  PN_FUNCTION bool is_block(int count) const {
    return across_ && end_to_end_ && count == tensor_->length;
  }
  PN_FUNCTION int64_t start_of(int64_t step) const {
    return start_ + step * (across_ ? 1 : kLanes) * tensor_->stride;
  }

  // Calls visit(step, lane, offset) for the elements of the steps from `begin` to `end` of a chunk.
  template <class Visit>
  PN_FUNCTION void each_element(int64_t first, int begin, int end, int rows, Visit visit) const {
    const int64_t stride = tensor_->stride;
    if (begin == end) return;
    if (across_) {
      for (int lane = 0; lane < rows; ++lane) {
        int64_t offset = Starts::start_of_lane(lane) + (first + begin) * stride;
        for (int i = begin; i < end; ++i, offset += stride) visit(i, lane, offset);
      }
      return;
    }
    for (int i = begin; i < end; ++i) {
      const int64_t start = start_of(first + i),
                    lanes = std::min<int64_t>(kLanes, tensor_->length - (first + i) * kLanes);
      for (int lane = 0; lane < lanes; ++lane) visit(i, lane, start + lane * stride);
    }
  }

  template <class F>
  static PN_FUNCTION V widened(const typename F::Bits* from) {
    if constexpr (std::is_same_v<Wide<F>, Element>) {
      return load<F, kPartsOf<V>>(from);
    } else {
      Element lanes[kLanes];
      for (int i = 0; i < kLanes; ++i) lanes[i] = widen<F>(from[i]);
      return Span<V>{reinterpret_cast<uint64_t*>(lanes)}[0];
    }
  }
  template <class F>
  static PN_FUNCTION void narrowed(typename F::Bits* to, const V& value) {
    if constexpr (std::is_same_v<Wide<F>, Element>) {
      store<F>(to, value);
    } else {
      for (int i = 0; i < kLanes; ++i) to[i] = narrow<F>(float(value[i]));
    }
  }

  // A chunk needs only one of the two, and a thread's stack may be small.
  template <class F>
  union Scratch {
    V block[kHeld + 1];
    typename F::Bits lanes[kHeld][kLanes];
  };

  // Scattered elements are all collected before any is loaded, which would have to wait for them.
  __attribute__((noinline)) void gather(int64_t first, int count, Element padding) {
    with_format<V>(*tensor_, [&](auto format, const auto* data) PN_INLINED {
      using F = decltype(format);
      const bool transposes = is_block(count);
      const int whole = transposes ? count : contiguous_steps(first, count);
      const int64_t step = transposes ? kLanes : start_of(1) - start_of(0);
      const auto* from = data + start_of(first);
      Scratch<F> scratch;
      scratch.block[transposes ? count : 0] = 0;  // what the last row runs on into
      V* const to = transposes ? scratch.block : buffer_;
      for (int i = 0; i < whole; ++i, from += step) {
        step == kLanes ? prefetch_beyond(from) : __builtin_prefetch(from + 4 * kLanes);
        to[i] = widened<F>(from);
      }
      if (transposes) to_classes(scratch.block, count, buffer_);
      if (whole == count) return;
      auto& lanes = scratch.lanes;
      std::fill_n(lanes[count - 1], kLanes, narrow<F>(Wide<F>(padding)));
      each_element(first, whole, count, kLanes,
                   [&](int i, int lane, int64_t at) { lanes[i][lane] = data[at]; });
      for (int i = whole; i < count; ++i) buffer_[i] = widened<F>(lanes[i]);
    });
  }

  __attribute__((noinline)) void scatter(int64_t first, int count) {
    with_format<V>(*tensor_, [&](auto format, auto* data) PN_INLINED {
      using F = decltype(format);
      const bool transposes = is_block(count);
      const int whole = transposes ? count : contiguous_steps(first, count);
      const int64_t step = transposes ? kLanes : start_of(1) - start_of(0);
      auto* to = data + start_of(first);
      Scratch<F> scratch;
      if (transposes) to_rows(buffer_, count, scratch.block);
      const V* const from = transposes ? scratch.block : buffer_;
      for (int i = 0; i < whole; ++i, to += step) {
        step == kLanes ? prefetch_beyond(to) : __builtin_prefetch(to + 4 * kLanes);
        narrowed<F>(to, from[i]);
      }
      if (whole == count) return;
      auto& lanes = scratch.lanes;
      for (int i = whole; i < count; ++i) narrowed<F>(lanes[i], buffer_[i]);
      each_element(first, whole, count, rows_,
                   [&](int i, int lane, int64_t at) { data[at] = lanes[i][lane]; });
    });
  }

  int64_t held_first_ = 0, held_end_ = 0;  // the steps in the buffer
  V buffer_[kHeld];
};

}  // namespace
}  // namespace pn
