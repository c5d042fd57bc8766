"""expm1mx: e^x - 1 - x."""

import math

import paddle
from paddle import Tensor

from ..._compat.convert import detached
from ..._compat.dtypes import format_of
from ..._core.near_zero import expm1mx_series
from ..._core.own_gradient import with_value
from ..._core.primitives import number, where
from .form import Form, Slope


class Expm1mx(Form):
    def __init__(self, x: Tensor) -> None:
        self._x = x
        self._log_of_max = math.log(format_of(x).max)

    def value(self) -> Tensor:
        x = self._x
        near = x.abs() <= number(x, 2.0)
        far = (paddle.exp(x) - number(x, 1.0)) - where(x > number(x, self._log_of_max), 0.0, x)
        return where(near, expm1mx_series(where(near, x, 0.0), 2), far)

    def slope(self, index: int) -> Slope:
        x = self._x
        near, large = x.abs() <= number(x, 1.0), x > number(x, self._log_of_max - 30)
        small = where(near, x, 0.0)
        # A large slope is e^(x/2) over e^(-x/2), so that a small incoming gradient can tame it.
        power = paddle.exp(where(large, x * number(x, 0.5), x))
        factor = where(
            near, small + expm1mx_series(small, 1), power - where(large, 0.0, paddle.ones_like(x))
        )
        divisor = paddle.exp(where(large, self._tamed() * number(x, -0.5), 0.0))
        return Slope(factor, divisor, paddle.isnan(x))

    def _tamed(self) -> Tensor:
        """`x`, as far as e^(x/2) is a normal number."""
        limit = 2 * (self._log_of_max - 2)
        return where(self._x > number(self._x, limit), limit, self._x)

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        root = paddle.exp(with_value(operands[0], self._tamed()) * 0.5)
        # Only the gradient is wanted of this product, which may overflow.
        return root * root

    def curvature(self, *operands: Tensor) -> Tensor:
        x = where(paddle.isfinite(self._x), operands[0], 0.0)
        change = x - detached(x)
        # On the way back, the gradient is multiplied by e^x before its two shares cancel. Where
        # that could overflow, a product of zeros gives the derivatives up to the fourth.
        large = self._x > number(x, self._log_of_max - 30)
        own = change * number(x, 1.0)
        rest = (paddle.exp(own) - number(x, 1.0) - own) * where(
            large, 0.0, paddle.exp(where(large, 0.0, self._x))
        )
        steep = change * paddle.exp(where(large, self._tamed(), 0.0) * number(x, 0.5))
        series = number(x, 0.5) + change * (number(x, 1 / 6) + change * number(x, 1 / 24))
        return rest + where(large, steep * (steep * series), 0.0)
