"""entr, rel_entr and kl_div.

An accurate value takes branches that autograd would differentiate badly. So it is computed on
detached operands, and is then given its derivatives by an expression that is exactly zero.
"""

import math
from functools import cached_property

import paddle
from paddle import Tensor

from .._convert import detached
from .._dtypes import format_of
from .logarithm import log1p, log_of_normal
from .primitives import (
    equals,
    filled,
    is_positive_finite,
    lift,
    may_need_gradient,
    number,
    where,
    widened,
    with_gradient_of,
)


class _Point:
    """An operand, replaced by 1 outside the domain. Its change is 0, but has its gradient."""

    def __init__(self, operand: Tensor, outside: Tensor) -> None:
        self._operand = where(outside, 1.0, operand)
        self.value = detached(self._operand)

    @cached_property
    def change(self) -> Tensor:
        return self._operand - self.value

    def relative_change(self) -> Tensor:
        """A new tensor each time, so that large gradients cancel before they meet small ones."""
        scale = lift(self.value)
        return self.change * scale * paddle.reciprocal(self.value * scale)


def _is_outside(x: Tensor, y: Tensor) -> Tensor:
    """Where the formula does not apply. A NaN is let in, to spread to value and gradients."""
    inside = is_positive_finite(x) & is_positive_finite(y)
    return ~inside & ~(paddle.isnan(x) | paddle.isnan(y))


def _beyond_first_order(x: _Point, y: _Point | None) -> Tensor:
    """What x log(x / y) has beyond its tangent plane. Its first gradients cancel exactly."""
    one, t = number(x.value, 1.0), x.relative_change()
    if y is None:
        return x.value * ((one + t) * log_of_normal(one + t) - t)
    u = y.relative_change()
    return x.value * ((one + t) * (log_of_normal(one + t) - log_of_normal(one + u)) - (t - u))


def _log_ratio(x: Tensor, y: Tensor) -> Tensor:
    ratio = x / y
    near = (ratio > number(x, 0.5)) & (ratio < number(x, 2.0))
    normal = (ratio >= number(x, format_of(x).min_normal)) & (ratio < number(x, math.inf))
    far = where(normal, paddle.log(ratio), paddle.log(x) - paddle.log(y))
    return where(near, log1p((x - y) / y), far)


def _edge(x: Tensor, y: Tensor) -> Tensor:
    both_infinite = equals(x, math.inf) & equals(y, math.inf)
    return where(both_infinite, math.nan, filled(x, math.inf))


@widened
def entr(x: Tensor) -> Tensor:
    outside = _is_outside(x, x)
    point, minus_one = _Point(x, outside), number(x, -1.0)
    log = paddle.log(point.value)
    value = point.value * minus_one * log
    if may_need_gradient(x):
        tangent = point.change * (minus_one - log)
        value = with_gradient_of(tangent - _beyond_first_order(point, None), value)
    return where(outside, where(equals(x, 0.0), paddle.zeros_like(x), -math.inf), value)


@widened
def rel_entr(x: Tensor, y: Tensor) -> Tensor:
    outside = _is_outside(x, y)
    p, q = _Point(x, outside), _Point(y, outside)
    log = _log_ratio(p.value, q.value)
    value = p.value * log
    if may_need_gradient(x) or may_need_gradient(y):
        tangent = p.change * (log + number(x, 1.0)) - q.relative_change() * p.value
        value = with_gradient_of(tangent + _beyond_first_order(p, q), value)
    edge = where(is_positive_finite(x) & equals(y, math.inf), -math.inf, _edge(x, y))
    masked = equals(x, 0.0) & (y >= number(y, 0.0))
    return where(outside, where(masked, 0.0, edge), value)


def _kl_div_near(x: Tensor, y: Tensor) -> Tensor:
    """For x / y from 1/2 to 2, where the terms cancel: a series in s = (x - y) / (x + y)."""
    excess, one = (x - y) / y, number(x, 1.0)
    s = excess / (excess + number(x, 2.0))
    square = s * s
    # With |s| <= 1/3, each term is worth three bits or more.
    terms = format_of(x).fraction_bits // 3
    tail = number(x, 1 / (2 * terms + 1))
    for n in range(terms - 1, 0, -1):
        tail = tail * square + number(x, 1 / (2 * n + 1))
    return (x - y) * (s + square * (one + s) * tail)


@widened
def kl_div(x: Tensor, y: Tensor) -> Tensor:
    outside = _is_outside(x, y)
    p, q = _Point(x, outside), _Point(y, outside)
    x0, y0 = p.value, q.value
    log = _log_ratio(x0, y0)
    # For the larger x, x * log alone could overflow; for the smaller, this order rounds less.
    far = where(x0 > y0, x0 * (log - number(x, 1.0)) + y0, x0 * log + (y0 - x0))
    value = where(log.abs() < number(x, math.log(2)), _kl_div_near(x0, y0), far)
    if may_need_gradient(x) or may_need_gradient(y):
        tangent = p.change * log + q.relative_change() * (y0 - x0)
        value = with_gradient_of(tangent + _beyond_first_order(p, q), value)
    unmasked = (x.abs() > number(x, 0.0)) | (y < number(y, 0.0)) | ~outside
    return where(unmasked, where(outside, _edge(x, y), value), y)
