// Registers the operators with Paddle. It is compiled on first use, against the installed Paddle.
// Saved models hold these names, inputs, outputs and attributes, so none may ever change.
#include "paddle/launch.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/infermeta/spmd_rules/elementwise.h"

namespace pn {
namespace {

using paddle::Grad;
using paddle::New;
using paddle::OpMetaInfoBuilder;
using Context = paddle::CustomOpKernelContext;
using Names = std::vector<std::string>;
using Shapes = std::vector<std::vector<int64_t>>;
using DataTypes = std::vector<DataType>;
using Attributes = std::vector<paddle::any>;
using Shardings = std::vector<paddle::CustomSpmdInferTensorArg>;

void set_output(Context* context, int index, const Tensor& value) {
  paddle::AssignTensorImpl(value, context->MutableOutputAt(index));
}

Tensor zero_like(const Tensor& tensor, const std::vector<int64_t>& shape = {}) {
  return paddle::experimental::full(shape, 0, tensor.dtype(), place_of(tensor));
}

const phi::distributed::DistMetaTensor& sharding(const Shardings& inputs, int index) {
  return paddle::get<phi::distributed::DistMetaTensor>(inputs[index]);
}

// Every kernel's inputs begin with the kOperands operands; an only operand serves as y too.
template <int kOp, int kOperands, pn_kind kKind>
struct Operator {
  static constexpr int kY = kOperands - 1, kG = kOperands;

  static DataType result_dtype(DataType operand) {
    if (kKind == PN_BITS_TO_BOOL) return DataType::BOOL;
    return kKind == PN_BITS_TO_INT64 ? DataType::INT64 : operand;
  }

  // Paddle does not tell a kernel which gradients are wanted, so attributes do.
  static bool needs_gradient(Context* context, int operand) {
    return kOperands == 1 || context->AttrAt<bool>(operand);
  }

  static void forward(Context* context) {
    const Tensor &x = context->InputAt(0), &y = context->InputAt(kY);
    check_operands(kOp, x, y);
    const phi::DDim dims =
        x.dims() == y.dims() ? x.dims() : common::make_ddim(broadcast(x.shape(), y.shape()));
    Launch launch(kOp, {&x, &y});
    set_output(context, 0, launch.add(PN_VALUE, dims, result_dtype(x.dtype())));
    launch.run();
  }

  // An output cannot be left undefined, so one that nobody wants is a lone zero.
  static void add_gradients(Context* context, Launch& launch, pn_part first_part) {
    for (int i = 0; i < kOperands; ++i) {
      const Tensor& operand = context->InputAt(i);
      set_output(context, i,
                 needs_gradient(context, i)
                     ? launch.add(pn_part(first_part + i), operand.dims(), operand.dtype())
                     : zero_like(operand));
    }
  }

  static void backward(Context* context) {
    const Tensor &x = context->InputAt(0), &y = context->InputAt(kY);
    check_operands(kOp, x, y);
    Launch launch(kOp, {&x, &y, &context->InputAt(kG)});
    add_gradients(context, launch, PN_GRAD_X);
    launch.run();
  }

  static void double_backward(Context* context) {
    const Tensor &x = context->InputAt(0), &y = context->InputAt(kY), &g = context->InputAt(kG);
    check_operands(kOp, x, y);
    const auto arriving_at = [&](int operand) {
      if (operand >= kOperands || !needs_gradient(context, operand)) return zero_like(x);
      const Tensor& gradient = context->InputAt(kG + 1 + operand);
      return gradient.initialized() ? gradient : zero_like(x);
    };
    const Tensor ggx = arriving_at(0), ggy = arriving_at(1);
    Launch launch(kOp, {&x, &y, &g, &ggx, &ggy});
    add_gradients(context, launch, PN_SECOND_X);
    set_output(context, kOperands, launch.add(PN_SECOND_G, g.dims(), g.dtype()));
    launch.run();
  }

