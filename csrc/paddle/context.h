// What the kernels of all our operators need of Paddle's interface for custom operators.
#pragma once

#include <cstring>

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

template <paddle::KernelFunc kKernel>
void on_its_device(Context* context) {
  const OnDevice device(place_to_run(*context->AllMutableInput()));
  kKernel(context);
}

Tensor zeros(const std::vector<int64_t>& shape, DataType dtype, const phi::Place& place) {
  if (!is_cpu(place)) return paddle::experimental::full(shape, 0, dtype, place);
  const Tensor result = allocate(common::make_ddim(shape), dtype, place);
  if (result.numel()) memset(dense(result).data(), 0, result.numel() * phi::SizeOf(dtype));
  return result;
}

Tensor zero_like(const Tensor& tensor, const std::vector<int64_t>& shape = {}) {
  return zeros(shape, tensor.dtype(), place_of(tensor));
}

const phi::distributed::DistMetaTensor& sharding(const Shardings& inputs, int index) {
  return paddle::get<phi::distributed::DistMetaTensor>(inputs[index]);
}

// Static programs use these rules. In dynamic mode, shards.py takes a DistTensor apart first.
template <int kOperands>
phi::distributed::SpmdInfo shard_forward(const Shardings& inputs, const Attributes&) {
  if (kOperands == 1) return ElementwiseUnaryInferSpmd(sharding(inputs, 0));
  return ElementwiseBinaryInferSpmd(sharding(inputs, 0), sharding(inputs, 1));
}

template <int kOperands>
phi::distributed::SpmdInfo shard_gradients(const Shardings& inputs,
                                           const phi::distributed::DistMetaTensor& g) {
  if (kOperands == 1) return ElementwiseUnaryGradInferSpmd(sharding(inputs, 0), g);
  return ElementwiseBinaryGradInferSpmd(sharding(inputs, 0), sharding(inputs, 1), g);
}

Names joined(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Names each(std::string (*rename)(const std::string&), Names names) {
  for (auto& name : names) name = rename(name);
  return names;
}

// Saved models hold these names, inputs, outputs and attributes, so none may ever change.
// Paddle copies every registered signature at each call, so new ones should be few and short.
class Signature {
 public:
  Signature(const char* name, int operands, const Names& attributes)
      : name_(std::string("pn_") + name), attributes_(attributes) {
    operands_.resize(operands);
  }

  OpMetaInfoBuilder forward(paddle::KernelFunc kernel) const {
    return define(0, operands_, {"Out"}, kernel);
  }
  OpMetaInfoBuilder backward(paddle::KernelFunc kernel) const {
    return define(1, joined(operands_, {Grad("Out")}), each(Grad, operands_), kernel);
  }
  void double_backward(paddle::KernelFunc kernel) const {
    const Names gradients = each(Grad, operands_);
    define(2, joined(joined(operands_, {Grad("Out")}), each(Grad, gradients)),
           joined(each(New, gradients), {Grad(Grad("Out"))}), kernel);
  }

 private:
  OpMetaInfoBuilder define(int order, Names inputs, Names outputs,
                           paddle::KernelFunc kernel) const {
    return OpMetaInfoBuilder(std::string(name_), order)
        .Inputs(std::move(inputs))
        .Outputs(std::move(outputs))
        .Attrs(Names(attributes_))
        .SetKernelFn(kernel);
  }

  std::string name_;
  Names operands_ = {"X", "Y"}, attributes_;
};

// Paddle does not tell a kernel which gradients are wanted, so attributes do.
template <int kOperands>
bool needs_gradient(Context* context, int operand) {
  return kOperands == 1 || context->AttrAt<bool>(operand);
}

// Paddle frees a custom operator's inputs after backward, but does not notice a second one.
void require_inputs(Context* context, size_t count) {
  if (context->AllMutableInput()->size() >= count) return;
  PN_THROW(Fatal,
           "The saved tensors of an operator of paddle_numerics do not exist. This may be because "
           "you calculate backward twice for the same subgraph without setting retain_graph=True. "
           "Please set retain_graph=True in the first backward/grad call.");
}

// A gradient is missing if nothing has used the result, which is as if it were zero.
// An empty one has no memory either, but it has a shape, which its own gradient must keep.
bool has_arrived(const Tensor& gradient) {
  return gradient.defined() &&
         (gradient.initialized() || (gradient.dims().size() > 0 && gradient.numel() == 0));
}

Tensor or_zero(const Tensor& gradient, const Tensor& like, const std::vector<int64_t>& shape = {}) {
  return has_arrived(gradient) ? gradient : zero_like(like, shape);
}

}  // namespace
}  // namespace pn
