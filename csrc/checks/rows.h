// Seeded random calls of the functions of rows. Whether the results are right is for the Python
// tests, which have an oracle.
#pragma once

#include <cmath>

#include "checks/cases.h"
#include "rows/elements.h"

namespace pn {
namespace {

struct RowCase {
  pn_rows_call call;
  std::vector<Array> inputs;  // as in the call, then any row mask, then the labels
  std::vector<Array> outputs;
  std::vector<int> places;  // of those, in the call
  Array summaries = {{0}, sizeof(double), 0};

  // Moves the outputs away, with every NaN made the same.
  std::vector<double> take_results() const {
    std::vector<double> results;
    for (size_t k = 0; k < outputs.size(); ++k) {
      const RowLayout layout = {outputs[k].data(), call.outputs[places[k]].dtype, {}, 0, 0};
      for (int64_t i = 0, count = count_of(outputs[k].shape); i < count; ++i) {
        const double value = element_of(layout, i);
        results.push_back(std::isnan(value) ? not_a_number<double>() : value);
      }
      memset(outputs[k].data(), 0x5a, outputs[k].bytes);
    }
    return results;
  }

  // Of one round of split rows.
  size_t part_count() const {
    return count_of(summaries.shape) / PN_SUMMARY_LENGTH * PN_PART_LENGTH;
  }

  // As if another rank held the same logits, and this one joined its part as if it were a tile's.
  template <class Run>
  void run_rounds(pn_rows_call next, Run run) const {
    std::fill_n(next.outputs, PN_MAX_CALLS, pn_typed_tensor{});
    for (std::vector<double> gathered;; ++next.split.round) {
      std::vector<double> own(part_count());
      next.split.own = own.data(), next.split.gathered = gathered.data();
      run(next);
      if (std::all_of(own.begin(), own.end(), [](double each) { return each == 0; })) return;
      require(next.split.round < PN_MOST_ROUNDS, "too many rounds");
      pn_rows_call join = next;
      gathered = own;
      join.split.only_joins = join.split.ranks = 1, join.split.gathered = gathered.data();
      std::fill(own.begin(), own.end(), 0.0);
      run(join);
      gathered = own, gathered.insert(gathered.end(), own.begin(), own.end());
    }
  }

  // `run_once` takes a call. A backward pass with summaries needs a forward pass before it.
  template <class Run>
  std::vector<double> results_of(Run run_once) const {
    const auto run = [&](pn_rows_call next) {
      std::vector<double> merged(PN_MOST_ROUNDS * part_count());
      next.split.merged = merged.data();
      if (next.split.ranks) run_rounds(next, run_once);
      run_once(next);
    };
    if (call.order == 1 && call.summaries) {
      const Array value(inputs[kG].shape, inputs[kG].element_size, 0);
      pn_rows_call forward = call;
      forward.order = 0, forward.outputs[1] = {};
      forward.outputs[0] = {value.tensor(), call.result_dtype};
      run(forward);
    }
    return run(call), take_results();
  }

  void require(bool holds, const char* complaint) const {
    if (!holds)
      printf("Row operator %d, order %d, dtype %d: ", call.op, call.order, call.inputs[kP].dtype);
    require_success(holds ? nullptr : complaint);
  }

