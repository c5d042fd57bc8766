"""Gives a result that has no gradient that of the identity."""

import paddle
from paddle import Tensor

from . import _paddle
from ._dtypes import FLOAT8S, dtype_of
from ._portable.primitives import where, widened, with_gradient_of, without_autocast


def with_identity_gradient(x: Tensor, stepped: Tensor) -> Tensor:
    """`stepped`, which is at most one step from `x`, with a gradient of 1 toward `x`."""
    if x.stop_gradient or not paddle.is_grad_enabled() or _paddle.tracing_for_onnx():
        return stepped
    if dtype_of(x) in FLOAT8S:
        raise TypeError(f"nextafter(): straight_through does not take {dtype_of(x)}")
    with without_autocast():
        return widened(_overwritten if paddle.in_dynamic_mode() else _shifted)(x, stepped)


def _overwritten(x: Tensor, stepped: Tensor) -> Tensor:
    # The gradient of a clone does not read it, so its memory can be given any value.
    result = x.clone()
    paddle.assign(stepped, result.detach())
    return result


def _shifted(x: Tensor, stepped: Tensor) -> Tensor:
    # A graph can only add a zero that has the gradient, and inf - inf is none.
    finite = paddle.isfinite(x)
    result = with_gradient_of(where(finite, x, 0.0), stepped)
    return where(~finite & paddle.isinf(stepped), x, result)
