// The operators on rows of logits. After the flags of the wanted gradients, their attributes are
// `axis`, counted from the end; `keepdim`, which log_softmax ignores; and for JS the bits of
// `weight`, as a graph cannot hold a double.
#pragma once

#include <cstring>

#include "paddle/context.h"
#include "scalar/convert.h"

namespace pn {
namespace {

#define PN_NAME(name, ...) #name,
constexpr const char* kRowOperatorNames[] = {PN_ROW_OPERATORS(PN_NAME)};
#undef PN_NAME

template <int kOp, int kOperands>
class RowOperator {
 public:
  static void register_with_paddle() {
    Names attributes = {"axis: int", "keepdim: bool"};
    if (kOp == PN_OP_js_from_logits) attributes.push_back("weight: int64_t");
    if (kOperands == 2) attributes = joined({"need_x: bool", "need_y: bool"}, attributes);
    const Signature signature(kName, kOperands, attributes);
    signature.forward(forward)
        .SetInferShapeFn(infer_shape)
        .SetInferDtypeFn(infer_dtype)
        .SetInferSpmdFn(shard_forward<kOperands>);
    signature.backward([](Context* context) { gradients(context, 1); })
        .SetInferSpmdFn(shard_backward);
    signature.double_backward([](Context* context) { gradients(context, 2); });
  }

 private:
  using Shape = std::vector<int64_t>;
  static constexpr const char* kName = kRowOperatorNames[kOp];
  static constexpr int kQ = kOperands - 1, kG = kOperands, kAxis = kOperands == 2 ? 2 : 0;

  static Shape result_shape(Shape shape, int axis, bool keepdim) {
    if (kOp == PN_OP_log_softmax || axis >= 0 || size_t(-axis) > shape.size()) return shape;
    shape.end()[axis] = 1;
    if (!keepdim) shape.erase(shape.end() + axis);
    return shape;
  }

  // A call, with the tensors and shapes that it points to.
  struct Call {
    pn_rows_call call = {};
    Tensor p, q;
    Shape full, reduced, result;
    std::vector<Tensor> kept;

    Call(Context* context, int order) : p(context->InputAt(0)), q(context->InputAt(kQ)) {
      check_operands(kName, p, q);
      const int axis = context->AttrAt<int>(kAxis);
      call = {kOp, order, dtype_code(p.dtype()), axis, 0, {}, {}, {}};
      if (kOp == PN_OP_js_from_logits) {
        const int64_t bits = context->AttrAt<int64_t>(kAxis + 2);
        memcpy(&call.weight, &bits, sizeof bits);
      }
      full = broadcast(p.shape(), q.shape());
      reduced = result_shape(full, axis, true);
      result = result_shape(full, axis, context->AttrAt<bool>(kAxis + 1));
      set_input(0, p), set_input(1, q);
    }

    void set_input(int index, const Tensor& tensor) {
      if (!is_cpu(place_of(tensor))) {
        fail(kName,
             "its native operator runs on the CPU only. Save the model with the default backend");
      }
      if (tensor.dtype() != p.dtype()) fail(kName, "the tensors differ in dtype");
      kept.push_back(contiguous_of(tensor));
      call.inputs[index] = describe(kept.back());
    }

    Tensor add_output(int index, const Shape& shape, const Shape& seen_as, DataType dtype) {
      const Tensor output = allocate(common::make_ddim(shape), dtype, phi::CPUPlace());
      call.outputs[index] = {describe(output).data, seen_as.data(), int(seen_as.size())};
      call.output_dtypes[index] = dtype_code(dtype);
      return output;
    }

    void run() const {
      static const int isa = pn_cpu_best_isa();
      if (const char* error = pn_cpu_run_rows(&call, isa, parallel_for)) fail(kName, error);
    }
  };

  static void forward(Context* context) {
    Call call(context, 0);
    set_output(context, 0, call.add_output(0, call.result, call.reduced, call.p.dtype()));
    call.run();
  }