  static Shapes infer_shape(const Shapes& inputs, const std::vector<Shapes>&, const Attributes&) {
    return {broadcast(inputs[0], inputs[kY])};
  }

  static DataTypes infer_dtype(const DataTypes& inputs, const std::vector<DataTypes>&,
                               const Attributes&) {
    return {result_dtype(inputs[0])};
  }

  static phi::distributed::SpmdInfo shard_forward(const Shardings& inputs, const Attributes&) {
    if (kOperands == 1) return ElementwiseUnaryInferSpmd(sharding(inputs, 0));
    return ElementwiseBinaryInferSpmd(sharding(inputs, 0), sharding(inputs, 1));
  }

  static phi::distributed::SpmdInfo shard_backward(const Shardings& inputs, const Attributes&) {
    const auto &x = sharding(inputs, 0), &g = sharding(inputs, kG);
    if (kOperands == 1) return ElementwiseUnaryGradInferSpmd(x, g);
    return ElementwiseBinaryGradInferSpmd(x, sharding(inputs, 1), g);
  }

  static void register_with_paddle() {
    Names operands = {"X", "Y"}, attributes;
    operands.resize(kOperands);
    if (kKind == PN_DIFFERENTIABLE && kOperands == 2) {
      attributes = {"need_x_grad: bool", "need_y_grad: bool"};
    }
    const auto define = [&](int order, Names inputs, Names outputs, paddle::KernelFunc kernel) {
      return OpMetaInfoBuilder(std::string("pn_") + kOperatorNames[kOp], order)
          .Inputs(std::move(inputs))
          .Outputs(std::move(outputs))
          .Attrs(Names(attributes))
          .SetKernelFn(kernel);
    };
    define(0, operands, {"Out"}, forward)
        .SetInferShapeFn(infer_shape)
        .SetInferDtypeFn(infer_dtype)
        .SetInferSpmdFn(shard_forward);
    if (kKind != PN_DIFFERENTIABLE) return;

    Names inputs = operands, gradients, second_gradients;
    inputs.push_back(Grad("Out"));
    for (const auto& operand : operands) gradients.push_back(Grad(operand));
    define(1, inputs, gradients, backward).SetInferSpmdFn(shard_backward);

    for (const auto& gradient : gradients) {
      inputs.push_back(Grad(gradient));
      second_gradients.push_back(New(gradient));
    }
    second_gradients.push_back(Grad(Grad("Out")));
    define(2, inputs, second_gradients, double_backward);
  }
};

// pn_tripwire(x) is a 0-D zero that depends on x, keeps none of it alive, and cannot be
// differentiated twice. _third_order.py says what for. It never enters a graph.
void register_tripwire() {
  const auto define = [](int order, std::string input, std::string output,
                         paddle::KernelFunc kernel) {
    return OpMetaInfoBuilder("pn_tripwire", order)
        .Inputs({input})
        .Outputs({output})
        .Attrs({"shape: std::vector<int64_t>"})
        .SetKernelFn(kernel);
  };
  define(0, "X", "Out",
         [](Context* context) { set_output(context, 0, zero_like(context->InputAt(0))); });
  define(1, Grad("Out"), Grad("X"), [](Context* context) {
    set_output(context, 0,
               zero_like(context->InputAt(0), context->AttrAt<std::vector<int64_t>>(0)));
  });
  define(2, Grad(Grad("X")), Grad(Grad("Out")), [](Context*) {
    PN_THROW(Unimplemented,
             "The native operators of paddle_numerics have gradients up to the second order. For "
             "a higher one, call them under `with paddle_numerics.backend('portable'):`.");
  });
}

const bool registered = [] {
#define PN_REGISTER(name, Op, operands, kind) \
  Operator<PN_OP_##name, operands, kind>::register_with_paddle();
  PN_OPERATORS(PN_REGISTER)
#undef PN_REGISTER
  register_tripwire();
  return true;
}();

}  // namespace
}  // namespace pn
