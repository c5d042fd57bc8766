"""c log m - m - lgamma(c + 1), in float64. csrc/elementwise/math/densities.h has the method."""

import math
from typing import ClassVar

import paddle
from paddle import Tensor

from ..._compat.convert import detached
from ..._core import own_gradient, stirling
from ..._core.primitives import infinities, is_false, is_zero, negated, number, unless, where
from .entropies import KlDiv
from .form import Slope
from .logarithm import SumOfLogs, log_ratio


class _Polygamma:
    """Paddle's own has only a first derivative."""

    def __init__(self, order: int, x: Tensor) -> None:
        self._order, self._x = order, x

    def value(self) -> Tensor:
        return paddle.polygamma(self._x, self._order)

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        return self.gradient_with_history(index, incoming, self._x)

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        return incoming * _polygamma(self._order + 1, *operands)


def _polygamma(order: int, x: Tensor) -> Tensor:
    return own_gradient.apply(lambda point: _Polygamma(order, point), x)


class _LogDensity(SumOfLogs):
    """Its operands are the value and the parameter. `_arranged` gives c, c + 1 and m of them."""

    SIGNS = {1: 1.0}  # noqa: RUF012  (a ClassVar of the base)
    INDEX_OF_M: ClassVar[int]

    def _arranged(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        one = number(x, 1.0)
        return (x, x + one, y) if self.INDEX_OF_M else (y - one, y, x)

    def __init__(self, x: Tensor, y: Tensor) -> None:
        (c, c_plus_one, m), zero = self._arranged(x, y), number(x, 0.0)
        is_undefined = (
            paddle.isnan(x) | paddle.isnan(y) | (y < zero if self.INDEX_OF_M else y <= zero)
        )
        self._nan_if_undefined = infinities(x, is_undefined, is_undefined)
        self._edge = is_undefined | (x < zero) | (m <= zero) | paddle.isinf(x) | paddle.isinf(y)
        self._is_origin = is_zero(c) & is_zero(m)
        self._is_pole = (x >= zero) & (c < zero) & is_zero(m)
        self._c, self._first, self._m = (where(self._edge, 1.0, v) for v in (c, c_plus_one, m))
        self._is_raised = self._c < number(x, stirling.RAISE)
        self._z = self._c + where(self._is_raised, stirling.RAISE, paddle.zeros_like(x))
        self._inverse = paddle.ones_like(x) / self._z
        self._log = log_ratio(self._m, self._z)

    def _is_edge(self) -> Tensor:
        return self._edge

    def _remainder(self) -> Tensor:
        """Returns lgamma(c + 1) - (c log z - c)."""
        c, z = (where(self._is_raised, each, 1.0) for each in (self._c, self._z))
        middle = c + number(c, 5.0)
        square, others = middle * middle, middle
        for offset in 1.0, 4.0, 9.0:
            others = others * (square - number(c, offset))
        for _ in range(3):
            z = z * z
        of_raise = log_ratio(z * number(c, math.exp(-8)) / others, self._first)
        # A smaller factor in the logarithm would be needed only beside the largest numbers.
        log = paddle.log(paddle.minimum(self._z, number(c, 1e307)) * number(c, 2 * math.pi))
        main = log * number(c, 0.5) + where(self._is_raised, of_raise, 0.0)
        return main + stirling.lgamma_tail(self._inverse)

    def value(self) -> Tensor:
        c, m = self._c, self._m
        of_raised = (m - c) - where(self._is_raised, c, 0.0) * self._log
        main = where(self._is_raised, of_raised, KlDiv(self._z, m).value())
        inside = negated(where(is_zero(c), m, main + self._remainder()))
        is_impossible = unless(self._edge, self._is_origin | self._is_pole)
        edge = infinities(c, self._is_pole, is_impossible) + self._nan_if_undefined
        return where(self._edge, edge, inside)

    def slope(self, index: int) -> Slope:
        c, m, nan = self._c, self._m, self._nan_if_undefined
        if index == self.INDEX_OF_M:
            factor = where(self._edge, where(self._is_origin, -1.0, nan), c - m)
            return Slope(factor, m, paddle.isnan(nan))
        of_raise = where(self._is_raised, stirling.reciprocals_of_raise(self._first), 0.0)
        rest = stirling.digamma_tail(self._inverse) - self._inverse * number(c, 0.5)
        return Slope(where(self._edge, nan, self._log + rest + of_raise), None, paddle.isnan(nan))

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        c, c_plus_one, m = self._arranged(*operands)
        if index == self.INDEX_OF_M:
            return super().slope_with_history(1, c, m)
        digamma = _polygamma(0, where(self._edge, 1.0, c_plus_one))
        return super().slope_with_history(0, c, m) - digamma

    def curvature(self, *operands: Tensor) -> Tensor:
        c, c_plus_one, m = self._arranged(*operands)
        is_moderate = (self._first > number(c, 1e-250)) & (self._first < number(c, 1e250))
        own = where(self._edge | is_false(is_moderate), 1.0, c_plus_one)
        point, log = detached(own), paddle.lgamma(own)
        of_lgamma = (log - detached(log)) - (own - point) * paddle.digamma(point)
        return super().curvature(c, m) - of_lgamma


class PoissonLogDensity(_LogDensity):
    INDEX_OF_M = 1


class GammaLogDensity(_LogDensity):
    INDEX_OF_M = 0
