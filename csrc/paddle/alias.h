// pn_alias1(a) and pn_alias2(a, b) give their inputs back, without a copy, and with them a zero
// that cannot be differentiated twice. _core/higher_orders.py says what for. They never enter a
// graph, and so are no part of the saved format.
#pragma once

#include "paddle/context.h"

namespace pn {
namespace {

// Paddle drops the history of what a second-order kernel returns. So an alias lets that gradient's
// memory own the original tensor, and pn_alias1 of that memory is the original, history and all.
struct Owner {
  Tensor original, contiguous;
  mutable bool is_unclaimed = true;
  void operator()(phi::Allocation*) const {}
};

Tensor owning_its_original(const Tensor& original) {
  if (original.numel() == 0) return original;
  const Tensor contiguous = contiguous_of(original);
  const phi::DenseTensor& data = dense(contiguous);
  const std::shared_ptr<phi::Allocation> holder(data.Holder().get(), Owner{original, contiguous});
  return Tensor(std::make_shared<phi::DenseTensor>(holder, data.meta()));
}

template <int kCount>
struct Alias {
  static void forward(Context* context) {
    for (int i = 0; i < kCount; ++i) set_output(context, i, context->InputAt(i));
    set_output(context, kCount, zero_like(context->InputAt(0)));
    const Owner* const owner = std::get_deleter<Owner>(dense(context->InputAt(0)).Holder());
    if (owner && owner->is_unclaimed) {
      owner->is_unclaimed = false;
      *context->MutableOutputAt(0) = owner->original;
    }
  }

  // Only the alias of a 0-D tensor is ever left unused, and then the zero is used.
  static void backward(Context* context) {
    for (int i = 0; i < kCount; ++i) {
      const Tensor &gradient = context->InputAt(i), &other = context->InputAt(kCount);
      if (has_arrived(gradient) || has_arrived(other)) {
        set_output(context, i, or_zero(gradient, other));
      }
    }
  }

  static void double_backward(Context* context) {
    // What the backward pass had for the zero comes first, unless a later pass has freed it.
    const int first = int(context->AllMutableInput()->size()) - kCount;
    if (first > 0 && has_arrived(context->InputAt(0))) {
      PN_THROW(Unimplemented,
               "The native operators of paddle_numerics allow two backward passes. For "
               "a third, call them under `with paddle_numerics.backend('portable'):`.");
    }
    for (int i = 0; i < kCount; ++i) {
      const Tensor& gradient = context->InputAt(first + i);
      if (has_arrived(gradient)) set_output(context, i, owning_its_original(gradient));
    }
  }

  static void register_with_paddle() {
    Names inputs = {"A", "B"}, outputs = {"OutA", "OutB"};
    inputs.resize(kCount);
    outputs.resize(kCount);
    const auto define = [](int order, Names from, Names to, paddle::KernelFunc kernel) {
      OpMetaInfoBuilder("pn_alias" + std::to_string(kCount), order)
          .Inputs(std::move(from))
          .Outputs(std::move(to))
          .SetKernelFn(kernel);
    };
    define(0, inputs, joined(outputs, {"Zero"}), on_its_device<forward>);
    define(1, each(Grad, joined(outputs, {"Zero"})), each(Grad, inputs), on_its_device<backward>);
    define(2, joined({Grad("Zero")}, each(Grad, each(Grad, inputs))),
           each(Grad, each(Grad, outputs)), on_its_device<double_backward>);
  }
};

}  // namespace
}  // namespace pn
