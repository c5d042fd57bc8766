// Some threads of a GPU, as the team of rows/math/team.h.
#pragma once

#include "rows/cuda/labels.h"

namespace pn {
namespace {

template <class Summariser>
constexpr bool kIsAdder = false;
template <class T, int kCount, class Terms>
constexpr bool kIsAdder<Adder<T, kCount, Terms>> = true;

// Access is Packs<F> or Elements<Number>.
template <class Access>
class Threads {
 public:
  using Number = typename Access::Number;
  using Index = typename Access::Index;
  static constexpr bool kReadsHalves = Access::kAreHalves, kHasLongRows = Access::kHasPacks;

  const RowJob& job;
  int reductions = 0;

  PN_FUNCTION Threads(const RowArguments& a, int64_t row, uint32_t stretch)
      : job(a.job),
        a_(a),
        stretch_(stretch),
        row_(Access::kIsForShortRows ? Row<Number>::among_neighbours(a.job, row)
                                     : Row<Number>{a.job, row}),
        size_(Access::kIsForShortRows ? 1 : 1 << a.team_bits),
        skew_(Access::skew_of(a.job.inputs[kP], row)),
        begin_(Index(stretch * a.stretch_length) - skew_),
        end_(stretch + 1 < a.stretches ? begin_ + Index(a.stretch_length) : Index(a.job.classes)) {}

  PN_FUNCTION bool is_split() const { return !Access::kIsForShortRows && job.split.ranks; }

  // Each tile is fetched while the one before it is summarised.
  template <int kReads, class Summariser>
  PN_FUNCTION auto reduce(const Summariser summariser) const {
    using Summary = typename Summariser::Summary;
    const OfEachMember<Summary> own(size_, [&](int member) {
      Reader<kReads, kIsAdder<Summariser> ? Access::kSummed : Access::template kSummarised<kReads>>
          reader(*this);
      return summary_of_tiles(summariser, [&](const auto& of_tiles, auto of) {
        auto summary = of_tiles.empty();
        Index first = begin_ + member * Access::kLanes;
        reader.fetch(first);
        const auto merge_tiles = [&](Index end) {
          PN_ROLLED
          for (bool is_first = true; first < end; is_first = false) {
            const auto tile = reader.take(first);
            if ((first += reader.span()) < end_) reader.fetch(first);
            const auto next = of(tile);
            if (Access::kIsForShortRows && is_first) {
              summary = next;
            } else {
              summary = of_tiles.merge(summary, next);
            }
          }
        };
        // An Adder keeps its rounding errors, and so needs no groups.
        if constexpr (!Access::kHasPacks || kIsAdder<Summariser>) {
          merge_tiles(end_);
        } else {
          SetAside<decltype(summary)> earlier;
          PN_ROLLED
          for (bool has_earlier = false; true; has_earlier = true) {
            merge_tiles(smaller(end_, first + kTilesOfGroup * reader.span()));
            if (has_earlier) summary = of_tiles.merge(earlier.get(), summary);
            if (first >= end_) break;
            earlier.set(summary), summary = of_tiles.empty();
          }
        }
        return summary;
      });
    });
    if (size_ == 1) return own[0];
    return summary_of_members(summariser, Members<Number>{size_},
                              [&](int member) { return own[member]; });
  }

  // It goes backward. A reduction has often just read the row, and its end is still in the cache.
  template <int kReads, int kWrites, class Function>
  PN_FUNCTION void map(const Function function) const {
    constexpr int kCount = Access::template kMapped<kReads>, kLanes = Access::kLanes;
    each_member(size_, [&](int member) {
      Reader<kReads, kCount> reader(*this);
      Access outputs[kWrites];
      PN_EACH(k, kWrites) outputs[k].open(job.outputs[k], row_, skew_, true);
      // A span is a constant in short rows, and a power of two in the others.
      static_assert(Access::kIsForShortRows || (kCount & (kCount - 1)) == 0);
      const Index start = begin_ + member * kLanes, span = reader.span(), left = end_ - 1 - start;
      const Index last = start + (Access::kIsForShortRows ? left - left % span : left & -span);
      PN_ROLLED
      for (Index first = last; first >= start; first -= span) {
        reader.fetch(first);
        const auto tile = reader.take(first);
        // What only an unwanted result needs is not computed.
        PN_EACH(k, kWrites) {
          if (!outputs[k].is_wanted()) continue;
          outputs[k].template write<kCount>(first, reader.step,
                                            [&](int i) { return function(tile[i])[k]; });
        }
      }
    });
  }

