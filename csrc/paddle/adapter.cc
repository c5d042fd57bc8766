// Registers the operators with Paddle. It is compiled for one release of Paddle.
#include "paddle/alias.h"
#include "paddle/context.h"
#include "paddle/direct.h"
#include "paddle/logits.h"
#include "paddle/released_rows.h"
#include "paddle/tiles.h"

namespace pn {
namespace {

// Each call copies Paddle's table of all custom operators. So the functions from this one on share
// two operators, pn_unary and pn_binary, and an attribute names them.
constexpr int kFirstNamed = PN_OP_softplus, kNamed = -1;

#define PN_OPERAND_COUNT(name, Op, operands, kind) operands,
constexpr int kOperandCounts[] = {PN_OPERATORS(PN_OPERAND_COUNT)};
#undef PN_OPERAND_COUNT

// Every kernel's inputs begin with the kOperands operands; an only operand serves as y too.
template <int kOp, int kOperands, pn_kind kKind>
struct Operator {
  static constexpr int kY = kOperands - 1, kG = kOperands;

  static DataType result_dtype(DataType operand) {
    if (kKind == PN_BITS_TO_BOOL) return DataType::BOOL;
    return kKind == PN_BITS_TO_INT64 ? DataType::INT64 : operand;
  }

  static int op_of(Context* context) {
    if (kOp != kNamed) return kOp;
    const auto name = context->AttrAt<std::string>(kOperands == 2 ? 2 : 0);
    for (int op = kFirstNamed; op < PN_OP_COUNT; ++op) {
      if (name == kOperatorNames[op] && kOperandCounts[op] == kOperands) return op;
    }
    PN_THROW(InvalidArgument, "%s() needs a later release of paddle-numerics", name);
  }

  static Tensor value(int op, const Tensor& x, const Tensor& y) {
    check_operands(kOperatorNames[op], x, y);
    const phi::DDim dims =
        x.dims() == y.dims() ? x.dims() : common::make_ddim(broadcast(x.shape(), y.shape()));
    Launch launch(op, {x, y});
    const Tensor result = launch.add(PN_VALUE, dims, result_dtype(x.dtype()));
    launch.run();
    return result;
  }

  static void forward(Context* context) {
    set_output(context, 0, value(op_of(context), context->InputAt(0), context->InputAt(kY)));
  }

  // An output cannot be left undefined, so one that nobody wants is a lone zero.
  static void add_gradients(Context* context, Launch& launch, pn_part first_part) {
    for (int i = 0; i < kOperands; ++i) {
      const Tensor& operand = context->InputAt(i);
      set_output(context, i,
                 needs_gradient<kOperands>(context, i)
                     ? launch.add(pn_part(first_part + i), operand.dims(), operand.dtype())
                     : zero_like(operand));
    }
  }

  static void backward(Context* context) {
    require_inputs(context, kG + 1);
    const Tensor &x = context->InputAt(0), &y = context->InputAt(kY);
    const int op = op_of(context);
    check_operands(kOperatorNames[op], x, y);
    const Tensor g = or_zero(context->InputAt(kG), x);
    Launch launch(op, {x, y, g});
    add_gradients(context, launch, PN_GRAD_X);
    launch.run();
  }

  static void double_backward(Context* context) {
    require_inputs(context, kG + 1 + kOperands);
    const Tensor &x = context->InputAt(0), &y = context->InputAt(kY);
    const Tensor g = or_zero(context->InputAt(kG), x);
    const int op = op_of(context);
    check_operands(kOperatorNames[op], x, y);
    const auto arriving_at = [&](int operand) {
      if (operand >= kOperands || !needs_gradient<kOperands>(context, operand)) return zero_like(x);
      return or_zero(context->InputAt(kG + 1 + operand), x);
    };
    const Tensor ggx = arriving_at(0), ggy = arriving_at(1);
    Launch launch(op, {x, y, g, ggx, ggy});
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

  static phi::distributed::SpmdInfo shard_backward(const Shardings& inputs, const Attributes&) {
    return shard_gradients<kOperands>(inputs, sharding(inputs, kG));
  }

  static void register_with_paddle(const char* name) {
    Names flags;
    if (kKind == PN_DIFFERENTIABLE && kOperands == 2)
      flags = {"need_x_grad: bool", "need_y_grad: bool"};
    if (kOp == kNamed) flags.push_back("function: std::string");
    const Signature signature(name, kOperands, flags);
    signature.forward(on_its_device<forward>)
        .SetInferShapeFn(infer_shape)
        .SetInferDtypeFn(infer_dtype)
        .SetInferSpmdFn(shard_forward<kOperands>);
    if (kKind != PN_DIFFERENTIABLE) return;
    signature.backward(on_its_device<backward>).SetInferSpmdFn(shard_backward);
    signature.double_backward(on_its_device<double_backward>);
  }
};

const bool registered = [] {
#define PN_REGISTER(name, Op, operands, kind) \
  if constexpr (PN_OP_##name < kFirstNamed)   \
    Operator<PN_OP_##name, operands, kind>::register_with_paddle(#name);
  PN_OPERATORS(PN_REGISTER)
#undef PN_REGISTER
  Operator<kNamed, 1, PN_DIFFERENTIABLE>::register_with_paddle("unary");
  Operator<kNamed, 2, PN_DIFFERENTIABLE>::register_with_paddle("binary");
  Logits::register_with_paddle();
  Tiles::register_with_paddle();
  ReleasedRows<PN_OP_log_softmax>::register_with_paddle();
  ReleasedRows<PN_OP_entropy_from_logits>::register_with_paddle();
  ReleasedRows<PN_OP_kl_from_logits>::register_with_paddle();
  ReleasedRows<PN_OP_js_from_logits>::register_with_paddle();
  Alias<1>::register_with_paddle();
  Alias<2>::register_with_paddle();
  return true;
}();

}  // namespace
}  // namespace pn

#define PN_DIRECT(name, Op, operands, kind)                                                     \
  extern "C" PN_EXPORT bool pn_direct_##name(const pn::Tensor* x, const pn::Tensor* y,          \
                                             pn::Tensor* result) {                              \
    return pn::call_directly(pn::Operator<pn::kNamed, operands, kind>::value, PN_OP_##name, *x, \
                             *y, *result);                                                      \
  }
PN_OPERATORS(PN_DIRECT)
#undef PN_DIRECT

// Python keeps `gpu` alive.
extern "C" PN_EXPORT void pn_connect_gpu(const pn::Gpu* gpu) { pn::connected_gpu = gpu; }
