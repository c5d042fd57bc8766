"""What the portable forms are made of.

Paddle's arithmetic with a Python number loses the sign of zero, and in a graph rounds the number
to float32; its `==` has a tolerance. So here numbers are 0-D tensors and equality is two orderings.
"""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle
from paddle import Tensor

from .. import _paddle
from .._convert import constant, detached
from .._dtypes import HALVES, dtype_of, format_of


def without_autocast() -> AbstractContextManager[Any]:
    autocast: AbstractContextManager[Any] = paddle.amp.auto_cast(False)
    return autocast if paddle.amp.is_autocast_enabled() else nullcontext()


def number(like: Tensor, value: float) -> Tensor:
    return constant(value, dtype_of(like), like)


def filled(like: Tensor, value: float) -> Tensor:
    if paddle.in_dynamic_mode():
        return paddle.full_like(like, value)
    return paddle.ones_like(like) * number(like, value)


def where(condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
    """At least one of `a` and `b` is a tensor, and every tensor has the same shape.

    What may be -0 must be `b`: onnxruntime loses the sign of a zero in `a`. It also swaps the two
    if the condition is a negation.
    """
    if isinstance(a, float):
        a = filled(b, a)
    if isinstance(b, float):
        b = filled(a, b)
    return paddle.where(condition, a, b)


def equals(x: Tensor, value: float) -> Tensor:
    bound = number(x, value)
    return (x <= bound) & (x >= bound)


def is_positive_finite(x: Tensor) -> Tensor:
    return (x > number(x, 0.0)) & (x < number(x, math.inf))


def signed_zero(positive: Tensor, like: Tensor) -> Tensor:
    """+0 where `positive`, else -0. Adding it turns just those zeros positive."""
    # Not two constants, which optimisers would take for the same one.
    return (positive.astype(like.dtype) - number(like, 0.5)) * number(like, 0.0)


def widen(x: Tensor) -> Tensor:
    """Paddle's CPU kernels lack most arithmetic on half types."""
    return x.astype("float32") if dtype_of(x) in HALVES else x


def broadcast(*operands: Tensor) -> list[Tensor]:
    # Paddle's own ways crash in backward, or lose the sign of zero.
    shapes = [list(x.shape) for x in operands]
    if len(operands) == 1 or (shapes.count(shapes[0]) == len(shapes) and -1 not in shapes[0]):
        return list(operands)
    ones = functools.reduce(paddle.multiply, (paddle.ones_like(x) for x in operands if x.ndim))
    return [x * ones for x in operands]


def elementwise(form: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Call `form` on the operands, broadcast to one shape."""
    tensors = broadcast(*operands)
    if not _paddle.tracing_for_elsewhere() or _paddle.tracing_for_onnx():
        return form(*tensors)
    # The CPU predictor overwrites oneDNN results that are still needed: it gets even s * log(s)
    # wrong. It works in place only where it knows the inner extents, so they are hidden from it.
    rank, one = tensors[0].ndim, paddle.ones([1], "int64")
    shape = paddle.shape(tensors[0]) if rank else []
    hidden = paddle.concat([*[shape] * (rank > 0), *[one] * (2 - rank)]) * one
    return form(*(x.reshape(hidden) for x in tensors)).reshape(shape)


def widened(form: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Give `form` float32 or float64 operands of one shape, and narrow its result."""

    @functools.wraps(form)
    def wrapper(*operands: Tensor) -> Tensor:
        result = elementwise(form, *map(widen, operands))
        return result.astype(operands[0].dtype) if dtype_of(operands[0]) in HALVES else result

    return wrapper


def may_need_gradient(x: Tensor) -> bool:
    if paddle.in_dynamic_mode():
        return bool(paddle.is_grad_enabled() and not x.stop_gradient)
    # A saved graph may be trained with other flags than it was traced with.
    return bool(
        not _paddle.tracing_for_onnx() and (_paddle.tracing_to_save() or not x.stop_gradient)
    )


def with_gradient_of(finite: Tensor, value: Tensor) -> Tensor:
    """`value`, to the sign of its zeros, with the derivatives of another expression."""
    return value - (detached(finite) - finite)


def lift(x: Tensor) -> Tensor:
    """A power of two that makes a subnormal `x` normal, so that 1 / x is finite; else 1."""
    layout = format_of(x)
    small = x.abs() < number(x, layout.min_normal)
    return where(small, 2.0**layout.fraction_bits, paddle.ones_like(x))
