// Runs a function of rows on Paddle's tensors.
#pragma once

#include <array>

#include "paddle/context.h"
#include "scalar/convert.h"

namespace pn {
namespace {

using Shape = std::vector<int64_t>;

#define PN_NAME(name, ...) #name,
constexpr const char* kRowOperatorNames[] = {PN_ROW_OPERATORS(PN_NAME)};
#undef PN_NAME

// Shorter rows are summarised again in the backward pass, as their summaries would take as much
// memory as they do.
constexpr int64_t kShortestSavedRow = 512;

// Everything about a call but its tensors.
struct RowRequest {
  int op, axis;  // The axis counts from the end.
  bool keepdim;
  DataType result_dtype;
  pn_row_options options = {};
  pn_split split = {};  // Its pointers are set later.

  int operand_count() const { return kLogitCounts[op] + (options.has_soft_labels != 0); }
  bool has_labels() const { return takes_labels(op, options); }
  bool has_axis(const Shape& shape) const { return axis < 0 && size_t(-axis) <= shape.size(); }

  // With -1 for what a graph does not know yet. It must not throw.
  Shape result_shape(Shape shape, const Shape& labels, bool with_axis) const {
    if (keeps_classes(op) || !has_axis(shape)) return shape;
    shape.end()[axis] = 1;
    if (takes_many_labels(op) && has_axis(labels)) {
      shape.end()[axis] = labels.end()[axis] < 0 ? -1 : labels.end()[axis] + options.return_entropy;
    }
    if (!with_axis) shape.erase(shape.end() + axis);
    return shape;
  }
};

// A broadcast operand's gradient is first made in full, and unrounded if it is of a half type.
Tensor summed_for(const Tensor& operand, const Tensor& full) {
  if (full.dims() == operand.dims()) return full;
  if (full.numel() == 0) return zero_like(operand, operand.shape());
  Shape axes;
  const int extra = full.dims().size() - operand.dims().size();
  for (int i = 0; i < full.dims().size(); ++i) {
    if (i < extra || operand.dims()[i - extra] != full.dims()[i]) axes.push_back(i);
  }
  const Tensor totals = paddle::experimental::sum(full, axes, DataType::FLOAT64, true);
  if (!is_cpu(place_of(totals))) {
    return paddle::experimental::reshape(paddle::experimental::cast(totals, operand.dtype()),
                                         operand.shape());
  }
  // Not Paddle's cast, which on a CPU makes garbage of some tiny numbers in float16.
  const Tensor result = allocate(operand.dims(), operand.dtype(), phi::CPUPlace());
  const auto store = [&](auto format) {
    using F = decltype(format);
    const double* const from = totals.data<double>();
    auto* const to = static_cast<typename F::Bits*>(describe(result).data);
    for (int64_t i = 0, count = result.numel(); i < count; ++i) to[i] = narrow<F>(Wide<F>(from[i]));
  };
  if (operand.dtype() == DataType::FLOAT16) store(Float16());
  if (operand.dtype() == DataType::BFLOAT16) store(BFloat16());
  if (operand.dtype() == DataType::FLOAT32) store(Float32());
  if (operand.dtype() == DataType::FLOAT64) store(Float64());
  return result;
}

// One call, with the tensors and shapes that it points to. An only operand is given again as q.
class RowLaunch {
 public:
  RowLaunch(const RowRequest& request, const phi::Place& place, const Tensor& p, const Tensor& q,
            const Tensor& labels, const Tensor& row_mask)
      : request_(request), name_(kRowOperatorNames[request.op]), place_(place), operands_{p, q} {
    // Soft labels may have another dtype than the logits, and make_job checks that.
    check_operands(name_, p, request.options.has_soft_labels ? p : q);
    check_operands(name_, q, q);
    call_.op = request.op, call_.axis = request.axis,
    call_.result_dtype = dtype_code(request.result_dtype);
    call_.options = request.options, call_.split = request.split;
    call_.inputs[0] = take(p);
    call_.inputs[1] = request.operand_count() == 2 ? take(q) : call_.inputs[0];
    bool keepdim = request.keepdim;
    if (request.has_labels()) {
      check_operands(name_, labels, labels);
      call_.labels = take(labels), labels_shape_ = labels.shape();
      // In dynamic mode, a label may lack the class axis. The result then lacks it too.
      if (labels.dims().size() == p.dims().size() - 1 && request.axis == -1) {
        labels_shape_.push_back(1), keepdim = false;
        call_.labels.tensor = {call_.labels.tensor.data, labels_shape_.data(), p.dims().size()};
      }
    }
    if (request.options.has_row_mask) {
      check_operands(name_, row_mask, row_mask);
      call_.row_mask = take(row_mask);
    }
    full_ = broadcast(p.shape(), q.shape());
    reduced_ = request.result_shape(full_, labels_shape_, true);
    result_ = request.result_shape(full_, labels_shape_, keepdim);
  }

  bool rounds_gradients = true;  // Otherwise that of a half type is in float32.

  Tensor value(const Tensor& summaries = {}) {
    const Tensor result = add_output(0, result_, reduced_, request_.result_dtype);
    use(summaries);
    run(0);
    return result;
  }

  // Toward p and q, with a lone zero for one that is not wanted.
  std::array<Tensor, 2> gradients(const Tensor& g, std::array<bool, 2> wanted,
                                  const Tensor& summaries = {}) {
    use(summaries);
    return derivatives(1, g, wanted);
  }

  // Room for what the backward pass needs; or a lone number, if that is nothing. Python moves the
  // summaries of split rows about, and Paddle's check for NaN leaves integers alone.
  Tensor new_summaries() const {
    return allocate({std::max<int64_t>(summary_count(), 1)},
                    call_.split.ranks ? DataType::INT64 : DataType::FLOAT64, place_);
  }

