// A thread, a warp or a block, as the team of rows/math/team.h.
//
// Outside `each_member` and `merged`, all members do the same. So the simulation runs a team once,
// and loops over its members only there.
#pragma once

#include "rows/cuda/launch.h"
#include "rows/cuda/tiles.h"

namespace pn {
namespace {

template <class Visit>
PN_FUNCTION void each_member(int size, Visit visit) {
#ifdef __CUDA_ARCH__
  visit(int(threadIdx.x) & (size - 1));
  // What one member has stored, another may now overwrite.
  if (size == kWarp) __syncwarp();
  if (size > kWarp) __syncthreads();
#else
  for (int member = size; member-- > 0;) visit(member);
#endif
}

// The only place where threads exchange anything. The members of each warp are merged in halves,
// and then the warps likewise. Every member gets the result.
template <class Summary, class Own, class Merge>
PN_FUNCTION Summary merged(int size, Own own, Merge merge) {
  constexpr int kWarps = kThreadsPerBlock / kWarp;
#ifdef __CUDA_ARCH__
  using Words = Numbers<uint32_t, sizeof(Summary) / 4>;
  const auto from = [](int lane, Summary summary) {
    Words words;
    memcpy(&words, &summary, sizeof words);
    PN_EACH(i, int(sizeof words / 4)) words[i] = __shfl_sync(~0u, words[i], lane);
    memcpy(&summary, &words, sizeof words);
    return summary;
  };
  __shared__ Summary of_warps[kWarps];
  const int member = int(threadIdx.x) & (size - 1), lane = member % kWarp;
  Summary summary = own(member);
  if (size == 1) return summary;
  PN_ROLLED
  for (int count = kWarp;; count = kWarps) {
    PN_ROLLED
    for (int half = count / 2; half > 0; half /= 2)
      summary = merge(summary, from(lane + half, summary));
    if (size == kWarp || count == kWarps) return from(0, summary);
    if (lane == 0) of_warps[member / kWarp] = summary;
    __syncthreads();
    summary = of_warps[lane % kWarps];
    __syncthreads();
  }
#else
  Summary all[kThreadsPerBlock];
  each_member(size, [&](int member) { all[member] = own(member); });
  const auto fold = [&](Summary* first, int count, int step) {
    for (int half = count / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i)
        first[i * step] = merge(first[i * step], first[(i + half) * step]);
    }
  };
  for (int warp = 0; warp < size / kWarp; ++warp) fold(all + warp * kWarp, kWarp, 1);
  if (size > kWarp) fold(all, kWarps, kWarp);
  return all[0];
#endif
}

template <class Summariser>
constexpr bool kIsAdder = false;
template <class T, int kCount, class Terms>
constexpr bool kIsAdder<Adder<T, kCount, Terms>> = true;

// Access is Packs<F> or Doubles.
template <class Access>
class Threads {
 public:
  using Number = typename Access::Number;
  using Index = typename Access::Index;
  static constexpr bool kReadsHalves = Access::kAreHalves;

  const RowJob& job;
  int reductions = 0;

  PN_FUNCTION Threads(const RowArguments& a, int64_t row, uint32_t stretch)
      : job(a.job),
        row_(row),
        size_(1 << a.team_bits),
        skew_(size_ > 1 ? Access::skew_of(a.job.inputs[kP], row) : 0),
        begin_(Index(stretch * a.stretch_length) - skew_),
        end_(stretch + 1 < a.stretches ? begin_ + Index(a.stretch_length) : Index(a.job.classes)) {}

  PN_FUNCTION bool is_split() const { return job.split.ranks; }

  // Each tile is fetched while the one before it is summarised.
  template <int kReads, class Summariser>
  PN_FUNCTION auto reduce(const Summariser summariser) const {
    using Summary = typename Summariser::Summary;
    const auto merge = [=](const Summary& a, const Summary& b) { return summariser.merge(a, b); };
    const auto own = [&](int member) {
      Reader<kReads, kIsAdder<Summariser> ? Access::kSummed : Access::template kSummarised<kReads>>
          reader(*this);
      Summary summary = summariser.empty();
      Index first = begin_ + member * Access::kLanes;
      reader.fetch(first);
      PN_ROLLED
      while (first < end_) {
        const auto tile = reader.take(first);
        if ((first += reader.span()) < end_) reader.fetch(first);
        summary = merge(summary, summariser.of(tile));
      }
      return summary;
    };
    return merged<Summary>(size_, own, merge);
  }