  PN_FUNCTION Number read(int input, int64_t index) const { return row_.read(input, index); }
  PN_FUNCTION void write(int output, int64_t index, Number value) const {
    if (leads() && stretch_ == 0) row_.write(output, index, value);
  }

  // A float32 keeps its bits in the table, as many GPUs are slow to convert it. So float64 must
  // tell from a summary's first number, which is its width, what it has been given.
  template <class Saved>
  PN_FUNCTION Saved load(const double* table, int length) const {
    const double* const from = table + row_.row * length;
    const bool is_float =
        kIsSingle<Number> || (table == job.summaries && from[0] != sizeof(double));
    Number fields[sizeof(Saved) / sizeof(Number)];
    PN_EACH(i, int(sizeof fields / sizeof *fields))
    fields[i] = is_float ? Number(from_bits<float>(uint32_t(to_bits(from[i])))) : Number(from[i]);
    Saved saved;
    memcpy(&saved, fields, sizeof saved);
    return saved;
  }
  template <class Saved>
  PN_FUNCTION void save(double* table, int length, const Saved& saved) const {
    if (stretch_ == 0) store(table, length, saved);
  }
  template <class Summary>
  PN_FUNCTION void save_part(double* table, const Summary& summary) const {
    store(table + stretch_ * job.rows * PN_PART_LENGTH, PN_PART_LENGTH, summary);
  }

  template <class Function>
  PN_FUNCTION void map_labels(int output, Function function) const {
    if (stretch_ == 0) labels().map(output, function);
  }
  template <class Adder>
  PN_FUNCTION auto reduce_labels(const Adder& adder) const {
    return labels().reduce(adder);
  }
  template <class Function>
  PN_FUNCTION void correct_at_labels(Function function) const {
    labels().template correct<Access::kLanes>(function);
  }

  PN_FUNCTION bool is_dropped() const { return row_.is_dropped(); }

  PN_FUNCTION bool leads() const {
#ifdef __CUDA_ARCH__
    return (int(threadIdx.x) & (size_ - 1)) == 0;
#else
    return true;
#endif
  }

 private:
  template <int kReads, int kCount>
  struct Reader {
    Access inputs[kRowInputs];
    typename Access::template Raw<kCount> logits[2];
    Index step, end;

    PN_FUNCTION explicit Reader(const Threads& team)
        : step(team.size_ * Access::kLanes), end(team.end_) {
      PN_EACH(i, kRowInputs) {
        if (kReads >> i & 1) inputs[i].open(team.job.inputs[i], team.row_, team.skew_, i >= kG);
      }
    }
    PN_FUNCTION Index span() const { return step * (kCount / Access::kLanes); }
    PN_FUNCTION void fetch(Index first) {
      // One test for the whole tile saves a branch for each of its runs.
      if constexpr (Access::kHasPacks && (kReads & kOfBoth) == kOfBoth && kCount > Access::kLanes) {
        const uint32_t last = first + span() - step;
        if (first >= 0 && last < smaller(inputs[kP].packs_end(), inputs[kQ].packs_end())) {
          PN_EACH(i, 2) inputs[i].template fetch_packs<kCount>(first, step, logits[i]);
          return;
        }
      }
      PN_EACH(i, 2) if (kReads >> i & 1) inputs[i].template fetch<kCount>(first, step, logits[i]);
    }
    PN_FUNCTION auto take(Index first) const {
      Tile<Number, kCount, Access::kIsForShortRows> tile = {};
      tile.count = int(end - first);
      PN_EACH(i, kRowInputs)
      if (i > kQ && kReads >> i & 1) inputs[i].read_gradient(first, step, tile.of[i]);
      PN_EACH(i, 2) if (kReads >> i & 1) Access::template unpack<kCount>(logits[i], tile.of[i]);
      return tile;
    }
  };

  template <class Saved>
  PN_FUNCTION void store(double* table, int length, const Saved& saved) const {
    Number fields[sizeof(Saved) / sizeof(Number)];
    memcpy(fields, &saved, sizeof saved);
    if (!leads()) return;
    PN_EACH(i, int(sizeof fields / sizeof *fields))
    table[row_.row * length + i] = from_bits<double>(to_bits(fields[i]));
  }

  PN_FUNCTION LabelThreads<Number> labels() const {
    return {row_, size_, begin_, end_, a_.label_order + row_.row * job.labels.length};
  }

  const RowArguments& a_;
  const uint32_t stretch_;
  const Row<Number> row_;
  const int size_, skew_;
  const Index begin_, end_;
};

}  // namespace
}  // namespace pn
