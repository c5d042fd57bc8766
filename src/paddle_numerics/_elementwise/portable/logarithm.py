"""Accurate logarithms, and the higher derivatives of sums of `x * log(w)`."""

import abc
from typing import ClassVar

import paddle
from paddle import Tensor

from ..._compat.convert import detached
from ..._compat.dtypes import format_of
from ..._core import any_order
from ..._core.primitives import negated, number, where
from .form import Form


def log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """log(x / y) for positive finite numbers, whose quotient may be near 1 or out of range."""
    one, falls = number(x, 1.0), x > y
    low, high = where(falls, y, x), where(falls, x, y)
    ratio = low / high
    underflows = ratio < number(x, format_of(x).min_normal)
    log = paddle.log(where(underflows, low, ratio)) - paddle.log(where(underflows, high, 1.0))
    # From 1/2 on both differences are exact, and show what the quotient has lost to rounding.
    near = ratio > number(x, 0.5)
    log = log + where(near, (low - high) / high - (ratio - one), 0.0) / where(near, ratio, 1.0)
    return log * where(falls, -1.0, paddle.ones_like(x))


class SumOfLogs(Form):
    """The sum of `sign * x * log(offset + w)` over operands `w`, plus any linear terms."""

    SIGNS: ClassVar[dict[int, float]]  # by the index of w
    OFFSET: ClassVar[float] = 0.0

    @abc.abstractmethod
    def _is_edge(self) -> Tensor:
        """Where the higher derivatives are 0."""

    def _arguments(self, *operands: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        edge, offset = self._is_edge(), number(operands[0], self.OFFSET)
        arguments = {i: where(edge, 1.0, operands[i] + offset) for i in self.SIGNS}
        return where(edge, 0.0, operands[0]), arguments

    def slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        x, arguments = self._arguments(*operands)
        if index == 1:
            terms = [any_order.divide(x, arguments[1]) * self.SIGNS[1]]
        else:
            terms = [any_order.log(w) * self.SIGNS[i] for i, w in arguments.items()]
        # This keeps every operand in every derivative, which is then 0 and not an unused input.
        return sum(terms, paddle.exp(sum(w * 0.0 for w in (x, *arguments.values()))) * 0.0)

    def curvature(self, *operands: Tensor) -> Tensor:
        x, arguments = self._arguments(*operands)
        point = detached(x)
        # On the way back, the gradient is multiplied by this before its two shares cancel. The
        # rest of a larger x gets its derivatives up to the fourth, from a product of zeros.
        limit = number(x, format_of(x).max / 2**32)
        moderate = paddle.minimum(paddle.maximum(point, negated(limit)), limit)
        terms = []
        for i, w in arguments.items():
            fixed = detached(w)
            relative = (w - fixed) / fixed
            own = relative * number(x, 1.0)  # a tensor at which those shares meet nothing else
            log = paddle.log(own + number(x, 1.0))
            log = log - detached(log)  # exactly 0, however coarse the device's logarithm
            series = number(x, 0.5) - relative * (number(x, 1 / 3) - relative * number(x, 0.25))
            rest = ((point - moderate) * relative) * (relative * series)
            term = (x - point) * log + moderate * (log - own) - rest
            terms.append(term * number(x, self.SIGNS[i]))
        return sum(terms[1:], terms[0])
