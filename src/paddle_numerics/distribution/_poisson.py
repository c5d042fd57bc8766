"""The number of rare events."""

from paddle import Tensor

from .._core.entry import untraced
from . import _draws
from ._base import Distribution, Point, attribute
from ._formulas import kl_of_means, log, log_poisson
from ._parameters import RATE, REAL, Given, one_of
from ._weights import Weight, exponential, plain


def _rate(at: Point) -> Weight:
    return Weight(at.rate) if "rate" in at else exponential(at.log_rate, is_precise=at.is_precise)


class Poisson(Distribution):
    """Gives the count `k` with the probability `rate**k * exp(-rate) / k!`.

    >>> pn.distribution.Poisson(0).log_prob([0, 3]).tolist()
    [0.0, -inf]
    """

    @untraced
    def __init__(self, rate: Given | None = None, *, log_rate: Given | None = None) -> None:
        form, x = one_of("Poisson", rate=rate, log_rate=log_rate)
        super().__init__({form: (x, RATE if form == "rate" else REAL)})

    def _suits_float32(self) -> bool:
        return "rate" in self._given

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        return log_poisson(value, _rate(at))

    def _kl(self, at: Point, other: "Poisson", of_other: Point) -> Tensor:
        return kl_of_means(_rate(at), _rate(of_other))

    def _draw(self, at: Point) -> Tensor:
        return _draws.poisson("Poisson", plain(_rate(at)))

    @attribute
    def rate(self, at: Point) -> Tensor:
        return plain(_rate(at))

    @attribute
    def log_rate(self, at: Point) -> Tensor:
        return at.log_rate if "log_rate" in at else log(at.rate)

    @attribute
    def mean(self, at: Point) -> Tensor:
        return plain(_rate(at))

    @attribute
    def variance(self, at: Point) -> Tensor:
        return plain(_rate(at))

    @attribute
    def mode(self, at: Point) -> Tensor:
        return plain(_rate(at)).floor()
