"""Counts that vary more than a Poisson's."""

import paddle
from paddle import Tensor

from .._core.entry import untraced
from .._core.primitives import is_zero, number, where
from . import _binary, _draws
from ._base import Distribution, Point, attribute
from ._formulas import log, log_multinomial
from ._masks import filled_where
from ._parameters import NOT_NEGATIVE, Given, one_of
from ._weights import Weight, plain, shares


def _weights(at: Point) -> tuple[Weight, Weight]:
    if "mean" not in at:
        return _binary.weights(at)
    # With a mean of 0, no trial succeeds.
    return Weight(at.mean), Weight(
        filled_where(is_zero(at.mean + at.total_count), 1.0, at.total_count)
    )


def _mean(at: Point) -> Tensor:
    if "mean" in at:
        return at.mean
    success, failure = map(plain, _binary.weights(at))
    return at.total_count * success / filled_where(is_zero(at.total_count), 1.0, failure)


class NegativeBinomial(Distribution):
    """Counts the successes before `total_count` failures, which may be any real number from 0 on.

    The variance is `mean + mean**2 / total_count`. `probs` is that of a success, as in PyTorch.

    >>> pn.distribution.NegativeBinomial(2, mean=6).variance.item()
    24.0
    """

    @untraced
    def __init__(
        self,
        total_count: Given,
        probs: Given | None = None,
        *,
        logits: Given | None = None,
        mean: Given | None = None,
    ) -> None:
        form, x = one_of("NegativeBinomial", probs=probs, logits=logits, mean=mean)
        limits = _binary.RANGES.get(form, NOT_NEGATIVE)
        super().__init__({"total_count": (total_count, NOT_NEGATIVE), form: (x, limits)})

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        """Only those orders of the successes and failures count that end in a failure."""
        failures, trials = at.total_count, value + at.total_count
        is_empty = is_zero(trials)
        part, whole = (filled_where(is_empty, 1.0, x) for x in (failures, trials))
        share = log(part / whole) if at.is_precise else log(part) - log(whole)
        return log_multinomial([value, failures], trials, _weights(at), at.is_precise) + share

    def _draw(self, at: Point) -> Tensor:
        """It is a Poisson count whose rate is a gamma variable."""
        is_empty = is_zero(at.total_count)
        count = where(is_empty, 1.0, at.total_count)
        log_rate = _draws.log_of_gamma(count) + log(where(is_empty, 0.0, _mean(at)) / count)
        rate = where(log_rate < number(count, -700.0), 0.0, paddle.exp(log_rate))
        return _draws.poisson("NegativeBinomial", rate)

    @attribute
    def total_count(self, at: Point) -> Tensor:
        return at.total_count

    @attribute
    def probs(self, at: Point) -> Tensor:
        return shares(_weights(at))[0]

    @attribute
    def logits(self, at: Point) -> Tensor:
        if "mean" not in at:
            return _binary.logit(at)
        return log(at.mean) - log(_weights(at)[1].value)

    @attribute
    def mean(self, at: Point) -> Tensor:
        return _mean(at)

    @attribute
    def variance(self, at: Point) -> Tensor:
        return _mean(at) / filled_where(is_zero(_mean(at)), 1.0, shares(_weights(at))[1])

    @attribute
    def mode(self, at: Point) -> Tensor:
        is_low = at.total_count <= number(at.total_count, 1.0)
        highest = (at.total_count - 1) * (_mean(at) / where(is_low, 1.0, at.total_count))
        return where(is_low & ~paddle.isnan(_mean(at)), 0.0, highest.floor())
