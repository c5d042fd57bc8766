"""logsumexp. Near 0 it shows every error of the weights, so it takes more care over them."""

import math

import paddle
from paddle import Tensor

from ..._compat.dtypes import dtype_of, format_of
from ..._compat.mode import DYNAMIC
from ..._core.near_zero import expm1mx_series, log1p_and_excess
from ..._core.primitives import infinities, narrowed, number, unless, where
from ..call import RowCall
from ..options import RowOptions
from .one_operand import OneSoftmax, softmax_with_history
from .reductions import OverClasses, total
from .row_form import divided
from .softmax import Softmax, log_of_least, once_in_a_graph

_ERROR_OF_LOG_2 = 2.3190468138462996e-17  # what math.log(2) lacks


def _leading_bits(x: Tensor, count: int) -> Tensor:
    """`x`, rounded to so many bits (Veltkamp)."""
    spread = x * number(x, 2.0 ** (format_of(x).fraction_bits + 1 - count) + 1)
    return spread - (spread - x)


def _exp_and_error(x: Tensor) -> tuple[Tensor, Tensor]:
    """Takes x up to 0 with a normal result. Paddle's exp is off by up to 1.6 ULP."""
    bits, one = format_of(x).fraction_bits, number(x, 1.0)
    rounder = number(x, 1.5 * 2.0**bits)
    octaves = (x * number(x, 1 / math.log(2)) + rounder) - rounder
    # The coarse logarithm has so few bits that its product with the octaves is exact.
    unit = 2.0 ** (format_of(x).width - 2 * bits - 2)
    coarse_log = round(math.log(2) / unit) * unit
    fine_log = (math.log(2) - coarse_log) + _ERROR_OF_LOG_2
    power = _leading_bits(paddle.exp(octaves * number(x, math.log(2))), 4)

    reduced = x - octaves * number(x, coarse_log)
    linear = one + reduced
    curved = (reduced - (linear - one)) + expm1mx_series(reduced, 1)
    rounded = linear + curved
    error = (curved - (rounded - linear)) - rounded * octaves * number(x, fine_log)
    return rounded * power, error * power


def _accurate_weights(softmax: Softmax, temperature: float) -> tuple[Tensor, Tensor]:
    """The weights below the top, and what each lacks, where no wider dtype hides their errors."""
    x, top = softmax.logits, softmax.top
    is_lost = softmax.half_logits() < number(x, log_of_least(x) / 2)
    a, b = where(is_lost, top * paddle.ones_like(x), x) * number(x, 0.5), top * number(x, -0.5)
    half = a + b
    taken = half - a
    error = (a - (half - taken)) + (b - taken)  # Knuth's two-sum

    # The quotient and the temperature are cut into halves, whose products are exact (Dekker).
    bits = (format_of(x).fraction_bits + 1) // 2
    quotient, (fraction, exponent) = divided(half, temperature), math.frexp(temperature)
    high = _leading_bits(quotient, bits)
    coarse = math.ldexp(math.floor(math.ldexp(fraction, bits)), exponent - bits)
    for part in (high, quotient - high):
        half = (half - part * number(x, coarse)) - part * number(x, temperature - coarse)

    weights, lacking = _exp_and_error(quotient + quotient)
    lost, is_left_out = divided(half + error, temperature), is_lost | softmax.is_highest()
    lacking = lacking + weights * (lost + lost)
    return where(is_left_out, 0.0, weights), where(is_left_out, 0.0, lacking)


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

    @once_in_a_graph
    def _coarse_and_fine_weights(self) -> tuple[Tensor, Tensor]:
        """The coarse parts are multiples of one power of two, so their sum is exact."""
        weights, lacking = _accurate_weights(self._softmax, self._options.temperature)
        rounder = self._rest * number(self._rest, 4.0)
        coarse = (weights + rounder) - rounder
        return coarse, (weights - coarse) + lacking

    def _value(self) -> Tensor:
        top, wide = self._softmax.top, self._softmax.extended()
        if wide.top.dtype == top.dtype:
            coarse, fine = self._classes.reduce(
                "accurate sum",
                total(lambda: self._coarse_and_fine_weights()[0]),
                total(lambda: self._coarse_and_fine_weights()[1]),
            )
        else:
            (coarse,) = self._classes.reduce("accurate sum", total(self._wide_weights_of_others))
            fine = paddle.zeros_like(coarse)
        rest = coarse + self._ties.astype(coarse.dtype)
        log_sum, excess = log1p_and_excess(rest)
        correction = fine / (rest + number(rest, 1.0)) - excess
        return narrowed((self._divided(wide.top) + log_sum) + correction, top)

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
