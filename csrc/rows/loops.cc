// Compiled once per instruction set, with PN_RUN_ROWS naming the one exported function.
#include <stdlib.h>

#include <iterator>
#include <memory>

#include "rows/one_operand.h"
#include "rows/two_operands.h"

namespace pn {
namespace {

template <class V, class Function>
void gradients(const Group<V>& group, Function& function, V g, Verdict<V> verdict) {
  Port<V> toward_p(group, group.job.outputs[0]), toward_q(group, group.job.outputs[1]);
  const auto slopes = function.slopes();
  group.each_chunk([&](int64_t first, int count) {
    const auto* const terms = function.terms(first, count);
    const Span<V> a = toward_p.span(first, count), b = toward_q.span(first, count);
    for (int i = 0; i < count; ++i) {
      const Slopes<V> s = slopes(terms[i]);
      a.set(i, verdict(g * s.toward_p));
      if constexpr (Function::kHasQ) b.set(i, verdict(g * s.toward_q));
    }
    toward_p.flush(first, count), toward_q.flush(first, count);
  });
}

// u and v arrive at the two gradients, and a and b are those less their means under P and Q. With
// flow = coupling (a - b), the gradient toward p changes by
//
//   toward_p a + flow - P (sum of toward_p u + sum of flow)
//
// and that toward q likewise, with the flow negated.
template <class V, class Function>
void second_order(const Group<V>& group, Function& function, V g, Verdict<V> verdict,
                  typename V::Mask is_flat) {
  const RowJob& job = group.job;
  Port<V> at_p(group, job.inputs[3]), at_q(group, job.inputs[Function::kHasQ ? 4 : 3]);
  const auto slopes = function.slopes();
  const auto slopes_of = [&](const auto& terms) __attribute__((noinline)) { return slopes(terms); };
  const auto totals = group.template sums<8>([&](int64_t first, int count) {
    const auto* const terms = function.terms(first, count);
    const Span<V> u = at_p.read(first, count, 0), v = at_q.read(first, count, 0);
    return [=](int i, auto& sums) {
      const Slopes<V> s = slopes_of(terms[i]);
      const V each[] = {s.p * u[i],        s.q * v[i],
                        s.toward_p * u[i], s.toward_q * v[i],
                        s.coupling,        s.coupling * u[i],
                        s.coupling * v[i], zero_where(all(u[i] == 0, v[i] == 0), V(1))};
      for (size_t k = 0; k < std::size(each); ++k) sums[k] = sums[k] + each[k];
    };
  });
  const V* const sums = totals.each;
  const V has_q = Function::kHasQ ? 1 : 0;
  const V flows = (sums[5] - sums[0] * sums[4]) - has_q * (sums[6] - sums[1] * sums[4]);

  Port<V> toward_p(group, job.outputs[0]), toward_q(group, job.outputs[1]);
  group.each_chunk([&](int64_t first, int count) {
    const auto* const terms = function.terms(first, count);
    const Span<V> u = at_p.read(first, count, 0), v = at_q.read(first, count, 0);
    const Span<V> to_p = toward_p.span(first, count), to_q = toward_q.span(first, count);
    for (int i = 0; i < count; ++i) {
      const Slopes<V> s = slopes_of(terms[i]);
      const V a = u[i] - sums[0], b = has_q * (v[i] - sums[1]), flow = s.coupling * (a - b);
      to_p.set(i, verdict(g * (s.toward_p * a + flow - s.p * (sums[2] + flows))));
      to_q.set(i, verdict(g * (s.toward_q * b - flow - s.q * (sums[3] - flows))));
    }
    toward_p.flush(first, count), toward_q.flush(first, count);
  });
  const Verdict<V> for_g(function.is_undefined(), any(is_flat, sums[7] == 0));
  Port<V>(group, job.outputs[2]).write_one(for_g(sums[2] + sums[3]));
}

template <class V, class Function>
void run_group(const Group<V>& group, Function& function) {
  const RowJob& job = group.job;
  if (job.order == 0) {
    const V value = pick(function.is_undefined(), not_a_number<V>(), function.value());
    return Port<V>(group, job.outputs[0]).write_one(value);
  }
  const V g = Port<V>(group, job.inputs[2]).read_one();
  const auto is_flat = all(function.prepare_slopes(), !function.is_undefined());
  const Verdict<V> verdict(function.is_undefined(), any(is_flat, g == 0));
  if (job.order == 1) return gradients(group, function, g, verdict);
  second_order(group, function, g, verdict, is_flat);
}

template <class V>
void run_group(const Group<V>&, LogSoftmax<V>& function) {
  function.run();
}

template <template <class> class Function, class V>
__attribute__((noinline)) bool run_groups(const RowJob& job, int64_t begin, int64_t end) {
  using Terms = typename Function<V>::Terms;
  const int64_t capacity = Cache<Terms>::capacity(Group<V>{job, 0, 0}.steps());
  // Not aligned_alloc, for which glibc would take fresh pages each time.
  const std::unique_ptr<void, void (*)(void*)> memory(malloc((capacity + 1) * sizeof(Terms)), free);
  if (!memory) return false;
  void* const aligned =
      reinterpret_cast<void*>((uintptr_t(memory.get()) | (kRowVectorBytes - 1)) + 1);

  const int together = job.across ? V::kLanes : 1;
  for (int64_t row = begin; row < end; row += together) {
    const Group<V> group = {job, row, int(std::min<int64_t>(together, end - row))};
    Function<V> function(group, aligned);
    run_group(group, function);
  }
  return true;
}

}  // namespace

bool PN_RUN_ROWS(const RowJob& job, int64_t begin, int64_t end) {
  const bool is_double = job.inputs[0].dtype == PN_FLOAT64;
  switch (job.op) {
#define PN_CASE(name, Function, operands)                                       \
  case PN_OP_##name:                                                            \
    return is_double ? run_groups<Function, RowVector<double>>(job, begin, end) \
                     : run_groups<Function, RowVector<float>>(job, begin, end);
    PN_ROW_OPERATORS(PN_CASE)
#undef PN_CASE
  }
  return true;
}

}  // namespace pn
