"""entr, rel_entr and kl_div. Outside their domain the operands are replaced by 1."""

import math

import paddle
from paddle import Tensor

from ..._compat.dtypes import format_of
from ..._core.primitives import (
    extended,
    infinities,
    is_false,
    is_nonzero,
    is_outside,
    is_zero,
    narrowed,
    negated,
    number,
    polynomial,
    replaced,
    reusing,
    unless,
    where,
)
from .form import Slope, quotient
from .logarithm import SumOfLogs, log_ratio


class Entr(SumOfLogs):
    SIGNS = {0: -1.0}  # noqa: RUF012  (a ClassVar of the base)

    def __init__(self, x: Tensor) -> None:
        self._x, self._outside = x, is_outside(x)
        self._log = narrowed(reusing(extended(where(self._outside, 1.0, x)), "log"), x)

    def _is_edge(self) -> Tensor:
        return self._outside

    def value(self) -> Tensor:
        x = self._x
        largest = replaced(paddle.zeros_like(x), self._outside & is_nonzero(x), -format_of(x).max)
        edge = reusing(largest, "add", largest)
        return where(self._outside, edge, reusing(negated(self._log), "multiply", x))

    def slope(self, index: int) -> Slope:
        inside = is_false(self._outside).astype(self._x.dtype)
        return Slope(reusing(reusing(inside, "add", self._log), "multiply", number(inside, -1.0)))


class _Divergence(SumOfLogs):
    """What rel_entr and kl_div share: they differ by y - x."""

    SIGNS = {0: 1.0, 1: -1.0}  # noqa: RUF012
    _log: Tensor  # of x / y, once the value has been computed

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self._outside = unless(is_outside(x) | is_outside(y), paddle.isnan(x) | paddle.isnan(y))
        self._masked = is_zero(x) & (y >= number(y, 0.0))
        self._operands = x, y

    def _is_edge(self) -> Tensor:
        return self._outside

    def _inside(self) -> list[Tensor]:
        return [where(self._outside, 1.0, operand) for operand in self._operands]

    def _extended_ratio(self, a: Tensor, b: Tensor) -> Tensor | None:
        """`a / b` with bits to spare, if there is a dtype for that."""
        wide = extended(a)
        return None if wide is a else reusing(wide, "divide", extended(b))

    def _edges(self) -> tuple[Tensor, Tensor]:
        """Where y is +inf beside a positive x; and where x is infinite too."""
        x, y = self._operands
        dwarfed = (x > number(x, 0.0)) & (y > number(y, format_of(y).max))
        return dwarfed, dwarfed & paddle.isinf(x)


class RelEntr(_Divergence):
    def value(self) -> Tensor:
        x, y = self._inside()
        ratio = self._extended_ratio(x, y)
        self._log = log_ratio(x, y) if ratio is None else narrowed(reusing(ratio, "log"), x)
        del y, ratio
        dwarfed, both = self._edges()
        edge = infinities(x, unless(self._outside, self._masked | dwarfed) | both, dwarfed)
        return where(self._outside, edge, reusing(x, "multiply", self._log))

    def slope(self, index: int) -> Slope:
        if index == 0:
            return Slope(reusing(is_false(self._outside).astype(self._log.dtype), "add", self._log))
        x, y = self._operands
        return quotient(replaced(negated(x), self._outside, 0.0), where(self._outside, 1.0, y))


class KlDiv(_Divergence):
    def value(self) -> Tensor:
        x, y = self._inside()
        if (ratio := self._extended_ratio(y, x)) is None:
            self._log = log_ratio(x, y)
            inside = _kl_div_without_spare_bits(x, y, self._log)
        else:
            del y
            # The terms are of one rounded ratio, so that they cancel as they should.
            log = paddle.log(ratio)
            self._log = negated(narrowed(log, x))
            ratio = reusing(reusing(ratio, "subtract", number(ratio, 1.0)), "subtract", log)
            del log
            inside = narrowed(reusing(ratio, "multiply", extended(x)), x)
            del ratio
        infinite = unless(self._outside, self._masked)
        inside = where(infinite, infinities(x, infinite, self._edges()[1]), inside)
        unmasked = infinite | is_false(self._outside)
        return where(unmasked, inside, self._operands[1])

    def slope(self, index: int) -> Slope:
        if index == 0:
            return Slope(self._log)
        x, y = self._inside()
        return quotient(replaced(y - x, self._masked, 1.0), y)


def _kl_div_without_spare_bits(x: Tensor, y: Tensor, log: Tensor) -> Tensor:
    one = number(x, 1.0)
    # For the larger x, x * log alone could overflow; for the smaller, this order rounds less.
    far = x * (log - (x > y).astype(x.dtype)) + (y - where(x > y, 0.0, x))

    # For x / y from 1/2 to 2 the terms cancel, so there it is a series in s = (x - y) / (x + y).
    near = log.abs() < number(x, math.log(2))
    difference = where(near, x - y, 0.0)
    excess = difference / y
    s = excess / (excess + number(x, 2.0))
    square = s * s
    # With |s| <= 1/3, each term is worth three bits or more.
    terms = format_of(x).fraction_bits // 3
    tail = polynomial(square, [1 / (2 * n + 1) for n in range(1, terms + 1)])
    return where(near, difference * (s + square * (one + s) * tail), far)
