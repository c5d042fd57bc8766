"""What Stirling's series leaves of lgamma and of digamma, in float64.

The series serve from 8 on. A smaller argument is first raised by 8, one step at a time.
"""

import functools

import paddle
from paddle import Tensor

from .primitives import number

RAISE = 8.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _series(inverse: Tensor, coefficients: list[float]) -> Tensor:
    square = inverse * inverse
    terms = (number(inverse, each) for each in reversed(coefficients))
    return functools.reduce(lambda total, term: total * square + term, terms)


def lgamma_tail(inverse: Tensor) -> Tensor:
    """Returns lgamma(z + 1) - (z log z - z + log(2 pi z) / 2), given 1 / z."""
    return inverse * _series(
        inverse, [b / (2 * j * (2 * j - 1)) for j, b in enumerate(_BERNOULLI, 1)]
    )


def digamma_tail(inverse: Tensor) -> Tensor:
    """Returns log z - digamma(z) - 1 / 2z, given 1 / z."""
    return inverse * inverse * _series(inverse, [b / (2 * j) for j, b in enumerate(_BERNOULLI, 1)])


def slope_of_digamma_tail(first: Tensor, second: Tensor) -> Tensor:
    """Returns its divided difference between two inverses, which may be equal."""
    coefficients = [b / (2 * j) for j, b in enumerate(_BERNOULLI, 1)]
    first_square, second_square = first * first, second * second
    value = slope = number(first, coefficients.pop())
    for each in reversed(coefficients):
        value = value * first_square + number(first, each)
        slope = slope * second_square + value
    return slope * (first + second)


def reciprocals_of_raise(first: Tensor) -> Tensor:
    """Returns digamma(first + 8) - digamma(first)."""
    one = paddle.ones_like(first)
    terms = [one / (first + number(first, float(j))) for j in reversed(range(int(RAISE)))]
    return functools.reduce(paddle.add, terms)
