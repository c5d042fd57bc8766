"""softplus and its relatives. Each is written in e^-|x|, which cannot overflow."""

import math

import paddle
from paddle import Tensor

from ..._compat.convert import detached
from ..._compat.dtypes import format_of
from ..._core import any_order
from ..._core.near_zero import expm1mx_series, log1p
from ..._core.own_gradient import with_value
from ..._core.primitives import (
    extended,
    infinities,
    is_false,
    is_zero,
    narrowed,
    negated,
    number,
    where,
)
from .form import Form, Slope

# A tiny slope is kept as a quotient with this in both parts, for a large incoming gradient.
_RAISE = 2.0**40


class _Exponential:
    """e^x for x <= 0. Paddle's own is wrong where the result is subnormal or 0."""

    def __init__(self, x: Tensor) -> None:
        lowest = math.log(format_of(x).min_normal)
        is_low, self._vanishes = x < number(x, lowest + 30), x < number(x, 1.9 * lowest)
        self._x = where(self._vanishes, 0.0, x)
        power = paddle.exp(where(is_low, self._x * number(x, 0.5), self._x))
        power = where(self._vanishes, 0.0, power)
        self.raise_ = where(is_low, _RAISE, paddle.ones_like(x))
        self.value = power * where(is_low, power, 1.0)
        self.raised = power * where(is_low, power * self.raise_, 1.0)

    def with_history(self, x: Tensor) -> Tensor:
        root = where(self._vanishes, 0.0, paddle.exp(with_value(x, self._x) * 0.5))
        return with_value(root * root, self.value)


def _curvature_of_log(share: Tensor, change: Tensor) -> Tensor:
    """Returns log(1 + share (e^change - 1)), less its first-order term. `change` is 0."""
    one, limit = number(change, 1.0), number(change, format_of(change).max / 2**32)
    # On the way back, each pair of shares cancels at a tensor of its own.
    own, moved = change * one, (paddle.exp(change) - one) * share
    log = paddle.log(moved + one)
    # The gradient is multiplied by this first. Beside so large a share, the term hardly counts.
    moderate = paddle.maximum(share, negated(limit))
    return (log - detached(log) - moved) + (paddle.exp(own) - one - own) * moderate


class _Logistic(Form):
    """The part that all but log1mexp share: log(1 + e^-|x|)."""

    def __init__(self, x: Tensor, *_: Tensor) -> None:
        self._x, self._is_positive = x, x > number(x, 0.0)
        self._e = _Exponential(negated(x.abs()))
        self._sum = self._e.value + number(x, 1.0)

    def _excess(self) -> Tensor:
        return narrowed(log1p(extended(self._e.value)), self._x)

    def _sign(self) -> Tensor:
        return where(self._is_positive, paddle.ones_like(self._x), -1.0)

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        """Returns sigmoid(x), but for a constant."""
        e = self._e.with_history(operands[0] * negated(self._sign()))
        return any_order.divide(e, e + 1) * negated(self._sign())

    def _change(self, x: Tensor) -> Tensor:
        x = where(paddle.isfinite(self._x), x, 0.0)
        return x - detached(x)

    def curvature(self, *operands: Tensor) -> Tensor:
        share = where(paddle.isnan(self._x), 0.0, self._e.value / self._sum)
        return _curvature_of_log(share, self._change(operands[0]) * negated(self._sign()))


class Softplus(_Logistic):
    def value(self) -> Tensor:
        return where(self._is_positive, self._x, 0.0) + self._excess()

    def slope(self, index: int) -> Slope:
        e = self._e
        return Slope(where(self._is_positive, e.raise_, e.raised), self._sum * e.raise_)


class LogSigmoid(_Logistic):
    def value(self) -> Tensor:
        return negated(self._excess() - where(self._is_positive, 0.0, self._x))

    def slope(self, index: int) -> Slope:
        e = self._e
        return Slope(where(self._is_positive, e.raised, e.raise_), self._sum * e.raise_)

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        return negated(super().slope_with_history(index, *operands))

    def curvature(self, *operands: Tensor) -> Tensor:
        return negated(super().curvature(*operands))


class BinaryCrossEntropy(_Logistic):
    def __init__(self, x: Tensor, target: Tensor) -> None:
        super().__init__(x)
        one = number(x, 1.0)
        self._has_nan = paddle.isnan(x) | paddle.isnan(target)
        is_bad = (target < number(x, 0.0)) | (target > one) | self._has_nan
        self._nan_if_bad = infinities(x, is_bad, is_bad)
        # The weight of the side that x does not favour multiplies |x|.
        self._weight = where(self._is_positive, one - target, target) + self._nan_if_bad
        self._is_flat = paddle.isinf(x) & is_zero(self._weight)

    def value(self) -> Tensor:
        return where(self._is_flat, 0.0, self._x.abs()) * self._weight + self._excess()

    def slope(self, index: int) -> Slope:
        if index:
            slope = self._nan_if_bad - where(self._is_flat, 0.0, self._x)
            return Slope(slope, undefined=self._has_nan)
        gap = self._weight * self._e.raise_ - self._e.raised / self._sum
        return Slope(gap * self._sign(), self._e.raise_, self._has_nan)

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        x, target = (where(self._is_flat, 0.0, each) for each in operands)
        # This keeps both operands in every derivative, which is then 0 and not an unused input.
        nothing = paddle.exp((self._change(x) + target) * 0.0) * 0.0
        slope = nothing - x if index else nothing + super().slope_with_history(0, x) - target
        return slope * (self._nan_if_bad + 1)

    def curvature(self, *operands: Tensor) -> Tensor:
        x, target = operands
        target = where(paddle.isnan(self._nan_if_bad), 0.0, target)
        return super().curvature(x) - self._change(x) * (target - detached(target))


class Log1mexp(Form):
    def __init__(self, x: Tensor) -> None:
        self._x, self._is_bad = x, x > number(x, 0.0)
        self._e = _Exponential(where(self._is_bad, 0.0, x))
        self._is_near = x > number(x, -0.7)
        small = where(self._is_near, where(self._is_bad, -0.5, x), -0.5)
        near = number(x, 0.0) - (small + expm1mx_series(small, 1))
        self._complement = where(self._is_near, near, number(x, 1.0) - self._e.value)
        self._nan_if_bad = infinities(x, self._is_bad, self._is_bad)

    def value(self) -> Tensor:
        near = paddle.log(extended(self._complement))
        far = log1p(extended(negated(where(self._is_near, 0.0, self._e.value))))
        return negated(narrowed(where(self._is_near, near, far), self._x).abs() + self._nan_if_bad)

    def slope(self, index: int) -> Slope:
        factor, divisor = self._nan_if_bad - self._e.raised, self._complement * self._e.raise_
        return Slope(factor, divisor, paddle.isnan(self._x))

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        """The slope is 1 - 1 / (1 - e^x)."""
        complement = with_value(negated(self._e.with_history(operands[0])), self._complement)
        return any_order.divide(paddle.full_like(complement, -1), complement)

    def curvature(self, *operands: Tensor) -> Tensor:
        least = number(self._x, format_of(self._x).min_normal)
        is_edge = is_false(paddle.isfinite(self._x)) | self._is_bad | (self._complement < least)
        odds = where(is_edge, 0.0, self._e.value) / where(is_edge, 1.0, self._complement)
        x = where(is_edge, 0.0, operands[0])
        return _curvature_of_log(negated(odds), x - detached(x))
