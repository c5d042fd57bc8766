// A call that records no gradient can skip Paddle's route for custom operators, which copies the
// table of all of them each time, and so costs several times what a small call does.
#pragma once

#include "paddle/tensors.h"

namespace pn {
namespace {

// Gives `result` the value. Whatever is unusual or fails is left to Paddle's route, by returning
// false: that sets the device, and turns an exception into one of Python's.
bool call_directly(Tensor (*value)(int, const Tensor&, const Tensor&), int op, const Tensor& x,
                   const Tensor& y, Tensor& result) noexcept {
  try {
    if (!x.is_cpu() || !y.is_cpu()) return false;
    result.set_impl(value(op, x, y).impl());
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace
}  // namespace pn

// By this, Python checks that its Tensor objects are laid out as in paddle/utils/pybind.h.
extern "C" PN_EXPORT int pn_size_of_tensor() { return sizeof(paddle::Tensor); }