  // A broadcast operand's gradient is first made in full, and unrounded if it is of a half type.
  static Tensor summed_for(const Tensor& operand, const Tensor& full) {
    if (full.dims() == operand.dims()) return full;
    if (full.numel() == 0) return zero_like(operand, operand.shape());
    Shape axes;
    const int extra = full.dims().size() - operand.dims().size();
    for (int i = 0; i < full.dims().size(); ++i) {
      if (i < extra || operand.dims()[i - extra] != full.dims()[i]) axes.push_back(i);
    }
    const Tensor totals = paddle::experimental::sum(full, axes, DataType::FLOAT64, true);
    const Tensor result = allocate(operand.dims(), operand.dtype(), phi::CPUPlace());
    // Not Paddle's cast, which makes garbage of some tiny numbers in float16.
    const auto store = [&](auto format) {
      using F = decltype(format);
      const double* const from = totals.data<double>();
      auto* const to = static_cast<typename F::Bits*>(describe(result).data);
      for (int64_t i = 0, count = result.numel(); i < count; ++i)
        to[i] = narrow<F>(Wide<F>(from[i]));
    };
    if (operand.dtype() == DataType::FLOAT16) store(Float16());
    if (operand.dtype() == DataType::BFLOAT16) store(BFloat16());
    if (operand.dtype() == DataType::FLOAT32) store(Float32());
    if (operand.dtype() == DataType::FLOAT64) store(Float64());
    return result;
  }

  static void gradients(Context* context, int order) {
    require_inputs(context, kG + 1 + (order - 1) * kOperands);
    Call call(context, order);
    call.set_input(2, or_zero(context->InputAt(kG), call.p, call.result));
    call.call.inputs[2].shape = call.reduced.data();
    call.call.inputs[2].rank = int(call.reduced.size());

    Tensor results[kOperands];
    for (int i = 0; i < kOperands; ++i) {
      const Tensor& operand = context->InputAt(i);
      const bool wanted = needs_gradient<kOperands>(context, i);
      if (order == 2) {
        call.set_input(3 + i, or_zero(wanted ? context->InputAt(kG + 1 + i) : Tensor(), operand,
                                      operand.shape()));
      }
      if (!wanted) continue;
      const bool as_it_is = operand.shape() == call.full || operand.dtype() == DataType::FLOAT64;
      results[i] =
          call.add_output(i, call.full, call.full, as_it_is ? operand.dtype() : DataType::FLOAT32);
    }
    if (order == 2) {
      set_output(context, kOperands, call.add_output(2, call.result, call.reduced, call.p.dtype()));
    }
    call.run();
    for (int i = 0; i < kOperands; ++i) {
      const Tensor& operand = context->InputAt(i);
      set_output(context, i,
                 results[i].defined() ? summed_for(operand, results[i]) : zero_like(operand));
    }
  }

  static Shapes infer_shape(const Shapes& inputs, const std::vector<Shapes>&,
                            const Attributes& attributes) {
    return {result_shape(broadcast(inputs[0], inputs[kQ]), paddle::any_cast<int>(attributes[kAxis]),
                         paddle::any_cast<bool>(attributes[kAxis + 1]))};
  }

  static DataTypes infer_dtype(const DataTypes& inputs, const std::vector<DataTypes>&,
                               const Attributes&) {
    return {inputs[0]};
  }

  // Python has gathered the classes and set keepdim, so the elementwise rules hold.
  static phi::distributed::SpmdInfo shard_backward(const Shardings& inputs, const Attributes&) {
    const Shape full = broadcast(common::vectorize(sharding(inputs, 0).dims()),
                                 common::vectorize(sharding(inputs, kQ).dims()));
    const phi::distributed::DistMetaTensor g(common::make_ddim(full),
                                             sharding(inputs, kG).dist_attr());
    return shard_gradients<kOperands>(inputs, g);
  }
};

}  // namespace
}  // namespace pn
