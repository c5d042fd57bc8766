// The threads of a team: a power of two of them within one warp, or a whole block.
//
// Outside `each_member` and `merged`, all members do the same. So the simulation runs a team once,
// and loops over its members only there.
#pragma once

#include "rows/cuda/launch.h"
#include "rows/cuda/tiles.h"

namespace pn {
namespace {

#ifdef __CUDA_ARCH__
// The team's lanes of this warp. The warp's other teams may be elsewhere in the code, or done.
PN_FUNCTION uint32_t lanes_of_team(int size) {
  return size >= kWarp ? ~0u : ((1u << size) - 1) << (threadIdx.x % kWarp & -size);
}
#endif

template <class Visit>
PN_FUNCTION void each_member(int size, Visit visit) {
#ifdef __CUDA_ARCH__
  visit(int(threadIdx.x) & (size - 1));
  // What one member has stored, another may now read or overwrite. Smaller teams never do that.
  if (size > kWarp) {
    __syncthreads();
  } else if (size == kWarp) {
    __syncwarp();
  }
#else
  for (int member = size; member-- > 0;) visit(member);
#endif
}

// The only place where threads exchange registers. The members of each warp are merged in halves,
// and then the warps likewise. Every member gets the result.
template <class Summary, class Own, class Merge>
PN_FUNCTION Summary merged(int size, Own own, Merge merge) {
  constexpr int kWarps = kThreadsPerBlock / kWarp;
  const int in_warp = size < kWarp ? size : kWarp;
#ifdef __CUDA_ARCH__
  using Words = Numbers<uint32_t, sizeof(Summary) / 4>;
  const int member = int(threadIdx.x) & (size - 1), lane = member % kWarp;
  const auto from = [=](int other, Summary summary) {
    Words words;
    memcpy(&words, &summary, sizeof words);
    PN_EACH(i, int(sizeof words / 4))
    words[i] = __shfl_sync(lanes_of_team(size), words[i], other, in_warp);
    memcpy(&summary, &words, sizeof words);
    return summary;
  };
  __shared__ Summary of_warps[kWarps];
  Summary summary = own(member);
  if (size == 1) return summary;
  PN_ROLLED
  for (int count = in_warp;; count = kWarps) {
    PN_ROLLED
    for (int half = count / 2; half > 0; half /= 2)
      summary = merge(summary, from(lane + half, summary));
    if (size <= kWarp || count == kWarps) return from(0, summary);
    if (lane == 0) of_warps[member / kWarp] = summary;
    __syncthreads();
    summary = of_warps[lane % kWarps];
    __syncthreads();
  }
#else
  Summary all[kThreadsPerBlock];
  all[0] = {};  // GCC cannot see that every team has a member.
  each_member(size, [&](int member) { all[member] = own(member); });
  const auto fold = [&](Summary* first, int count, int step) {
    for (int half = count / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i)
        first[i * step] = merge(first[i * step], first[(i + half) * step]);
    }
  };
  for (int first = 0; first < size; first += kWarp) fold(all + first, in_warp, 1);
  if (size > kWarp) fold(all, kWarps, kWarp);
  return all[0];
#endif
}

// The members, as summary_of_members sees them.
template <class Number>
struct Members {
  int size;

  PN_FUNCTION Number number(int member) const { return Number(member); }
  template <class Summariser, class Own>
  PN_FUNCTION auto merged(const Summariser& summariser, Own own) const {
    using Summary = typename Summariser::Summary;
    return pn::merged<Summary>(
        size, own, [&](const Summary& a, const Summary& b) { return summariser.merge(a, b); });
  }
};

// Keeps a thread's value in shared memory, so that it takes no registers from a loop.
template <class Value>
class SetAside {
 public:
  PN_FUNCTION const Value& get() { return room(); }
  PN_FUNCTION void set(const Value& value) { room() = value; }

 private:
#ifdef __CUDA_ARCH__
  static __device__ __forceinline__ Value& room() {
    __shared__ Value of_threads[kThreadsPerBlock];
    return of_threads[threadIdx.x];
  }
#else
  PN_FUNCTION Value& room() { return value_; }
  Value value_ = {};
#endif
};

// Keeps make(member) for each member. A GPU's thread has only its own.
template <class Value>
class OfEachMember {
 public:
#ifdef __CUDA_ARCH__
  template <class Make>
  PN_FUNCTION OfEachMember(int size, Make make) : own_(make(int(threadIdx.x) & (size - 1))) {}
  PN_FUNCTION const Value& operator[](int) const { return own_; }

 private:
  const Value own_;
#else
  template <class Make>
  PN_FUNCTION OfEachMember(int size, Make make) {
    each_member(size, [&](int member) { all_[member] = make(member); });
  }
  PN_FUNCTION const Value& operator[](int member) const { return all_[member]; }

 private:
  Value all_[kThreadsPerBlock];
#endif
};

}  // namespace
}  // namespace pn
