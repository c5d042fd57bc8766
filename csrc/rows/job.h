// A call of a function of rows, as the CPU's loops and the GPU's threads both see it.
#pragma once

#include <algorithm>

#include "common/layout.h"

namespace pn {

// The tensors of a call, by their places in pn_rows_call. Soft labels are given as q, but are read
// as a gradient is: they may be wider than the logits, and beyond a row's end they are 0.
enum RowInput { kP, kQ, kG, kAtP, kAtQ, kSoftLabel, kRowInputs };
enum RowOutput { kValue = 0, kTowardP = 0, kTowardQ, kTowardG };

// Where a tensor keeps each row.
struct RowLayout {
  char* data;
  int dtype;
  Layout rows;             // as if each row had one element
  int64_t length, stride;  // of a row, and from one of its elements to the next

  PN_FUNCTION int64_t start_of(int64_t row) const {
    const int64_t index = rows.offset(row);
    if (stride == 1) return index * length;
    const int64_t outer = index / stride;
    return outer * length * stride + (index - outer * stride);
  }
};

// The temperature, as factors for differences of logits. Logits are first multiplied by `prescale`,
// so that no difference overflows, and their differences by `rescale`. Both are powers of two, and
// are used for doubles alone. What is left to do is a product with `inverse`.
template <class Number>
struct Temperature {
  Number prescale, rescale, inverse, inverse_error;
  Number octaves, octaves_error;  // `inverse` over log 2; half of that for a double
  Number floor;                   // the difference at which a weight becomes 0
};

// The options that are numbers, rounded once by the host. Many GPUs are slow to convert a double.
template <class Number>
struct Shares {
  Number smoothing, of_labels;  // label_smoothing, and 1 less that
  Number z_loss;
  Number of_p, of_q;  // JS's weight, and 1 less that

  static Shares of(const pn_row_options& options) {
    return {Number(options.label_smoothing), Number(1 - options.label_smoothing),
            Number(options.z_loss), Number(options.weight), Number(1 - options.weight)};
  }
};

struct RowJob {
  int op, order;
  int64_t rows, classes;
  int64_t neighbours;  // how many rows lie between two classes of one
  bool tries_float;    // or goes straight to double
  bool with_entropy, gives_logsumexp;
  bool has_other_ranks;
  bool skips_ignored_rows;  // as if the row mask had dropped them
  pn_row_options options;
  double limit;  // from which a result rounds to infinity
  Temperature<float> for_float;
  Temperature<double> for_double;
  Shares<float> float_shares;
  Shares<double> double_shares;
  RowLayout inputs[kRowInputs], labels, row_mask, outputs[PN_MAX_CALLS];
  double* summaries;
  pn_split split;  // whose classes are set for whole rows too

