// The four operators on rows that models saved by release 0.2.0 hold. After the flags of the wanted
// gradients, their attributes are `axis`, counted from the end; `keepdim`, which log_softmax
// ignores; and for JS the bits of `weight`.
#pragma once

#include "paddle/rows.h"

namespace pn {
namespace {

template <int kOp>
class ReleasedRows {
 public:
  static void register_with_paddle() {
    Names attributes = {"axis: int", "keepdim: bool"};
    if (kOp == PN_OP_js_from_logits) attributes.push_back("weight: int64_t");
    if (kOperands == 2) attributes = joined({"need_x: bool", "need_y: bool"}, attributes);
    const Signature signature(kRowOperatorNames[kOp], kOperands, attributes);
    signature.forward(on_its_device<forward>)
        .SetInferShapeFn(infer_shape)
        .SetInferDtypeFn(infer_dtype);
    signature.backward(on_its_device<backward>);
  }

 private:
  static constexpr int kOperands = kLogitCounts[kOp];
  static constexpr int kQ = kOperands - 1, kG = kOperands, kAxis = kOperands == 2 ? 2 : 0;

  static RowRequest request_of(const Attributes& attributes, DataType dtype) {
    RowRequest request = {kOp, paddle::any_cast<int>(attributes[kAxis]),
                          paddle::any_cast<bool>(attributes[kAxis + 1]), dtype};
    if (kOp == PN_OP_js_from_logits)
      request.options.weight =
          from_bits<double>(uint64_t(paddle::any_cast<int64_t>(attributes[kAxis + 2])));
    return request;
  }
  static RowLaunch launch_of(Context* context) {
    const Tensor& p = context->InputAt(0);
    return {request_of(context->Attrs(), p.dtype()),
            place_to_run(*context->AllMutableInput()),
            p,
            context->InputAt(kQ),
            {},
            {}};
  }

  static void forward(Context* context) { set_output(context, 0, launch_of(context).value()); }

  static void backward(Context* context) {
    require_inputs(context, kG + 1);
    const auto results = launch_of(context).gradients(
        context->InputAt(kG),
        {needs_gradient<kOperands>(context, 0), needs_gradient<kOperands>(context, 1)});
    for (int i = 0; i < kOperands; ++i) set_output(context, i, results[i]);
  }

  static Shapes infer_shape(const Shapes& inputs, const std::vector<Shapes>&,
                            const Attributes& attributes) {
    const RowRequest request = request_of(attributes, DataType::FLOAT32);
    return {request.result_shape(broadcast(inputs[0], inputs[kQ]), {}, request.keepdim)};
  }
  static DataTypes infer_dtype(const DataTypes& inputs, const std::vector<DataTypes>&,
                               const Attributes&) {
    return {inputs[0]};
  }
};

}  // namespace
}  // namespace pn