  template <int kReads, int kWrites, class Function>
  PN_FUNCTION void map(const Function function) const {
    constexpr int kCount = Access::kMapped, kLanes = Access::kLanes;
    each_member(size_, [&](int member) {
      Reader<kReads, kCount> reader(*this);
      Access outputs[kWrites];
      PN_EACH(k, kWrites) outputs[k].open(job.outputs[k], row_, skew_, true);
      PN_ROLLED
      for (Index first = begin_ + member * kLanes; first < end_; first += reader.span()) {
        reader.fetch(first);
        const auto tile = reader.take(first);
        // What only an unwanted result needs is not computed.
        PN_EACH(k, kWrites) {
          if (!outputs[k].is_wanted()) continue;
          PN_EACH(run, kCount / kLanes) {
            outputs[k].write(first + run * reader.step,
                             [&](int i) { return function(tile[run * kLanes + i])[k]; });
          }
        }
      }
    });
  }

  PN_FUNCTION Number read(int input, int64_t index) const { return row(0).read(input, index); }
  PN_FUNCTION void write(int output, int64_t index, Number value) const {
    if (leads()) row(0).write(output, index, value);
  }

  template <class Saved>
  PN_FUNCTION Saved load(const double* table, int length) const {
    Number fields[sizeof(Saved) / sizeof(Number)];
    PN_EACH(i, int(sizeof fields / sizeof *fields)) fields[i] = Number(table[row_ * length + i]);
    Saved saved;
    memcpy(&saved, fields, sizeof saved);
    return saved;
  }
  template <class Saved>
  PN_FUNCTION void save(double* table, int length, const Saved& saved) const {
    Number fields[sizeof(Saved) / sizeof(Number)];
    memcpy(fields, &saved, sizeof saved);
    if (!leads()) return;
    PN_EACH(i, int(sizeof fields / sizeof *fields)) table[row_ * length + i] = fields[i];
  }

  template <class State, class Visit>
  PN_FUNCTION void each_row(const State& state, Visit visit) const {
    each_member(size_, [&](int member) { visit(row(member), state); });
  }
  template <int kCount, class Of>
  PN_FUNCTION Numbers<Number, kCount> of_each_row(Of of) const {
    return of(row(0));
  }

  PN_FUNCTION bool is_dropped() const { return row(0).is_dropped(); }
  PN_FUNCTION void clear() const {
    each_member(size_, [&](int member) { row(member).clear(); });
  }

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
    Index step;

    PN_FUNCTION explicit Reader(const Threads& team) : step(team.size_ * Access::kLanes) {
      PN_EACH(i, kRowInputs) {
        if (kReads >> i & 1) inputs[i].open(team.job.inputs[i], team.row_, team.skew_, i >= kG);
      }
    }
    PN_FUNCTION Index span() const { return step * (kCount / Access::kLanes); }
    PN_FUNCTION void fetch(Index first) {
      PN_EACH(i, 2) if (kReads >> i & 1) inputs[i].template fetch<kCount>(first, step, logits[i]);
    }
    PN_FUNCTION Tile<Number, kCount> take(Index first) const {
      Tile<Number, kCount> tile = {};
      PN_EACH(i, kRowInputs)
      if (i > kQ && kReads >> i & 1) inputs[i].read_gradient(first, step, tile.of[i]);
      PN_EACH(i, 2) if (kReads >> i & 1) Access::template unpack<kCount>(logits[i], tile.of[i]);
      return tile;
    }
  };

  PN_FUNCTION Row<Number> row(int member) const { return {job, row_, member, size_, begin_, end_}; }

  const int64_t row_;
  const int size_, skew_;
  const Index begin_, end_;
};

}  // namespace
}  // namespace pn
