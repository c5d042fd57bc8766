"""Waiting times."""

import paddle
from paddle import Tensor

from .._core.entry import untraced
from .._core.primitives import is_nonzero, number, where
from . import _draws
from ._base import Distribution, Point, attribute
from ._formulas import jensen_gap, log, log_gamma
from ._masks import is_known_false
from ._parameters import NOT_NEGATIVE, POSITIVE, Given
from ._weights import Weight

# The rate times a smaller value could underflow.
_TINY = 1e-200


def _lifted(value: Tensor) -> Weight:
    is_tiny = (value < number(value, _TINY)) & is_nonzero(value)
    if is_known_false(is_tiny):
        return Weight(value)
    lifted = value + where(is_tiny, _TINY, paddle.zeros_like(value))
    return Weight(lifted, None, log(where(is_tiny, value, 1.0)) - log(where(is_tiny, lifted, 1.0)))


class Gamma(Distribution):
    """Has a density in proportion to `x ** (concentration - 1) * exp(-rate * x)`.

    >>> round(pn.distribution.Gamma(1, 2).log_prob(0).item(), 4)
    0.6931
    """

    has_rsample = True
    _SUPPORT, _INSIDE = NOT_NEGATIVE, 1.0

    @untraced
    def __init__(self, concentration: Given, rate: Given) -> None:
        super().__init__({"concentration": (concentration, POSITIVE), "rate": (rate, POSITIVE)})

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        x = _lifted(value) if at.is_precise else Weight(value)
        return log_gamma(at.concentration, x.times(at.rate, is_precise=at.is_precise)) + log(
            at.rate
        )

    def _entropy(self, at: Point) -> Tensor:
        a = at.concentration
        return (a - 1) * jensen_gap(a) - log_gamma(a, Weight(a)) - log(at.rate)

    def _kl(self, at: Point, other: "Gamma", of_other: Point) -> Tensor:
        a, b = at.concentration, of_other.concentration
        ratio = Weight(of_other.rate).over(Weight(at.rate), is_precise=at.is_precise)
        mean = ratio.times(a, is_precise=at.is_precise)  # in units of the other's scale
        at_the_mean = log_gamma(a, Weight(a)) - log_gamma(b, mean) - log(ratio.value)
        return at_the_mean + (b - a) * jensen_gap(a)

    def _draw(self, at: Point) -> Tensor:
        logs = _draws.log_of_gamma(at.concentration) - log(at.rate)
        return _draws.inside(paddle.exp(logs), self._dtype(), below_one=False)

    @attribute
    def concentration(self, at: Point) -> Tensor:
        return at.concentration

    @attribute
    def rate(self, at: Point) -> Tensor:
        return at.rate

    @attribute
    def mean(self, at: Point) -> Tensor:
        return at.concentration / at.rate

    @attribute
    def variance(self, at: Point) -> Tensor:
        return at.concentration / at.rate / at.rate

    @attribute
    def mode(self, at: Point) -> Tensor:
        a = at.concentration
        return where(a < number(a, 1.0), 0.0, a - 1) / at.rate
