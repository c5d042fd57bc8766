// Requires the same bits from the row kernels on every instruction set, under flush-to-zero, and
// in any order of tasks. Whether those bits are right is for the Python tests.
#pragma once

#include "checks/cases.h"
#include "scalar/convert.h"
#include "scalar/representation.h"

namespace pn {
namespace {

template <class F>
Array random_logits(const Shape& shape, Generator& generator, bool wild) {
  Array array(shape, sizeof(typename F::Bits), generator.below(3));
  auto* const values = reinterpret_cast<typename F::Bits*>(array.data());
  for (int64_t i = count_of(shape); i-- > 0;) {
    constexpr
        typename F::Bits kOdd[] = {F::kNaN, F::kTop, F::kTop - 1, F::kSign | (F::kTop - 1), 1};
    values[i] = narrow<F>(Wide<F>(generator.below(4001) - 2000) / (wild ? 8 : 256));
    if (wild && generator.below(5) == 0) values[i] = F::kSign | F::kTop;
    if (wild && generator.below(300) == 0) values[i] = kOdd[generator.below(std::size(kOdd))];
  }
  return array;
}

template <class F>
void check_row_call(pn_rows_call call, int round, Generator& generator, uint64_t& checksum) {
  constexpr int64_t kClasses[] = {1, 2, 7, 16, 48, 49, 130, 2049};
  // The first is too long to be cached, and the second has several tasks.
  Shape full = {1 + generator.below(5), kClasses[generator.below(std::size(kClasses))], 1};
  if (generator.below(3) == 0) full[2] = generator.below(20);
  if (round < 2) full = round == 0 ? Shape{1, 16400, 8} : Shape{7001, 10, 1};
  Shape reduced = full, broadcast = full;
  if (call.op != PN_OP_log_softmax) reduced[1] = 1;
  if (call.op >= PN_OP_kl_from_logits && generator.below(3) == 0) broadcast[0] = 1;

  const bool wild = generator.below(2);
  std::vector<Array> inputs, outputs;
  for (const Shape& shape : {full, broadcast, reduced, full, broadcast}) {
    inputs.push_back(random_logits<F>(shape, generator, wild && inputs.size() < 2));
    call.inputs[inputs.size() - 1] = inputs.back().tensor();
  }
  const bool has_q = call.op >= PN_OP_kl_from_logits;
  if (!has_q) call.inputs[1] = call.inputs[0];
  for (int i = 0; i <= call.order; ++i) {
    if (i == 1 && !has_q) continue;
    outputs.emplace_back(call.order == 0 || i == 2 ? reduced : full, sizeof(typename F::Bits), 1);
    call.outputs[i] = outputs.back().tensor();
    call.output_dtypes[i] = call.dtype;
  }

  const auto results = [&](int isa, pn_parallel_for run) {
    require_success(pn_cpu_run_rows(&call, isa, run));
    std::vector<typename F::Bits> all;
    for (const Array& output : outputs) {
      auto* const values = reinterpret_cast<typename F::Bits*>(output.data());
      for (int64_t i = 0; i < count_of(output.shape); ++i) {
        all.push_back(holds_nan<F>(values[i]) ? F::kNaN : values[i]);
        values[i] = 0x5a;
      }
    }
    return all;
  };
  const auto expected = results(0, nullptr);
  for (const auto result : expected) checksum = (checksum ^ result) * 0x100000001b3;
  set_float_mode(kHostileMode);
  bool same = true;
  for (int isa = std::min(1, pn_cpu_best_isa()); isa <= pn_cpu_best_isa(); ++isa) {
    same &= results(isa, backwards) == expected;
  }
  set_float_mode(kDefaultFloatMode);
  if (!same) printf("Row operator %d, order %d, dtype %d: ", call.op, call.order, call.dtype);
  require_success(same ? nullptr : "the results differ");
}

// Returns the number of calls.
inline int check_rows(Generator& generator, uint64_t& checksum) {
  int calls = 0;
  for (int op = 0; op < PN_ROW_OP_COUNT; ++op) {
    for (int order = 0; order <= 2; ++order) {
      for (int round = 0; round < 12; ++round, calls += 4) {
        const auto call = [=](int dtype) {
          return pn_rows_call{op, order, dtype, -2, 0.3, {}, {}, {}};
        };
        // The long rounds take too long to have in every dtype.
        check_row_call<Float16>(call(PN_FLOAT16), round + 2, generator, checksum);
        check_row_call<BFloat16>(call(PN_BFLOAT16), round + 2, generator, checksum);
        check_row_call<Float32>(call(PN_FLOAT32), round, generator, checksum);
        check_row_call<Float64>(call(PN_FLOAT64), round + 2, generator, checksum);
      }
    }
  }
  return calls;
}

}  // namespace
}  // namespace pn
