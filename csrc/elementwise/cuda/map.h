// The thread bodies of values and first gradients: a pack for each thread.
//
// A pack has 16 bytes of each tensor. One kernel serves every broadcast and alignment. It counts in
// 32 bits, and the host splits a larger call. All lanes first take a shortcut in one straight run.
// The careful function is out of line, and is called only for a pack with an unusual operand.
//
// Every body is host-and-device code with no shared memory and no barriers, so the checks can run
// it on the CPU, one thread after another.
#pragma once

#include "elementwise/cuda/operands.h"
#include "elementwise/cuda/shortcuts.h"

#ifdef __CUDACC__
#define PN_OUT_OF_LINE __host__ __device__ __noinline__
#else
#define PN_OUT_OF_LINE __attribute__((noinline))
#endif

namespace pn {
namespace {

template <class K, class T>
PN_OUT_OF_LINE T carefully(T x, T y, T g) {
  return K::apply(x, y, g, T(0), T(0));
}

// A thread's share of the inputs of kernel K, or of its sibling for the other gradient.
template <class K, class F>
struct Inputs {
  using Stored = typename F::Bits;
  using Result = ResultOf<K, F>;
  // The wider tensor moves 16 bytes at a time. With little to store, more must be loaded at once
  // to keep the memory busy.
  static constexpr int kLanes = sizeof(Result) < sizeof(Stored) ? 2 * kWidestAccess / sizeof(Stored)
                                                                : kWidestAccess / sizeof(Result);
  using P = Pack<Stored, kLanes>;

  P x, y, g;

  template <class Read>
  static PN_FUNCTION Inputs from(const MapArguments& a, Read read) {
    Inputs in = {};
    // A broadcast input is waited for, so the likeliest comes last.
    if constexpr (K::kInputs > 2) in.g = read(a.g);
    in.y = in.x = read(a.x);
    if constexpr (K::kOperands == 2) in.y = read(a.y);
    return in;
  }
  static PN_FUNCTION Inputs plain(const MapArguments& a, uint32_t first) {
    return from(a, [=](const Operand& operand) {
      return load(reinterpret_cast<const P*>(static_cast<const Stored*>(operand.data) + first));
    });
  }
  static PN_FUNCTION Inputs at(const MapArguments& a, uint32_t first) {
    return from(
        a, [&](const Operand& operand) { return read<Stored, kLanes>(operand, first, a.end); });
  }

  // All lanes take the shortcut in one straight run. Only if one was unusual are they redone.
  template <class Kernel>
  PN_FUNCTION void compute(Wide<F> (&values)[kLanes]) const {
    const auto wide = [](const P& pack, int i) { return widen_quickly<F>(pack[i]); };
    if constexpr (kCanAttempt<Kernel>) {
      bool is_valid = true;
      PN_EACH(i, kLanes) {
        const auto shortcut = attempt(Kernel(), wide(x, i), wide(y, i), wide(g, i));
        values[i] = shortcut.value;
        is_valid &= shortcut.is_valid;
      }
      if (is_valid) return;
      PN_EACH(i, kLanes) values[i] = carefully<Kernel>(wide(x, i), wide(y, i), wide(g, i));
    } else {
      constexpr Wide<F> kNone = 0;
      PN_EACH(i, kLanes)
      values[i] = Kernel::apply(wide(x, i), wide(y, i), wide(g, i), kNone, kNone);
    }
  }

  template <class Kernel>
  PN_FUNCTION Pack<Result, kLanes> results() const {
    if constexpr (Kernel::kArithmetic) {
      Wide<F> values[kLanes];
      compute<Kernel>(values);
      return narrow_pack<F>(values);
    } else if constexpr (std::is_same_v<Kernel, BitsKernel<Nextafter, F>> && P::kPerWord > 1) {
      P next;
      PN_EACH(i, P::kWords) next.words[i] = nextafter_in_word<F>(x.words[i], y.words[i]);
      return next;
    } else {
      return Pack<Result, kLanes>::of([&](int i) { return Kernel::apply(x[i], y[i], 0, 0, 0); });
    }
  }
};

// A value; or the gradient of x and, with Second, that of y from the same reading.
template <class F, class First, class Second = void>
struct Map {
  using Arguments = MapArguments;
  using Index = uint32_t;
  using In = Inputs<First, F>;

  static PN_FUNCTION void run(const Arguments& a, Index thread) {
    const uint32_t first = thread * In::kLanes;
    const bool is_plain = first < a.plain_end;
    if (!is_plain && first >= a.end) return;
    const In in = is_plain ? In::plain(a, first) : In::at(a, first);
    const auto store = [&](void* output, const auto& pack) {
      write(static_cast<typename In::Result*>(output) + first, pack, a.end - first);
    };
    if constexpr (std::is_void_v<Second>) {
      store(a.outputs[0], in.template results<First>());
    } else {
      if (a.outputs[0]) store(a.outputs[0], in.template results<First>());
      if (a.outputs[1]) store(a.outputs[1], in.template results<Second>());
    }
  }
};

}  // namespace
}  // namespace pn