  // Two devices differ in their roundings, by no more than the bounds allow.
  void require_close(const std::vector<double>& actual, const std::vector<double>& expected,
                     const char* complaint) const {
    size_t begin = 0;
    for (size_t k = 0; k < outputs.size(); ++k) {
      const int dtype = call.outputs[places[k]].dtype;
      const size_t end = begin + count_of(outputs[k].shape);
      double largest = dtype == PN_FLOAT16 ? 1e-4 : 1e-30;
      for (const double each : expected) {
        if (std::isfinite(each)) largest = std::max(largest, std::abs(each));
      }
      const double tolerance = largest * (dtype < PN_FLOAT32    ? 1e-2
                                          : dtype == PN_FLOAT32 ? 1e-4
                                                                : 1e-11);
      for (; begin < end; ++begin) {
        const double a = actual[begin], b = expected[begin];
        require(to_bits(a) == to_bits(b) || std::abs(a - b) <= tolerance, complaint);
      }
    }
  }
};

inline Array random_numbers(const Shape& shape, int dtype, Generator& generator, bool wild) {
  Array array(shape, size_of_dtype(dtype), generator.below(3));
  const RowLayout layout = {array.data(), dtype, {}, 0, 0};
  for (int64_t i = count_of(shape); i-- > 0;) {
    constexpr double kOdd[] = {NAN, INFINITY, 3e38, -3e38, 1e-40};
    double value = double(generator.below(4001) - 2000) / (wild ? 8 : 256);
    if (wild && generator.below(5) == 0) value = -INFINITY;
    if (wild && generator.below(300) == 0) value = kOdd[generator.below(std::size(kOdd))];
    set_element(layout, i, value);
  }
  return array;
}

// Enough rows for several vectors, end to end or with neighbours. The lengths lie around those at
// which the CPU's loops change their ways.
inline Shape many_short_rows(Generator& generator) {
  constexpr int64_t kClasses[] = {1, 2, 3, 4, 5, 9, 16, 17, 33, 48, 49, 128, 129, 256, 257};
  const int64_t classes = kClasses[generator.below(std::size(kClasses))];
  const int64_t rows = 32 + generator.below(classes > 17 ? 20 : 100);
  return generator.below(2) ? Shape{rows, classes, 1} : Shape{2, classes, rows};
}

// The class axis is the middle one. The first round has long rows, and the second several tasks.
inline RowCase make_row_case(int op, int order, int dtype, int round, Generator& generator) {
  constexpr int64_t kClasses[] = {1, 2, 7, 16, 48, 49, 127, 130, 256, 257, 600, 2049, 4097};
  constexpr double kTemperatures[] = {1, 1, 0.6, 3, 1e-3};
  const int64_t classes = kClasses[generator.below(std::size(kClasses))];
  Shape full = {1 + generator.below(4), classes, 1};
  if (generator.below(3) == 0) full[2] = generator.below(classes > 2000 ? 3 : 20);
  if (round < 2) full = round == 0 ? Shape{2, 25013, 1} : Shape{7001, 10, 1};
  if (round >= 12) full = many_short_rows(generator);
  const bool is_cross_entropy = op == PN_OP_cross_entropy_from_logits, wild = generator.below(2);
  const bool is_soft = is_cross_entropy && generator.below(2),
             has_q = kLogitCounts[op] == 2 || is_soft;
  const bool has_labels = op == PN_OP_log_prob_from_logits;

  RowCase c;
  pn_rows_call& call = c.call = {};
  call.op = op, call.order = order, call.axis = -2, call.options.weight = 0.3,
  call.options.ignore_index = -1;
  call.options.temperature = kTemperatures[generator.below(std::size(kTemperatures))];
  call.result_dtype =
      generator.below(2) ? dtype : std::max<int>(dtype, PN_FLOAT32 + (generator.below(4) == 0));
  call.options.return_entropy = has_labels && generator.below(2);
  call.options.has_soft_labels = is_soft;
  if (is_cross_entropy)
    call.options.label_smoothing = 0.1 * generator.below(2),
    call.options.z_loss = 0.01 * generator.below(2);
  const int of_soft_labels =
      is_soft && generator.below(2) ? std::max<int>(dtype, PN_FLOAT32) : dtype;
  Shape reduced = full, of_q = full, of_labels = full;
  of_labels[1] = has_labels ? 1 + generator.below(generator.below(4) ? 5 : 70) : 1;
  if (op != PN_OP_log_softmax)
    reduced[1] = has_labels ? of_labels[1] + call.options.return_entropy : 1;
  if (has_q && !is_soft && generator.below(3) == 0) of_q[0] = 1;

  for (const Shape& shape : {full, of_q, reduced, full, of_q}) {
    const int i = int(c.inputs.size()), own = i == kG                ? call.result_dtype
                                              : i == kQ || i == kAtQ ? of_soft_labels
                                                                     : dtype;
    c.inputs.push_back(random_numbers(shape, own, generator, wild && i <= kQ - is_soft));
    call.inputs[i] = {c.inputs.back().tensor(), own};
  }
  if (!has_q) call.inputs[kQ] = call.inputs[kP], call.inputs[kAtQ] = call.inputs[kAtP];
  if (op != PN_OP_log_softmax && generator.below(3) == 0) {
    const Array& mask =
        c.inputs.emplace_back(Shape{full[0], 1, generator.below(2) ? full[2] : 1}, 1, 0);
    for (int64_t i = count_of(mask.shape); i-- > 0;) mask.set(i, generator.below(2));
    call.row_mask = {mask.tensor(), PN_UINT8}, call.options.has_row_mask = 1;
  }
  // Some are ignored, and some lie outside the row.
  const Array& labels = c.inputs.emplace_back(of_labels, generator.below(2) ? 4 : 8, 0);
  for (int64_t i = count_of(of_labels); i-- > 0;) labels.set(i, generator.below(full[1] + 3) - 2);
  call.labels = {labels.tensor(), labels.element_size == 4 ? PN_INT32 : PN_INT64};

  for (int i = 0; i <= order; ++i) {
    if (i == kTowardQ && !has_q) continue;
    const bool is_reduced = order == 0 || i == kTowardG;
    const int toward_q = of_q != full ? std::max<int>(dtype, PN_FLOAT32) : of_soft_labels;
    const int own = is_reduced ? call.result_dtype : i == kTowardQ ? toward_q : dtype;
    c.outputs.emplace_back(is_reduced ? reduced : full, size_of_dtype(own), generator.below(2));
    call.outputs[i] = {c.outputs.back().tensor(), own};
    c.places.push_back(i);
  }
  if (order < 2 && (round == 0 || generator.below(2))) {
    c.summaries = Array({full[0], full[2], PN_SUMMARY_LENGTH}, sizeof(double), 0);
    call.summaries = reinterpret_cast<double*>(c.summaries.data());
    if (count_of(full) > 0 && generator.below(3) == 0) {
      call.split.ranks = 2, call.split.all_classes = 2 * full[1];
      call.split.first_class = generator.below(2) * full[1];
    }
  }
  return c;
}

// Calls visit(case), and returns how many there were.
template <class Visit>
int for_each_row_case(Generator& generator, Visit visit) {
  int count = 0;
  for (int op = 0; op < PN_ROW_OP_COUNT; ++op) {
    for (int order = 0; order <= 2; ++order) {
      for (int dtype = 0; dtype <= PN_FLOAT64; ++dtype) {
        // The long rounds take too long to have in every dtype.
        const int first = dtype == PN_FLOAT32 || (dtype == PN_BFLOAT16 && order < 2) ? 0 : 2;
        for (int round = first; round < 16; ++round, ++count) {
          visit(make_row_case(op, order, dtype, round, generator));
        }
      }
    }
  }
  return count;
}

}  // namespace
}  // namespace pn