  // One round of split rows: of the backward pass if there is a `g`. The parts are seen as
  // integers too. If `gathered` is not int64, nothing has been gathered.
  Tensor parts(const Tensor& summaries, const Tensor& gathered, const Tensor* g) {
    const Tensor own = zeros({row_count(), PN_PART_LENGTH}, DataType::INT64, place_);
    if (own.numel() == 0) return own;
    use(summaries);
    call_.split.own = static_cast<double*>(describe(own).data);
    if (gathered.dtype() == DataType::INT64) {
      if (gathered.numel() != own.numel() * call_.split.ranks) fail(name_, "parts are missing");
      call_.split.gathered = static_cast<const double*>(take(gathered).tensor.data);
    }
    if (g) take_incoming(*g);
    run(g ? 1 : 0);
    return own;
  }

  // Toward p, q and g.
  std::array<Tensor, 3> second_order(const Tensor& g, std::array<bool, 2> wanted,
                                     const std::array<Tensor, 2>& arriving) {
    for (int i = 0; i < request_.operand_count(); ++i) {
      call_.inputs[3 + i] = call_.inputs[4] =
          take(or_zero(wanted[i] ? arriving[i] : Tensor(), operands_[i], operands_[i].shape()));
    }
    const Tensor toward_g = add_output(2, result_, reduced_, request_.result_dtype);
    const auto [toward_p, toward_q] = derivatives(2, g, wanted);
    return {toward_p, toward_q, toward_g};
  }

 private:
  int64_t class_count() const { return request_.has_axis(full_) ? full_.end()[request_.axis] : 0; }
  int64_t row_count() const {
    return class_count() ? common::product(common::make_ddim(full_)) / class_count() : 0;
  }
  // For split rows, what the rounds have merged follows the summaries.
  int64_t summary_count() const {
    if (call_.split.ranks)
      return row_count() * (PN_SUMMARY_LENGTH + PN_MOST_ROUNDS * PN_PART_LENGTH);
    return class_count() < kShortestSavedRow ? 0 : row_count() * PN_SUMMARY_LENGTH;
  }

  // Unless they are a stand-in: a lone number, or p.
  void use(const Tensor& summaries) {
    if (summary_count() == 0) return;
    if (has_arrived(summaries) && summaries.dims() == phi::DDim{summary_count()} &&
        (call_.split.ranks || summaries.dims() != operands_[0].dims())) {
      call_.summaries = static_cast<double*>(take(summaries).tensor.data);
      call_.split.merged = call_.summaries + row_count() * PN_SUMMARY_LENGTH;
    } else if (call_.split.ranks && summaries.dims() == phi::DDim{row_count(), PN_SUMMARY_LENGTH}) {
      // The gradient of a tile has no rounds, and so needs nothing that they have merged.
      call_.summaries = static_cast<double*>(take(summaries).tensor.data);
    } else if (call_.split.ranks) {
      fail(name_, "split rows need their summaries");
    }
  }

  pn_typed_tensor take(const Tensor& given) {
    const Tensor& tensor = kept_.emplace_back(moved_to(place_, contiguous_of(given)));
    if (tensor.numel() != 0 && tensor.place() != place_)
      fail(name_, "the tensors differ in device");
    return {describe(tensor), dtype_code(tensor.dtype())};
  }

  Tensor add_output(int index, const Shape& shape, const Shape& seen_as, DataType dtype) {
    const Tensor output = allocate(common::make_ddim(shape), dtype, place_);
    call_.outputs[index] = {{describe(output).data, seen_as.data(), int(seen_as.size())},
                            dtype_code(dtype)};
    return output;
  }

  void take_incoming(const Tensor& g) {
    call_.inputs[2] = take(has_arrived(g) ? g : zeros(result_, request_.result_dtype, place_));
    if (kept_.back().numel() != common::product(common::make_ddim(reduced_))) {
      fail(name_, "the incoming gradient has the wrong shape");
    }
    call_.inputs[2].tensor.shape = reduced_.data(),
    call_.inputs[2].tensor.rank = int(reduced_.size());
  }

  std::array<Tensor, 2> derivatives(int order, const Tensor& g, std::array<bool, 2> wanted) {
    take_incoming(g);
    std::array<Tensor, 2> results;
    for (int i = 0; i < request_.operand_count(); ++i) {
      const DataType dtype = operands_[i].dtype();
      const bool as_it_is =
          (operands_[i].shape() == full_ && rounds_gradients) || dtype == DataType::FLOAT64;
      if (wanted[i]) results[i] = add_output(i, full_, full_, as_it_is ? dtype : DataType::FLOAT32);
    }
    run(order);
    for (int i = 0; i < 2; ++i) {
      results[i] = results[i].defined() ? summed_for(operands_[i], results[i])
                                        : zeros({}, operands_[i].dtype(), place_);
    }
    return results;
  }

  void run(int order) {
    call_.order = order;
    if (is_gpu(place_)) {
      return run_on_gpu(
          name_, place_, [&](size_t* bytes) { return gpu().prepare_rows(&call_, bytes); },
          [&](void* workspace, void* stream) { return gpu().run_rows(&call_, workspace, stream); });
    }
    if (!is_cpu(place_)) fail(name_, "no kernel for this device");
    static const int isa = pn_cpu_best_isa();
    if (const char* error = pn_cpu_run_rows(&call_, isa, parallel_for)) fail(name_, error);
  }

  const RowRequest request_;
  const char* const name_;
  const phi::Place place_;
  const Tensor operands_[2];
  pn_rows_call call_ = {};
  Shape labels_shape_, full_, reduced_, result_;
  std::vector<Tensor> kept_;
};

}  // namespace
}  // namespace pn
