// Requires the same bits from a plain loop over the scalar functions, from every instruction set
// that this CPU has, under flush-to-zero, in any order of tasks, and from the CUDA thread bodies on
// a simulated grid. Of rows, that grid need only come close. Prints a checksum of them, which every
// platform must share.
#include "checks/cases.h"
#include "checks/rows.h"
#include "checks/tiles.h"
#include "elementwise/cuda/schedule.h"

namespace pn {
namespace {

constexpr int kRounds = 60, kAttempts = 100000;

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

Results by_plain_loop(const Case& c) {
  Results results;
  const int64_t positions = count_of(c.shape);
  for (int j = 0; j < c.count(); ++j) {
    const Kind& kind = c.kinds[j];
    const Shape& shape = c.outputs[j].shape;
    const size_t first = results.size();
    results.resize(first + count_of(shape));
    std::vector<Sum> sums(count_of(shape) != positions ? count_of(shape) : 0, Sum{0, 0});
    for (int64_t position = positions; position-- > 0;) {
      uint64_t inputs[PN_MAX_INPUTS];
      for (int i = 0; i < kind.input_count; ++i) {
        inputs[i] = c.inputs[i].get(element_at(c.inputs[i].shape, c.shape, position));
      }
      const Outcome outcome = kind.apply(inputs);
      const int64_t element = element_at(shape, c.shape, position);
      results[first + element] = kind.canonical(outcome.bits);
      if (!sums.empty()) sums[element] = plus(sums[element], outcome.term);
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      results[first + i] = kind.canonical(kind.rounded(total(sums[i])));
    }
  }
  return results;
}

void simulate(const Case& c, Queue queue) {
  require_success(schedule(c.calls.data(), c.count(), queue));
  const Array workspace({int64_t(queue.workspace_bytes)}, 1, 0);
  queue.launches = true, queue.workspace = workspace.data();
  require_success(schedule(c.calls.data(), c.count(), queue));
}

void check(const Case& c, Generator& generator, uint64_t& checksum) {
  const Results expected = by_plain_loop(c);
  for (const auto result : expected) checksum = (checksum ^ result) * 0x100000001b3;

  for (int isa = 0; isa <= pn_cpu_best_isa(); ++isa) {
    require_success(pn_cpu_run(c.calls.data(), c.count(), isa, nullptr));
    c.require_results(expected, pn_cpu_isa_name(isa));
  }

  set_float_mode(kHostileMode);
  require_success(pn_cpu_run(c.calls.data(), c.count(), pn_cpu_best_isa(), backwards));
  require_success(float_mode() == kHostileMode ? nullptr : "the float mode was not restored");
  set_float_mode(kDefaultFloatMode);
  c.require_results(expected, "flush-to-zero, tasks backwards");

  if (c.count() == 1) {
    const Array& output = c.outputs[0];
    const Array twin(output.shape, output.element_size, 0);
    pn_call together[] = {c.calls[0], c.calls[0]};
    together[0].output = twin.tensor();
    require_success(pn_cpu_run(together, 2, pn_cpu_best_isa(), nullptr));
    c.require_results(expected, "the second of two calls");
    memcpy(output.data(), twin.data(), twin.bytes);
    c.require_results(expected, "the first of two calls");
  }

  Queue queue = {false, nullptr, nullptr};
  simulate(c, queue);
  c.require_results(expected, "simulated CUDA grid");
  queue.sum_threads = 1 + generator.below(100);
  if (generator.below(2)) queue.most_positions = 1 + count_of(c.shape) / (2 + generator.below(9));
  simulate(c, queue);
  c.require_results(expected, "simulated CUDA grid, as for a huge tensor");
}

// One unusual lane sends a whole pack the careful way, so the calls above seldom show a shortcut
// that claims too much. Here each element is tried alone, and each input is wild in its own way.
void check_attempts(const Kind& kind, Generator& generator) {
  for (int i = 0; i < kAttempts; ++i) {
    uint64_t inputs[PN_MAX_INPUTS];
    for (int j = 0; j < kind.input_count; ++j) {
      inputs[j] = generator.value(kind, int(1 + generator.below(3)), true);
    }
    const std::optional<double> quick = kind.attempt(inputs);
    const double careful = kind.apply(inputs).term;
    if (!quick || to_bits(*quick) == to_bits(careful) || all(is_nan(*quick), is_nan(careful)))
      continue;
    printf("Operator %d, part %d, dtype %d, inputs", kind.op, kind.part, kind.dtype);
    for (int j = 0; j < kind.input_count; ++j)
      printf(" %llx", static_cast<unsigned long long>(inputs[j]));
    printf(": %a, not %a. ", *quick, careful);
    require_success("a GPU's shortcut differs from the careful function");
  }
}

void check_rows(const RowCase& c, uint64_t& checksum) {
  const auto expected = c.results_of(
      [](const pn_rows_call& call) { require_success(pn_cpu_run_rows(&call, 0, nullptr)); });
  for (const double result : expected) checksum = (checksum ^ to_bits(result)) * 0x100000001b3;
  for (int isa = std::min(1, pn_cpu_best_isa()); isa <= pn_cpu_best_isa(); ++isa) {
    const auto actual = c.results_of([=](const pn_rows_call& call) {
      set_float_mode(kHostileMode);
      require_success(pn_cpu_run_rows(&call, isa, backwards));
      set_float_mode(kDefaultFloatMode);
    });
    const auto same_bits = [](double a, double b) { return to_bits(a) == to_bits(b); };
    c.require(std::equal(actual.begin(), actual.end(), expected.begin(), same_bits),
              "the instruction sets differ");
  }

  const auto simulated = c.results_of([](const pn_rows_call& call) {
    size_t bytes;
    require_success(pn_cuda_prepare_rows(&call, &bytes));
    const Array workspace({int64_t(bytes)}, 1, 0);
    require_success(pn_cuda_run_rows(&call, workspace.data(), nullptr));
  });
  c.require_close(simulated, expected, "the simulated CUDA grid differs from the CPU");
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
  for (const pn_call& call : calls) {
    size_t bytes;
    const bool refused = pn_cpu_run(&call, 1, 0, nullptr) && pn_cuda_prepare(&call, 1, &bytes) &&
                         pn_cuda_run(&call, 1, nullptr, nullptr);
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
  for (const Kind& kind : every_kind()) {
    for (int round = 0; round < kRounds; ++round, ++calls) {
      check(generator.make(kind, round), generator, checksum);
    }
    if (kind.attempt) check_attempts(kind, generator);
  }
  calls += for_each_row_case(generator, [&](const RowCase& c) { check_rows(c, checksum); });
  calls += compare_tile_steps(generator, [](const TileCase&, const pn_tile_call& call) {
    require_success(pn_cuda_run_tile(&call, nullptr));
  });
  fprintf(stderr, "Agreed: a plain loop, the simulated CUDA grid");
  for (int isa = 0; isa <= pn_cpu_best_isa(); ++isa) fprintf(stderr, ", %s", pn_cpu_isa_name(isa));
  fprintf(stderr, "\n");
#ifdef __x86_64__
  for (int isa = pn_cpu_best_isa() + 1; isa <= PN_AVX512; ++isa) {
    fprintf(stderr, "NOT RUN: the %s loops, as this CPU lacks them\n", pn_cpu_isa_name(isa));
  }
#endif
  printf("%d calls, checksum %016llx\n", calls, static_cast<unsigned long long>(checksum));
}
