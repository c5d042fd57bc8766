// The lanes of a vector, as the team of rows/math/team.h.
//
// A row belongs to one thread, and merges in the same order on every instruction set. Short or
// strided rows are done side by side, each in a lane.
#pragma once

#include <iterator>
#include <new>
#include <numeric>

#include "rows/cpu/labels.h"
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
    PN_ROLLED
    for (int i = 0; i < count; ++i) visit(i);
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
  static constexpr bool kHasLongRows = !kIsWide;

  const RowJob& job;
  int reductions = 0;

  Lanes(const RowJob& job, bool across)
      : job(job),
        group_{job, across, 0, 0},
        steps_(across ? job.classes : divide_up(job.classes, kLanes)),
        labels_(group_) {}

  // False if memory ran out.
  bool reserve() { return labels_.reserve(); }

  // Each group starts at a later row than the one before.
  void move_to(int64_t first_row, int rows) { group_.first_row = first_row, group_.rows = rows; }

  bool is_split() const { return !kIsWide && job.split.ranks; }

  // Tiles are merged in pairs, and then the lanes are, in an order that only the shape decides.
  template <int kReads, class Summariser>
  __attribute__((noinline)) auto reduce(const Summariser& given) {
    const Summariser summariser = given;
    const auto summary =
        summary_of_tiles(summariser, [&](const auto& of_tiles, auto of) PN_INLINED {
          constexpr int kTile = std::decay_t<decltype(of_tiles)>::kLongestTile;
          static_assert(kFewClasses <= kTile && kTile <= kChunk);
          if constexpr (kIsWide) {
            return of(chunk<kReads>(0, kTile));
          } else {
            using Summary = decltype(of_tiles.empty());
            static_assert(sizeof(Summary[kMostWaiting]) <= sizeof waiting_);
            Summary* const waiting = new (waiting_) Summary[kMostWaiting];
            int depth = 0;
            for (int64_t first = 0, tiles = 0; first < steps_; first += kTile) {
              waiting[depth++] = of(chunk<kReads>(first, kTile));
              for (int64_t pairs = ++tiles; pairs % 2 == 0; pairs /= 2, --depth)
                merge_into(of_tiles, waiting[depth - 2], waiting[depth - 1]);
            }
            for (; depth > 1; --depth) merge_into(of_tiles, waiting[depth - 2], waiting[depth - 1]);
            return waiting[0];
          }
        });
    if constexpr (kIsWide)
      return summary;
    else
      return group_.across ? summary : of_all_lanes(summariser, summary);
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
  template <class Summary>
  void save_part(double* table, const Summary& summary) const {
    save(table, PN_PART_LENGTH, summary);
  }

  template <class Function>
  PN_FUNCTION void map_labels(int output, Function function) {
    for (int64_t step = 0; step < labels_.steps(); ++step)
      labels_.write(output, function(labels_.read(step)));
  }
  template <class Adder>
  PN_FUNCTION auto reduce_labels(const Adder& adder) {
    typename Adder::Summary sum = adder.empty();
    for (int64_t step = 0; step < labels_.steps(); ++step) {
      const typename Adder::Summary next = {adder.terms(labels_.read(step)), {}};
      step == 0 ? void(sum = next) : merge_into(adder, sum, next);
    }
    if constexpr (kIsWide)
      return sum;
    else
      return labels_.is_along_row() ? of_all_lanes(adder, sum) : sum;
  }
  template <class Function>
  PN_FUNCTION void correct_at_labels(Function function) {
    labels_.add_up_by_class();
    for (int64_t step = 0; step < labels_.steps(); ++step)
      labels_.write_at_classes(function(labels_.read_with_totals(step)));
  }

 private:
  static constexpr int kLanes = V::kLanes, kHeld = Strip<V>::kHeld;
  static constexpr int kMostWaiting = 64;  // one summary for each bit of a count of tiles

  // The lanes of one row are its team's members, and one call of `own` gives all their summaries.
  struct Members {
    static PN_FUNCTION Number number(int) {
      Element lanes[kLanes];
      std::iota(lanes, lanes + kLanes, 0);
      return Span<V>{reinterpret_cast<typename FormatOf<V>::Bits*>(lanes)}[0];
    }
    template <class Summariser, class Own>
    static PN_FUNCTION auto merged(const Summariser& summariser, Own own) {
      auto summary = own(0), others = summary;
      constexpr int kFields = sizeof summary / sizeof(Number);
      PN_ROLLED
      for (int half = kLanes / 2; half > 0; half /= 2) {
        move_down(&summary, &others, kFields, half);
        merge_into(summariser, summary, others);
      }
      return spread_first_lane(&summary, kFields), summary;
    }
  };
  template <class Summariser, class Summary>
  static __attribute__((noinline)) Summary of_all_lanes(const Summariser& summariser,
                                                        const Summary& summary) {
    return summary_of_members(summariser, Members(), [&](int) PN_INLINED { return summary; });
  }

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

  Row<Element> row(int lane) const { return {job, group_.first_row + lane}; }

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
  static __attribute__((noinline)) void move_down(const void* from, void* to, int fields, int by) {
    for (int i = 0; i < fields; ++i)
      static_cast<Number*>(to)[i] = moved_down(static_cast<const Number*>(from)[i], by);
  }
  static void spread_first_lane(void* vectors, int fields) {
    for (Number* field = static_cast<Number*>(vectors); fields-- > 0; ++field) *field = (*field)[0];
  }

  Group group_;
  const int64_t steps_;
  LabelLanes<V> labels_;
  Strip<V> inputs_[kRowInputs], outputs_[PN_MAX_CALLS];
  // The summaries that wait for a merge are too large for a thread with a small stack.
  alignas(V) char waiting_[kIsWide ? 1 : kMostWaiting * PN_PART_LENGTH * sizeof(V)];
};

}  // namespace
}  // namespace pn
