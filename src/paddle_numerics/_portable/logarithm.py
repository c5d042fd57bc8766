"""Logarithms that can be differentiated any number of times in dynamic mode.

Paddle's `log` stops at the fourth order, its division at the second and its `log1p` at the first.
Sums and products go on for ever.
"""

import math
from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor

from .. import _paddle
from .._convert import detached
from .._dtypes import format_of
from .primitives import is_positive_finite, lift, may_need_gradient, number, where, with_gradient_of


class _Reciprocal(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, y: Tensor) -> Tensor:
        context.save_for_backward(y)
        return paddle.reciprocal(y)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        inverse = _Reciprocal.apply(*context.saved_tensor())
        return gradient * inverse * inverse * number(inverse, -1.0)


class _Log(paddle.autograd.PyLayer):  # type: ignore[misc]
    """`value()`, taken to be the logarithm of `argument`."""

    @staticmethod
    def forward(context: Any, argument: Tensor, value: Callable[[], Tensor]) -> Tensor:
        context.save_for_backward(argument)
        return value()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * _Reciprocal.apply(*context.saved_tensor())


def _is_recorded(y: Tensor) -> bool:
    return bool(paddle.in_dynamic_mode()) and may_need_gradient(y)


def log_of_normal(y: Tensor) -> Tensor:
    """The gradient overflows for a subnormal `y`."""
    return _Log.apply(y, lambda: paddle.log(y)) if _is_recorded(y) else paddle.log(y)


def log(y: Tensor) -> Tensor:
    if not may_need_gradient(y):
        return paddle.log(y)
    scale = lift(detached(y))
    lifted = (scale > number(y, 1.0)).astype(y.dtype)
    return log_of_normal(y * scale) - lifted * number(y, format_of(y).fraction_bits * math.log(2))


def log1p(y: Tensor) -> Tensor:
    one = number(y, 1.0)
    if _is_recorded(y):
        return _Log.apply(one + y, lambda: paddle.log1p(y))
    if not _paddle.tracing_for_elsewhere():
        return paddle.log1p(y)
    # paddle2onnx would export log(1 + y). This puts back what the sum has rounded away, and
    # where that is most of y, takes two terms of the series.
    total = one + y
    rough = paddle.log(total)
    excess = where(is_positive_finite(total), (total - one - y) / total, 0.0)
    large = y.abs() > number(y, 2.0 ** (-format_of(y).fraction_bits // 2 - 2))
    series = detached(y - y * y * number(y, 0.5))
    return where(
        large, rough - detached(excess), with_gradient_of(where(large, 0.0, rough), series)
    )
