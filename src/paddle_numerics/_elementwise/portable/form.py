"""How an elementwise function gets its derivatives.

An accurate value takes branches that autograd would differentiate badly. So a form computes its
value and its slopes from operands that have no history. In dynamic mode, hooks apply the slopes.
In a graph, the value is added to an expression that is exactly zero and has those slopes.
"""

import abc
import functools
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat.convert import detached
from ..._compat.dtypes import format_of
from ..._compat.mode import DYNAMIC, Mode
from ..._core import own_gradient
from ..._core.primitives import (
    amplified,
    elementwise,
    is_false,
    is_nonzero,
    is_zero,
    number,
    plus_zero,
    replaced,
    reusing,
    unless,
    where,
)


class Slope(NamedTuple):
    """A gradient is the incoming one times `factor`, and then over `divisor`."""

    factor: Tensor
    divisor: Tensor | None = None
    # Given if the slope may not be finite: where that is because an operand is NaN. Elsewhere an
    # incoming 0 still gives 0.
    undefined: Tensor | None = None


def quotient(a: Tensor, b: Tensor, undefined: Tensor | None = None) -> Slope:
    """`a / b`. Either that or `incoming * a` may be out of range where the gradient is not."""
    # Where `a` is extreme and `b` does not make it more so, both are moved by one power of two.
    half_range = -format_of(a).min_exponent // 2
    limit, shift = 2.0 ** (half_range - 3), 2.0 ** (half_range + 12)
    above_one, size = b.abs() > number(b, 1.0), a.abs()
    huge, tiny = (
        (size > number(a, limit)) & above_one,
        unless(size < number(a, 1 / limit), above_one),
    )
    del size
    scale = replaced(replaced(paddle.ones_like(a), tiny, shift), huge, 1 / shift)
    return Slope(a * scale, reusing(scale, "multiply", b), undefined)


class Form(abc.ABC):
    """A function at one point: float32 or float64 operands of one shape, with no history."""

    @abc.abstractmethod
    def __init__(self, *operands: Tensor) -> None: ...

    @abc.abstractmethod
    def value(self) -> Tensor:
        """Called once, before the others."""

    @abc.abstractmethod
    def slope(self, index: int) -> Slope: ...

    @abc.abstractmethod
    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        """In dynamic mode: anything that has the slope's derivatives, of every order."""

    @abc.abstractmethod
    def curvature(self, *operands: Tensor) -> Tensor:
        """In a graph: a zero whose first derivatives are 0, and whose higher ones are ours."""

    @classmethod
    def apply(cls, mode: Mode, *operands: Tensor) -> Tensor:
        if mode is DYNAMIC:
            return own_gradient.apply(cls, *operands)
        return elementwise(mode, functools.partial(cls._in_graph, mode), *operands)

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        factor, divisor, undefined = self.slope(index)
        result = incoming * factor
        del factor
        if divisor is not None:
            result = reusing(result, "divide", divisor)
        del divisor
        if undefined is None:
            return result
        return replaced(result, is_false(is_nonzero(incoming) | undefined), 0.0)

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        factor, divisor, _ = self.slope(index)
        slope = factor if divisor is None else factor / divisor
        # A slope that is not finite has no derivatives to speak of, and would turn zeros into NaN.
        harmful = is_zero(incoming.detach()) & is_false(paddle.isfinite(slope))
        slope = own_gradient.with_value(
            self.slope_with_history(index, *operands), where(harmful, 0.0, slope)
        )
        return own_gradient.with_value(incoming * slope, self.gradient(index, incoming.detach()))

    @classmethod
    def _in_graph(cls, mode: Mode, *operands: Tensor) -> Tensor:
        points = [detached(x) for x in operands]
        form = cls(*points)
        value = form.value()
        tangents = [
            tangent(x, point, form.slope(index))
            for index, (x, point) in enumerate(zip(operands, points, strict=True))
            if mode.records(x)
        ]
        return plus_zero(value, sum(tangents, form.curvature(*operands))) if tangents else value


def tangent(x: Tensor, point: Tensor, slope: Slope) -> Tensor:
    """Zero, with this slope toward `x`. For an infinite `x` it may be the value's own infinity."""
    factor, divisor, undefined = slope
    steep = None
    if undefined is not None:
        # Such a slope is replaced by its sign, or by 0 for a NaN, times three huge numbers.
        steep = is_false(paddle.isfinite(factor))
        steep = unless(steep if divisor is None else steep | is_zero(divisor), undefined)
        edge, zero = where(steep, factor, 0.0), number(x, 0.0)
        if divisor is not None:
            edge, divisor = edge / divisor, where(steep, 1.0, divisor)
        sign = (edge > zero).astype(x.dtype) - (edge < zero).astype(x.dtype)
        factor = where(steep, sign, factor)

    # An infinite x either carries the value with it, or must be kept out of it. tanh does the
    # latter, and unlike a mask lets a NaN gradient through.
    infinite = paddle.isinf(point)
    idle = is_zero(factor) if divisor is None else is_zero(factor) | paddle.isinf(divisor)
    change = where(
        infinite & idle, paddle.tanh(where(infinite, x, 0.0)), x - where(infinite, 0.0, point)
    )
    result = (change if divisor is None else change / divisor) * factor
    return result if steep is None else amplified(result, steep)
