"""Positive numbers that know what rounding and underflow have taken from them.

A density at a count of 1e9 changes by thousands of ULP when its mean changes by one. So for a
float64 result, each step keeps its rounding error. For float32, float64 has the digits to spare.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from .._compat import quiet
from .._compat.convert import detached
from .._core.primitives import filled, infinities, number, polynomial, unless, where
from ._masks import is_known_false, known_numbers

# A lower logarithm is not exponentiated. The square of the weight is then still a normal number.
_LOWEST_LOG = -300.0
_LOG_OF_2 = (float.fromhex("0x1.62e42fefa3p-1"), float.fromhex("0x1.3de6af278ece6p-42"))


class Weight(NamedTuple):
    """It stands for `value * (1 + error) * exp(tail)`. None stands for 0."""

    value: Tensor
    error: Tensor | None = None  # about 1e-16, and without history
    tail: Tensor | None = None  # 0, unless the number is far below any other

    def times(self, factor: Tensor, *, is_precise: bool) -> "Weight":
        value = self.value * factor
        if not is_precise:
            return self._replace(value=value)
        lost = _lost_in_product(*(_clipped(detached(x), 1e150) for x in (self.value, factor)))
        return Weight(value, _plus(self.error, relative(lost, value)), self.tail)

    def over(self, divisor: "Weight", *, is_precise: bool) -> "Weight":
        value = self.value / divisor.value
        if not is_precise:
            return self._replace(value=value)
        a, quotient, b = (_clipped(detached(x), 1e150) for x in (self.value, value, divisor.value))
        lost = relative((a - quotient * b) - _lost_in_product(quotient, b), a)
        error = _plus(self.error, _clipped(lost, 1e-15))
        return Weight(value, error if divisor.error is None else error - divisor.error, self.tail)


def _plus(error: Tensor | None, other: Tensor) -> Tensor:
    return other if error is None else error + other


def _clipped(x: Tensor, limit: float) -> Tensor:
    return where(x.abs() < number(x, limit), x, 0.0)


def relative(lost: Tensor, value: Tensor) -> Tensor:
    value = detached(value)
    is_ordinary = (value > number(value, 1e-280)) & (value < number(value, 1e150))
    return where(is_ordinary, lost, 0.0) / where(is_ordinary, value, 1.0)


def _lost_in_product(a: Tensor, b: Tensor) -> Tensor:
    """Dekker's method: the products of the factors' halves are exact."""

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        spread = x * number(x, 2.0**27 + 1)
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low


def lost_in_sum(a: Tensor, b: Tensor) -> Tensor:
    """Knuth's method, for finite numbers without history."""
    total = a + b
    taken = total - a
    return (a - (total - taken)) + (b - taken)


def complement(p: Tensor, *, is_precise: bool) -> Weight:
    value = number(p, 1.0) - p
    if not is_precise:
        return Weight(value)
    return Weight(value, relative((number(p, 1.0) - detached(value)) - detached(p), value))


def exponential(log: Tensor, *, is_precise: bool, lost: Tensor | None = None) -> Weight:
    """Returns exp(log + lost), where `lost` is tiny."""
    is_low = log < number(log, _LOWEST_LOG)
    is_high = log > number(log, 709.0)
    if is_known_false(is_low | is_high):
        moderate, value, tail = log, paddle.exp(log), None
    else:
        is_infinite = paddle.isinf(log)
        moderate = where(is_low, _LOWEST_LOG, where(is_high, 709.0, log))
        tail = where(unless(is_low, is_infinite), log - moderate, 0.0)
        value = where(is_infinite & is_low, 0.0, paddle.exp(moderate))
        # What is beyond the range of float64 is an infinity without a gradient.
        value = where(is_high, infinities(log, is_high, paddle.zeros_like(is_high)), value)
    if not is_precise:
        return Weight(value, None, tail)
    return Weight(value, _plus(lost, _error_of_exp(detached(moderate), detached(value))), tail)


def _error_of_exp(log: Tensor, value: Tensor) -> Tensor:
    """Computes exp again, to 2^-62. Only a weight that may be near a count needs that."""
    counts = log.abs() < number(log, 80.0)
    log, value = where(counts, log, 0.0), where(counts, value, 1.0)
    k = (log * number(log, 1 / math.log(2))).round()
    # Rounding to float32 removes the error of the power.
    scaled = value / paddle.pow(filled(log, 2.0), k).astype("float32").astype("float64")
    high, low = log - k * number(log, _LOG_OF_2[0]), k * number(log, -_LOG_OF_2[1])
    r, r_lost = high + low, lost_in_sum(high, low)
    # 6 (e^r - 1) = 6 r + 3 r^2 + r^3 + ..., whose first three terms are kept exact.
    square, three, six = r * r, number(r, 3.0), number(r, 6.0)
    excess, square_lost = scaled - number(r, 1.0), _lost_in_product(r, r)
    gap, gap_lost = r - excess, lost_in_sum(r, number(r, 0.0) - excess)
    of_second = gap + square * number(r, 0.5)  # They nearly cancel, and so this is exact.
    cube, cube_lost = square * r, _lost_in_product(square, r) + square_lost * r
    sixfold = (of_second * six + cube) + _lost_in_product(of_second, six) + cube_lost
    rest = square * square * polynomial(r, [1 / math.factorial(n) for n in range(4, 17)])
    small = sixfold + square_lost * three + gap_lost * six
    return (small / six + rest) / scaled + r_lost


def of_binary_logit(logit: Tensor, *, is_precise: bool) -> tuple[Weight, Weight]:
    """Returns weights of 1 and of 0. Unless all logits are moderate, the larger of them is 1."""
    known = known_numbers(logit)
    if not is_precise and known is not None and max(-known.min(), known.max()) < -_LOWEST_LOG:
        return Weight(paddle.exp(logit)), Weight(paddle.ones_like(logit))
    is_positive = logit > number(logit, 0.0)
    # A NaN is not positive, and so reaches the first.
    logs = where(is_positive, 0.0, logit), where(is_positive, number(logit, 0.0) - logit, 0.0)
    of_one, of_zero = (exponential(each, is_precise=is_precise) for each in logs)
    return of_one, of_zero


def of_logits(logits: Tensor, *, is_precise: bool) -> Weight:
    """Returns weights along the last axis, the largest of which is 1."""
    lowered = number(logits, 0.0) - quiet.highest(detached(logits), -1, keepdim=True)
    lost = None
    if is_precise:
        lost = lost_in_sum(*(_clipped(x, 1e300) for x in (detached(logits), lowered)))
        lost = _clipped(lost, 1e-12)
    return exponential(logits + lowered, is_precise=is_precise, lost=lost)


def normalised(pair: Sequence[Weight], *, is_precise: bool) -> list[Weight]:
    """Divides two weights by their sum."""
    total = Weight(pair[0].value + pair[1].value)
    if is_precise:
        errors = (detached(each.value) * each.error for each in pair if each.error is not None)
        lost = sum(errors, lost_in_sum(*(detached(each.value) for each in pair)))
        total = total._replace(error=relative(lost, total.value))
    return [each.over(total, is_precise=is_precise) for each in pair]


def shares(weights: Sequence[Weight]) -> list[Tensor]:
    return list(map(plain, normalised(weights, is_precise=False)))


def plain(weight: Weight) -> Tensor:
    """Returns the weight as one rounded number."""
    if weight.tail is None:
        return weight.value
    vanishes = weight.tail < number(weight.tail, -500.0)
    return weight.value * where(vanishes, 0.0, paddle.exp(weight.tail))
