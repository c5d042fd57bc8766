"""Gives a result that has no gradient that of the identity."""

import math

import paddle
from paddle import Tensor

from . import _paddle
from ._convert import detached
from ._dtypes import FLOAT8S, dtype_of
from ._portable.primitives import number, where, widen, with_gradient_of, without_autocast


def with_identity_gradient(x: Tensor, stepped: Tensor) -> Tensor:
    """`stepped`, which is at most one step from `x`, with a gradient of 1 toward `x`."""
    if x.stop_gradient or not paddle.is_grad_enabled() or _paddle.tracing_for_onnx():
        return stepped
    if dtype_of(x) in FLOAT8S:
        raise TypeError(f"nextafter(): straight_through does not take {dtype_of(x)}")
    with without_autocast():
        value = widen(stepped)
        carrier = widen(x) * paddle.ones_like(value)
        if paddle.in_dynamic_mode():
            # A product keeps no copy of its result, so its memory can be given any value.
            paddle.assign(value, carrier.detach())
            return carrier.astype(stepped.dtype)

        # A graph can only add a zero that has the gradient, and inf - inf is none.
        infinity = number(value, math.inf)
        finite = where(detached(carrier).abs() < infinity, carrier, 0.0)
        result = with_gradient_of(finite, value)
        stays_infinite = (value.abs() >= infinity) & (detached(carrier).abs() >= infinity)
        return where(stays_infinite, carrier, result).astype(stepped.dtype)
