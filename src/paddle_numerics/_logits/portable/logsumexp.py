"""logsumexp. Near 0 it shows every error of the weights, so it takes more care over them."""

import math

import paddle
from paddle import Tensor

from ..._compat.dtypes import dtype_of, format_of
from ..._compat.mode import DYNAMIC
from ..._core.near_zero import log1p_and_excess
from ..._core.primitives import infinities, narrowed, number, unless, where
from ..call import RowCall
from ..options import RowOptions
from .one_operand import OneSoftmax, softmax_with_history
from .reductions import OverClasses, total
from .row_form import divided
from .softmax import Softmax, log_of_least


def _accurate_weights(softmax: Softmax, temperature: float) -> Tensor:
    """The weights below the top, where there is no wider dtype to hide their exponents' errors."""
    x, top = softmax.logits, softmax.top
    is_lost = softmax.half_logits() < number(x, log_of_least(x) / 2)
    a, b = where(is_lost, top * paddle.ones_like(x), x) * number(x, 0.5), top * number(x, -0.5)
    half = a + b
    taken = half - a
    error = (a - (half - taken)) + (b - taken)  # Knuth's two-sum

    # The quotient and the temperature are cut into halves, whose products are exact (Dekker).
    bits = (format_of(x).fraction_bits + 1) // 2
    quotient, (fraction, exponent) = divided(half, temperature), math.frexp(temperature)
    spread = quotient * number(x, 2.0 ** (format_of(x).fraction_bits + 1 - bits) + 1)
    high = spread - (spread - quotient)
    coarse = math.ldexp(math.floor(math.ldexp(fraction, bits)), exponent - bits)
    for part in (high, quotient - high):
        half = (half - part * number(x, coarse)) - part * number(x, temperature - coarse)

    weights, lost = paddle.exp(quotient + quotient), divided(half + error, temperature)
    return where(is_lost | softmax.is_highest(), 0.0, weights + weights * (lost + lost))


class LogSumExp(OneSoftmax):
    def __init__(self, call: RowCall, classes: OverClasses, x: Tensor) -> None:
        super().__init__(call, classes, x)
        softmax, largest = self._softmax, format_of(x).max
        self._is_infinity = unless(softmax.top > number(x, largest), softmax.has_nan)
        self.infinite = unless(softmax.top < number(x, -largest), softmax.has_nan)
        self.undefined = unless(self.undefined, self.infinite)

    @classmethod
    def with_history(cls, options: RowOptions, x: Tensor) -> Tensor:
        return cls.apply(DYNAMIC, RowCall("logsumexp", [x], dtype_of(x), -1, dtype_of(x), options))

    def _value(self) -> Tensor:
        top, wide = self._softmax.top, self._softmax.extended()
        if wide.top.dtype == top.dtype:
            terms = total(lambda: _accurate_weights(wide, self._options.temperature))
        else:
            terms = total(self._wide_weights_of_others)
        (others,) = self._classes.reduce("accurate sum", terms)
        log_sum, excess = log1p_and_excess(others + self._ties.astype(others.dtype))
        return narrowed((self._divided(wide.top) + log_sum) - excess, top)

    def value(self) -> Tensor:
        value, has_nan = self._value(), self._softmax.has_nan
        special = infinities(value, self._is_infinity | has_nan, self.infinite | has_nan)
        return where(self._softmax.undefined, special, value)

    def slope(self, index: int) -> Tensor:
        return self._probabilities()

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        return softmax_with_history(self._options, *operands)[0]

    def _nan_gradients(self, x: Tensor) -> Tensor:
        # tanh keeps an infinity from making the value NaN, and lets a NaN gradient through.
        is_infinite = paddle.isinf(self._softmax.logits)
        return super()._nan_gradients(
            where(is_infinite, paddle.tanh(where(is_infinite, x, 0.0)), x)
        )