  template <class T>
  PN_FUNCTION const auto& shares() const {
    if constexpr (kIsSingle<T>) {
      return float_shares;
    } else {
      return double_shares;
    }
  }
};

namespace {

inline Temperature<double> temperature_for_double(double t) {
  constexpr double kLog2E = 0x1.71547652b82fep0, kLog2EError = 0x1.777d0ffda0d24p-56;
  const bool is_tiny = t < 0x1p-500;
  const double prescale = is_tiny ? 1 : 0.125, rescale = is_tiny       ? 0x1p400
                                                         : t > 0x1p500 ? 0x1p-400
                                                                       : 1;
  const double rest = t * rescale * prescale, inverse = 1 / rest, octaves = inverse * kLog2E;
  const double lost = fma(-inverse, rest, 1);
  const double error = fma(inverse, kLog2E, -octaves) + inverse * kLog2EError + lost * octaves;
  return {prescale,
          rescale,
          inverse,
          lost * inverse,
          octaves / 2,
          error / 2,
          -2 * (1023 + 32) / octaves};
}

inline Temperature<float> temperature_for_float(double t) {
  const double octaves = 0x1.71547652b82fep0 / t;
  return {1,
          1,
          float(1 / t),
          float(1 / t - float(1 / t)),
          float(octaves),
          float(octaves - float(octaves)),
          float(-127 / octaves)};
}

// `axis` counts from the innermost, and `extents` has 1 there.
inline bool lay_out_rows(const pn_typed_tensor& typed, int axis, int64_t length,
                         const int64_t* extents, int rank, RowLayout& layout) {
  const pn_tensor& tensor = typed.tensor;
  if (tensor.rank > rank || tensor.rank <= axis || extent_of(tensor, axis) != length) return false;
  int64_t shape[PN_MAX_RANK];
  std::copy_n(tensor.shape, tensor.rank, shape);
  shape[tensor.rank - 1 - axis] = 1;
  layout = {static_cast<char*>(tensor.data), typed.dtype, {}, length, 1};
  for (int inner = 0; inner < axis; ++inner) layout.stride *= extent_of(tensor, inner);
  return lay_out({nullptr, shape, tensor.rank}, extents, rank, layout.rows);
}

// Outside these limits every row goes to float64. The temperature's inverse then scales float32's
// errors too far, and a lopsided JS is all in the cancelling terms of its lighter side.
constexpr double kLowestTemperatureInFloat = 0x1p-8, kHighestTemperatureInFloat = 0x1p8;
constexpr double kLeastWeightInFloat = 0.01;
// A smaller label_smoothing or z_loss, over the number of classes, could underflow in float32.
constexpr double kLeastFactorInFloat = 1e-20;
// For a shorter row, looking at the label first costs more than skipping the row saves.
constexpr int64_t kShortestSkippedRow = 128;

inline void set_options(const pn_rows_call& call, RowJob& job) {
  const pn_row_options& options = job.options = call.options;
  const double t = options.temperature;
  const bool is_moderate = t >= kLowestTemperatureInFloat && t <= kHighestTemperatureInFloat;
  job.op = call.op, job.order = call.order, job.summaries = call.summaries;
  job.with_entropy = kRowTraits[call.op] == RowTrait::kGivesEntropy || options.return_entropy;
  job.gives_logsumexp = kRowTraits[call.op] == RowTrait::kGivesLogsumexp;
  job.limit = call.result_dtype == PN_FLOAT16    ? 65520
              : call.result_dtype == PN_BFLOAT16 ? 0x1.ffp127
              : call.result_dtype == PN_FLOAT32  ? 0x1.ffffffp127
                                                 : INFINITY;
  job.tries_float = call.order < 2 && call.result_dtype != PN_FLOAT64 && is_moderate &&
                    std::min(options.weight, 1 - options.weight) >= kLeastWeightInFloat;
  for (const double factor : {options.label_smoothing, options.z_loss})
    job.tries_float &= factor == 0 || factor >= kLeastFactorInFloat;
  job.for_float = temperature_for_float(is_moderate ? t : 1);
  job.for_double = temperature_for_double(t);
  job.float_shares = Shares<float>::of(options), job.double_shares = Shares<double>::of(options);
}

// Returns null, or what is wrong with the call.
inline const char* make_job(const pn_rows_call& call, RowJob& job) {
  const pn_tensor &p = call.inputs[kP].tensor, &q = call.inputs[kQ].tensor;
  const int axis = -1 - call.axis, rank = std::max(p.rank, q.rank), dtype = call.inputs[kP].dtype;
  const int result = call.result_dtype;
  if (call.op < 0 || call.op >= PN_ROW_OP_COUNT) return "no such function";
  if (dtype > PN_FLOAT64 || result > PN_FLOAT64) return "no kernel for this dtype";
  if (result != dtype && result < std::max<int>(dtype, PN_FLOAT32))
    return "the result is too narrow";
  if (!(call.options.temperature > 0 && call.options.temperature < INFINITY))
    return "the temperature is out of range";
  if (rank > PN_MAX_RANK) return "too many dimensions";
  if (axis < 0 || axis >= std::min(p.rank, q.rank)) return "an operand lacks the class axis";
  job = {};
  set_options(call, job);
  job.classes = extent_of(p, axis);
  if (job.classes != extent_of(q, axis)) return "the operands differ in their number of classes";
  if (job.classes == 0) return keeps_classes(call.op) ? nullptr : "the class axis is empty";
  job.split = call.split, job.has_other_ranks = call.split.ranks;
  if (!job.split.ranks) {
    job.split.all_classes = job.classes;
  } else if (call.order == 2) {
    return "split rows have no second derivatives";
  } else if (!job.split.own) {
    job.split.round = PN_MOST_ROUNDS, job.split.gathered = nullptr;
  }

  int64_t extents[PN_MAX_RANK];
  job.rows = job.neighbours = 1;
  for (int i = 0; i < rank; ++i) {
    extents[i] = i == axis ? 1 : extent_of(p, i) == 1 ? extent_of(q, i) : extent_of(p, i);
    job.rows *= extents[i];
    if (i < axis) job.neighbours *= extents[i];
  }
  const auto fits = [&](const pn_typed_tensor& tensor, int64_t length, RowLayout& layout) {
    return lay_out_rows(tensor, axis, length, extents, rank, layout);
  };

  int64_t results = keeps_classes(call.op) ? job.classes : 1;
  if (takes_labels(call.op, call.options)) {
    if (call.labels.dtype != PN_INT32 && call.labels.dtype != PN_INT64)
      return "labels must be integers";
    if (!fits(call.labels, extent_of(call.labels.tensor, axis), job.labels) ||
        job.labels.rows.count != job.rows) {
      return "the shape of the labels does not fit";
    }
    if (!takes_many_labels(call.op) && job.labels.length != 1) return "a row must have one label";
    results = job.labels.length + job.with_entropy;
    job.skips_ignored_rows =
        results == 1 && !job.with_entropy && job.split.all_classes >= kShortestSkippedRow;
  }
  if (call.options.has_row_mask &&
      (call.row_mask.dtype != PN_UINT8 || !fits(call.row_mask, 1, job.row_mask)))
    return "the row mask does not fit";
  const bool is_soft = call.options.has_soft_labels;
  if (is_soft && !std::equal(p.shape, p.shape + p.rank, q.shape, q.shape + q.rank))
    return "the soft labels differ from the logits in shape";
  const bool has_wide_labels = is_soft && dtype < PN_FLOAT32 && call.inputs[kQ].dtype == PN_FLOAT32;
  for (int i = 0; i < (call.order < 2 ? 2 + call.order : PN_MAX_INPUTS); ++i) {
    const int expected = i == kG                                     ? result
                         : has_wide_labels && (i == kQ || i == kAtQ) ? PN_FLOAT32
                                                                     : dtype;
    if (call.inputs[i].dtype != expected) return "the tensors differ in dtype";
    if (!fits(call.inputs[i], i == kG ? results : job.classes, job.inputs[i])) {
      return "shapes do not broadcast";
    }
  }
  if (is_soft) job.inputs[kSoftLabel] = job.inputs[kQ];
  for (int i = 0; i < PN_MAX_CALLS; ++i) {
    if (!call.outputs[i].tensor.data) continue;
    const int64_t length = call.order == 0 || i == kTowardG ? results : job.classes;
    if (!fits(call.outputs[i], length, job.outputs[i]) || job.outputs[i].rows.count != job.rows) {
      return "wrong shape of output";
    }
  }
  return nullptr;
}

}  // namespace
}  // namespace pn
