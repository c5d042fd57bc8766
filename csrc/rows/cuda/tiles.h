// A thread's share of a row, a tile at a time: in packs, or one element at a time.
#pragma once

#include "cuda/packs.h"
#include "rows/elements.h"
#include "rows/math/team.h"

namespace pn {
namespace {

template <int kReads>
constexpr bool kIsOneInput = (kReads & (kReads - 1)) == 0;

// Calls visit(i) for each i below kCount. With kMayEndEarly, it stops soon after `count`.
template <int kCount, bool kMayEndEarly, class Visit>
PN_FUNCTION void each_until(int count, Visit visit) {
  PN_EACH(i, kCount) {
    if (kMayEndEarly && i > 0 && i % 2 == 0 && i >= count) return;
    visit(i);
  }
}

template <class T, int kCount, bool kMayEndEarly>
struct Tile {
  static constexpr int kCapacity = kCount;
  T of[kRowInputs][kCount];
  int count;

  template <class Visit>
  PN_FUNCTION void each(Visit visit) const {
    each_until<kCount, kMayEndEarly>(count, visit);
  }
  PN_FUNCTION Inputs<T> operator[](int i) const {
    return {of[kP][i], of[kQ][i], of[kG][i], of[kAtP][i], of[kAtQ][i], of[kSoftLabel][i]};
  }
};

// One tensor's row, of format F or else float32. A tile is kCount / kLanes runs of kLanes classes,
// `step` apart. Classes are counted so that the runs of p are aligned, and so may start below 0.
template <class F>
class Packs {
 public:
  using Number = float;
  using Index = int32_t;
  using Bits = typename F::Bits;
  static constexpr int kLanes = kWidestAccess / sizeof(Bits);
  static constexpr bool kAreHalves = sizeof(Bits) == 2, kIsForShortRows = false, kHasPacks = true;
  // Enough bytes in flight to keep the memory busy, and enough classes to pay for a merge.
  template <int kReads>
  static constexpr int kSummarised = kIsOneInput<kReads> ? 4 * kLanes : 16;
  static constexpr int kSummed = 8;
  template <int kReads>
  static constexpr int kMapped = 2 * kLanes;

  static PN_FUNCTION int skew_of(const RowLayout& p, int64_t row) {
    const uintptr_t start = uintptr_t(p.data) / sizeof(Bits) + p.start_of(row);
    return p.stride == 1 ? int(start % kLanes) : 0;
  }

  PN_FUNCTION void open(const RowLayout& tensor, const Row<float>& row, int skew,
                        bool may_be_wide) {
    is_wide_ = kAreHalves && may_be_wide && tensor.dtype == PN_FLOAT32;
    const int size = is_wide_ ? 4 : sizeof(Bits);
    data_ = tensor.data ? tensor.data + row.start(tensor) * size : nullptr;
    stride_ = tensor.stride, length_ = uint32_t(tensor.length);
    const bool has_packs = stride_ == 1 && (uintptr_t(data_) - skew * size) % kWidestAccess == 0;
    packs_end_ = has_packs && length_ >= kLanes ? length_ - (kLanes - 1) : 0;
  }

  // As it is loaded. Nothing waits for it until `unpack`.
  template <int kCount>
  struct Raw {
    Pack<Bits, kLanes> packs[kCount / kLanes];
  };
  template <int kCount>
  PN_FUNCTION void fetch(Index first, Index step, Raw<kCount>& raw) const {
    PN_EACH(k, kCount / kLanes) raw.packs[k] = run<Bits>(first + k * step, F::kSign | F::kTop);
  }
  // The same, for a tile whose runs are all whole packs: those from `first` up to `packs_end`.
  PN_FUNCTION uint32_t packs_end() const { return packs_end_; }
  template <int kCount>
  PN_FUNCTION void fetch_packs(Index first, Index step, Raw<kCount>& raw) const {
    const auto* const data = reinterpret_cast<const Bits*>(data_);
    PN_EACH(k, kCount / kLanes)
    raw.packs[k] = load(reinterpret_cast<const Pack<Bits, kLanes>*>(data + (first + k * step)));
  }
  template <int kCount>
  static PN_FUNCTION void unpack(const Raw<kCount>& raw, float (&values)[kCount]) {
    PN_EACH(i, kCount) values[i] = widen_quickly<F>(raw.packs[i / kLanes][i % kLanes]);
#ifdef __CUDA_ARCH__
    // Or the compiler unpacks after the next fetch, and must first copy the packs out of its way.
    PN_EACH(i, kCount) asm volatile("" : "+f"(values[i]));
#endif
  }

  template <int kCount>
  PN_FUNCTION void read_gradient(Index first, Index step, float (&values)[kCount]) const {
    if (!data_) {  // There are no soft labels.
      PN_EACH(i, kCount) values[i] = 0;
    } else if (is_wide_) {
      PN_EACH(k, kCount / kLanes) {
        const auto pack = run<uint32_t>(first + k * step, 0);
        PN_EACH(i, kLanes) values[k * kLanes + i] = from_bits<float>(pack[i]);
      }
    } else {
      Raw<kCount> raw;
      PN_EACH(k, kCount / kLanes) raw.packs[k] = run<Bits>(first + k * step, 0);
      unpack(raw, values);
    }
  }

