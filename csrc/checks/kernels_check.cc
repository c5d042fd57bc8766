// Requires the same bits from a plain loop over the scalar functions, from every instruction set
// that this CPU has, under flush-to-zero, in any order of tasks, and from the CUDA thread bodies on
// a simulated grid. Prints a checksum of them, which every platform must share.
#include "checks/cases.h"
#include "checks/rows.h"
#include "cpu/float_mode.h"
#include "cuda/schedule.h"

namespace pn {
namespace {

constexpr int kRounds = 60;

// By definition, and not by the plan, which is under test.
int64_t element_at(const Shape& shape, const Shape& full, int64_t position) {
  int64_t offset = 0, stride = 1;
  for (size_t axis = 1; axis <= shape.size(); ++axis) {
    const int64_t extent = shape[shape.size() - axis], whole = full[full.size() - axis];
    offset += position % whole % extent * stride;
    position /= whole;
    stride *= extent;
  }
  return offset;
}

template <class K, class F>
typename Case<K, F>::Results by_plain_loop(const Case<K, F>& c) {
  typename Case<K, F>::Results results(count_of(c.output().shape));
  std::vector<Sum> sums(c.summed ? results.size() : 0, Sum{0, 0});
  for (int64_t position = count_of(c.shape); position-- > 0;) {
    typename K::In in[PN_MAX_INPUTS] = {};
    for (int i = 0; i < K::kInputs; ++i) {
      const auto* const values = reinterpret_cast<const typename F::Bits*>(c.arrays[i].data());
      const auto stored = values[element_at(c.arrays[i].shape, c.shape, position)];
      if constexpr (K::kArithmetic) {
        in[i] = widen<F>(stored);
      } else {
        in[i] = stored;
      }
    }
    const auto value = K::apply(in[0], in[1], in[2], in[3], in[4]);
    const int64_t element = element_at(c.output().shape, c.shape, position);
    if (c.summed) {
      sums[element] = plus(sums[element], double(value));
    } else {
      results[element] = c.canonical(Tensors<K, F>::to_result(value));
    }
  }
  if constexpr (K::kArithmetic) {
    for (size_t i = 0; i < sums.size(); ++i) {
      results[i] = c.canonical(narrow<F>(Wide<F>(total(sums[i]))));
    }
  }
  return results;
}

// Backwards, so that no body can lean on an earlier thread having run.
struct SimulatedGrid {
  int64_t threads;

  template <class Body>
  void operator()(const Body& body, int64_t) {
    for (int64_t index = threads; index-- > 0;) body(Thread{index, threads});
  }
};

template <class K, class F>
void check(const Case<K, F>& c, int64_t threads, uint64_t& checksum) {
  const auto expected = by_plain_loop(c);
  for (const auto result : expected) checksum = (checksum ^ result) * 0x100000001b3;

  for (int isa = 0; isa <= pn_cpu_best_isa(); ++isa) {
    require_success(pn_cpu_run(&c.call, 1, isa, nullptr));
    c.require_equal(c.take_results(), expected, pn_cpu_isa_name(isa));
  }

  set_float_mode(kHostileMode);
  require_success(pn_cpu_run(&c.call, 1, pn_cpu_best_isa(), backwards));
  require_success(float_mode() == kHostileMode ? nullptr : "the float mode was not restored");
  set_float_mode(kDefaultFloatMode);
  c.require_equal(c.take_results(), expected, "flush-to-zero, tasks backwards");

  const Array twin(c.output().shape, sizeof(expected[0]), 0);
  pn_call together[] = {c.call, c.call};
  together[0].output = twin.tensor();
  require_success(pn_cpu_run(together, 2, pn_cpu_best_isa(), nullptr));
  c.require_equal(c.take_results(), expected, "the second of two calls");
  memcpy(c.output().data(), twin.data(), twin.bytes);
  c.require_equal(c.take_results(), expected, "the first of two calls");

  const Array workspace({int64_t(workspace_bytes(c.call))}, 1, 0);
  SimulatedGrid grid = {threads};
  require_success(schedule(c.call, workspace.data(), grid));
  c.require_equal(c.take_results(), expected, "simulated CUDA grid");
}

void check_that_bad_calls_are_refused() {
  const Array two({2}, 4, 0), three({3}, 4, 0), deep(Shape(PN_MAX_RANK + 1, 1), 4, 0);
  const pn_call calls[] = {
      {PN_OP_xlogy, PN_VALUE, PN_FLOAT32, {two.tensor(), three.tensor()}, three.tensor()},
      {PN_OP_xlogy, PN_VALUE, PN_FLOAT32, {three.tensor(), three.tensor()}, two.tensor()},
      {PN_OP_xlogy, PN_VALUE, PN_FLOAT32, {deep.tensor(), deep.tensor()}, deep.tensor()},
      {PN_OP_xlogy, PN_VALUE, PN_INT32, {two.tensor(), two.tensor()}, two.tensor()},
      {PN_OP_signbit, PN_GRAD_X, PN_FLOAT32, {two.tensor(), two.tensor()}, two.tensor()},
  };
  SimulatedGrid grid = {1};
  for (const pn_call& call : calls) {
    const bool refused = pn_cpu_run(&call, 1, 0, nullptr) && schedule(call, nullptr, grid);
    require_success(refused ? nullptr : "a bad call was accepted");
  }
}

}  // namespace
}  // namespace pn

int main() {
  using namespace pn;
  check_that_bad_calls_are_refused();
  Generator generator;
  uint64_t checksum = 0;
  int calls = 0;
  for_each_kernel([&](const pn_call& kind, auto kernel, auto format) {
    for (int round = 0; round < kRounds; ++round, ++calls) {
      const auto c = generator.make<decltype(kernel), decltype(format)>(kind, round);
      check(c, 1 + generator.below(700), checksum);
    }
  });
  calls += check_rows(generator, checksum);
  fprintf(stderr, "Agreed: a plain loop, the simulated CUDA grid");
  for (int isa = 0; isa <= pn_cpu_best_isa(); ++isa) fprintf(stderr, ", %s", pn_cpu_isa_name(isa));
  fprintf(stderr, "\n");
  printf("%d calls, checksum %016llx\n", calls, static_cast<unsigned long long>(checksum));
}
