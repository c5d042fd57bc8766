// The lanes of a vector, as the team of rows/math/team.h.
#pragma once

#include <iterator>

#include "rows/cpu/strip.h"
#include "rows/math/team.h"

namespace pn {
namespace {

template <class V, int kReads>
struct Chunk {
  static constexpr int kCapacity = kChunk;

  Span<V> spans[kRowInputs];
  int count;

  template <class Visit>
  PN_FUNCTION void each(Visit visit) const {
    _Pragma("GCC unroll 1") for (int i = 0; i < count; ++i) visit(i);
  }
  PN_FUNCTION Inputs<V> operator[](int i) const {
    const auto at = [&](int input)
                        PN_INLINED { return kReads >> input & 1 ? spans[input][i] : V(0); };
    return {at(kP), at(kQ), at(kG), at(kAtP), at(kAtQ), at(kSoftLabel)};
  }
};

template <class V>
class Lanes {
 public:
  using Number = V;
  using Element = ElementOf<V>;
  static constexpr bool kReadsHalves = false;  // perhaps, but one build serves every dtype
  static constexpr bool kIsWide = sizeof(V) == kWideVectorBytes;  // for whole rows of few classes

  const RowJob& job;
  int reductions = 0;

  Lanes(const RowJob& job, bool across)
      : job(job),
        group_{job, across, 0, 0},
        steps_(across ? job.classes : divide_up(job.classes, kLanes)) {}

  // Each group starts at a later row than the one before.
  void move_to(int64_t first_row, int rows) { group_.first_row = first_row, group_.rows = rows; }

  bool is_split() const { return !kIsWide && job.split.ranks; }

  // Tiles are merged in pairs, and then the lanes are, in an order that only the shape decides.
  template <int kReads, class Summariser>
  __attribute__((noinline)) auto reduce(const Summariser& given) {
    const Summariser summariser = given;
    using Summary = typename Summariser::Summary;
    static_assert(kFewClasses <= Summariser::kLongestTile && Summariser::kLongestTile <= kChunk);
    if constexpr (kIsWide) return summariser.of(chunk<kReads>(0, Summariser::kLongestTile));
    const auto merge = [&](const Summary& a, const Summary& b)
                           PN_OUTLINED { return summariser.merge(a, b); };
    Summary waiting[64];
    int depth = 0;
    for (int64_t first = 0, tiles = 0; first < steps_; first += Summariser::kLongestTile) {
      waiting[depth++] = summariser.of(chunk<kReads>(first, Summariser::kLongestTile));
      for (int64_t pairs = ++tiles; pairs % 2 == 0; pairs /= 2, --depth) {
        waiting[depth - 2] = merge(waiting[depth - 2], waiting[depth - 1]);
      }
    }
    for (; depth > 1; --depth) waiting[depth - 2] = merge(waiting[depth - 2], waiting[depth - 1]);
    if (group_.across) return waiting[0];

    constexpr int kFields = sizeof(Summary) / sizeof(Number);
    for (int half = kLanes / 2; half > 0; half /= 2) {
      rotate(waiting, waiting + 1, kFields, half);
      waiting[0] = merge(waiting[0], waiting[1]);
    }
    return spread_first_lane(waiting, kFields), waiting[0];
  }

  template <int kReads, int kWrites, class Function>
  __attribute__((noinline)) void map(const Function& given) {
    const Function function = given;
    const int longest = group_.across && steps_ <= kHeld ? kHeld : kChunk;
    for (int k = 0; k < kWrites; ++k) outputs_[k].open(group_, job.outputs[k]);
    for (int64_t first = 0; first < steps_; first += longest) {
      const auto in = chunk<kReads>(first, longest);
      Span<V> out[kWrites];
      unrolled<kWrites>([&](int k) PN_INLINED { out[k] = outputs_[k].span(first, in.count); });
      in.each([&](int i) PN_INLINED {
        const auto results = function(in[i]);
        unrolled<kWrites>([&](int k) PN_INLINED { out[k].prefetch(i), out[k].set(i, results[k]); });
      });
      for (int k = 0; k < kWrites; ++k) outputs_[k].flush(first, in.count);
    }
  }

  Number read(int input, int64_t index) {
    if (!group_.across) return row(0).read(input, index);
    inputs_[input].open(group_, job.inputs[input]);
    return inputs_[input].read(index, 1, 0)[0];
  }
  void write(int output, int64_t index, Number value) {
    if (!group_.across) return row(0).write(output, index, value[0]);
    outputs_[output].open(group_, job.outputs[output]);
    outputs_[output].span(index, 1).set(0, value);
    outputs_[output].flush(index, 1);
  }