  PN_FUNCTION bool is_wanted() const { return data_; }
  template <int kCount, class Value>
  PN_FUNCTION void write(Index first, Index step, Value value) const {
    PN_EACH(k, kCount / kLanes) {
      float values[kLanes];
      PN_EACH(i, kLanes) values[i] = value(k * kLanes + i);
      const Index start = first + k * step;
      is_wide_ ? store(start, narrow_pack<Float32>(values)) : store(start, narrow_pack<F>(values));
    }
  }

 private:
  template <class Element, class P = Pack<Element, kLanes>>
  PN_FUNCTION P run(Index first, Element padding) const {
    const auto* const data = reinterpret_cast<const Element*>(data_);
    if (uint32_t(first) < packs_end_) return load(reinterpret_cast<const P*>(data + first));
    return P::of([&](int i) {
      return uint32_t(first + i) < length_ ? data[(first + i) * stride_] : padding;
    });
  }
  template <class Element>
  PN_FUNCTION void store(Index first, const Pack<Element, kLanes>& pack) const {
    auto* const data = reinterpret_cast<Element*>(data_);
    if (uint32_t(first) < packs_end_) {
      *reinterpret_cast<Pack<Element, kLanes>*>(data + first) = pack;
    } else {
      PN_EACH(i, kLanes) if (uint32_t(first + i) < length_) data[(first + i) * stride_] = pack[i];
    }
  }

  char* data_;
  int64_t stride_;
  uint32_t length_, packs_end_;
  bool is_wide_;
};

// The same for any dtype, with runs of one class. It serves float64, and in float32 the rows that
// are too short to fill a tile of packs. Those have a thread each.
template <class T>
class Elements {
 public:
  using Number = T;
  static constexpr bool kAreHalves = false, kIsForShortRows = kIsSingle<T>, kHasPacks = false;
  using Index = std::conditional_t<kIsForShortRows, int32_t, int64_t>;
  static constexpr int kLanes = 1;
  template <int kReads>
  static constexpr int kSummarised = kIsForShortRows       ? (kIsOneInput<kReads> ? 24 : 12)
                                     : kIsOneInput<kReads> ? 4
                                                           : 1;
  static constexpr int kSummed = kIsForShortRows ? 12 : 1;
  template <int kReads>
  static constexpr int kMapped = !kIsForShortRows      ? 1
                                 : kIsOneInput<kReads> ? 24
                                 : kReads & 1 << kG    ? 12
                                                       : 4;

  static PN_FUNCTION int skew_of(const RowLayout&, int64_t) { return 0; }
  PN_FUNCTION void open(const RowLayout& tensor, const Row<T>& row, int, bool) {
    tensor_ = &tensor, start_ = tensor.data ? row.start(tensor) : 0;
  }

  template <int kCount>
  using Raw = Numbers<T, kCount>;
  template <int kCount>
  PN_FUNCTION void fetch(Index first, Index step, Raw<kCount>& raw) const {
    read(first, step, -infinity<T>(), raw.each);
  }
  template <int kCount>
  static PN_FUNCTION void unpack(const Raw<kCount>& raw, T (&values)[kCount]) {
    PN_EACH(k, kCount) values[k] = raw[k];
  }
  template <int kCount>
  PN_FUNCTION void read_gradient(Index first, Index step, T (&values)[kCount]) const {
    read(first, step, 0, values);
  }

  PN_FUNCTION bool is_wanted() const { return tensor_->data; }
  // The dtype is looked at once for each tile, here and in `read`.
  template <int kCount, class Value>
  PN_FUNCTION void write(Index first, Index step, Value value) const {
    T values[kCount] = {};
    each_until<kCount, kIsForShortRows>(int(tensor_->length - first),
                                        [&](int k) { values[k] = value(k); });
    each_element<kCount>(first, step, [&](auto format, auto& element, int k) {
      element = narrow_quickly<decltype(format)>(Wide<decltype(format)>(values[k]));
    });
  }

 private:
  template <int kCount>
  PN_FUNCTION void read(Index first, Index step, T padding, T (&values)[kCount]) const {
    PN_EACH(k, kCount) values[k] = padding;
    each_element<kCount>(first, step, [&](auto format, auto& element, int k) {
      values[k] = widen_quickly<decltype(format)>(element);
    });
  }
  template <int kCount, class Visit>
  PN_FUNCTION void each_element(Index first, Index step, Visit visit) const {
    const Index left = Index(tensor_->length) - first;
    if (left <= 0) return;
    with_format<T>(*tensor_, [&](auto format, auto* data) {
      // A pointer that has stepped past the end would be undefined, so this is an integer.
      uintptr_t address = uintptr_t(data + (start_ + first * tensor_->stride));
      const int64_t bytes = step * tensor_->stride * int64_t(sizeof *data);
      PN_EACH(k, kCount) {
        if (k * step >= left) return;
        visit(format, *reinterpret_cast<decltype(data)>(address), k), address += bytes;
      }
    });
  }

  const RowLayout* tensor_;
  int64_t start_;
};

}  // namespace
}  // namespace pn