  template <class Saved>
  Saved load(const double* table, int length) const {
    Saved saved;
    fill(&saved, sizeof saved / sizeof(Number), [&](int lane, Element* fields, int count) {
      std::copy_n(table + (group_.first_row + lane) * length, count, fields);
    });
    return saved;
  }
  template <class Saved>
  void save(double* table, int length, const Saved& saved) const {
    for (int lane = 0; lane < group_.rows; ++lane) {
      Element fields[sizeof saved / sizeof(Number)];
      take_lane(&saved, lane, fields, std::size(fields));
      std::copy_n(fields, std::size(fields), table + (group_.first_row + lane) * length);
    }
  }

  template <template <class> class State, class Visit>
  void each_row(const State<Number>& state, Visit visit) const {
    for (int lane = 0; lane < group_.rows && job.labels.length > 0; ++lane) {
      State<Element> own;
      take_lane(&state, lane, &own, sizeof own / sizeof(Element));
      visit(row(lane), own);
    }
  }
  template <int kCount, class Of>
  Numbers<Number, kCount> of_each_row(Of of) const {
    Numbers<Number, kCount> results = {};
    if (job.labels.length == 0) return results;
    fill(&results, kCount,
         [&](int lane, Element* fields, int) { std::copy_n(of(row(lane)).each, kCount, fields); });
    return results;
  }

 private:
  static constexpr int kLanes = V::kLanes, kHeld = Strip<V>::kHeld;

  template <int kReads>
  PN_FUNCTION Chunk<V, kReads> chunk(int64_t first, int longest) {
    Chunk<V, kReads> in = {{}, int(std::min<int64_t>(longest, steps_ - first))};
    unrolled<kRowInputs>([&](int input) PN_INLINED {
      if (kReads >> input & 1) in.spans[input] = span_of(input, first, in.count);
    });
    return in;
  }
  __attribute__((noinline)) Span<V> span_of(int input, int64_t first, int count) {
    // Hard labels take the loops of soft ones, with soft labels of 0.
    static typename FormatOf<V>::Bits zeros[kHeld * kLanes];
    if (!job.inputs[input].data) return {zeros};
    inputs_[input].open(group_, job.inputs[input]);
    const Span<V> span = inputs_[input].read(first, count, input <= kQ ? -INFINITY : 0);
    if (!group_.across && job.inputs[input].dtype >= PN_FLOAT32) {
      for (int i = 0; i < count; ++i) span.prefetch(i);
    }
    return span;
  }

  Row<Element> row(int lane) const { return {job, group_.first_row + lane, 0, 1, 0, job.classes}; }

  // The rest treat a struct of vectors as so many fields of kLanes numbers.

  static void take_lane(const void* vectors, int lane, void* numbers, int fields) {
    for (int i = 0; i < fields; ++i) {
      memcpy(static_cast<char*>(numbers) + i * sizeof(Element),
             static_cast<const char*>(vectors) + (i * kLanes + lane) * sizeof(Element),
             sizeof(Element));
    }
  }
  // Lanes without a row of their own repeat the last.
  template <class Of>
  void fill(void* vectors, int fields, Of of) const {
    Element own[PN_SUMMARY_LENGTH] = {}, lanes[PN_SUMMARY_LENGTH][kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < group_.rows) of(lane, own, fields);
      for (int i = 0; i < fields; ++i) lanes[i][lane] = own[i];
    }
    memcpy(vectors, lanes, fields * sizeof(Number));
  }
  static __attribute__((noinline)) void rotate(const void* from, void* to, int fields, int by) {
    for (int i = 0; i < fields; ++i) {
      Element twice[2 * kLanes];
      for (int copy = 0; copy < 2; ++copy) {
        memcpy(twice + copy * kLanes, static_cast<const Number*>(from) + i, sizeof(Number));
      }
      memcpy(static_cast<char*>(to) + i * sizeof(Number), twice + by, sizeof(Number));
    }
  }
  static void spread_first_lane(void* vectors, int fields) {
    for (Number* field = static_cast<Number*>(vectors); fields-- > 0; ++field) *field = (*field)[0];
  }

  Group group_;
  const int64_t steps_;
  Strip<V> inputs_[kRowInputs], outputs_[PN_MAX_CALLS];
};

}  // namespace
}  // namespace pn
