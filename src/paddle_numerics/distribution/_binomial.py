"""The successes in a fixed number of trials."""

import paddle
from paddle import Tensor

from .._core.entry import untraced
from .._core.primitives import is_nonzero, is_zero
from . import _binary, _draws
from ._base import Distribution, Point, attribute
from ._count_sums import entropy_of_counts
from ._formulas import log_multinomial
from ._masks import filled_where, nan_where
from ._parameters import COUNT, Given, one_of, or_no_count


class Binomial(Distribution):
    """Counts the successes in `total_count` trials, each of which is a `Bernoulli`.

    >>> round(pn.distribution.Binomial(10**9, 1e-9).log_prob(1).item(), 6)
    -1.0
    """

    @untraced
    def __init__(
        self, total_count: Given, probs: Given | None = None, *, logits: Given | None = None
    ) -> None:
        form, x = one_of("Binomial", probs=probs, logits=logits)
        super().__init__({"total_count": (total_count, COUNT), form: (x, _binary.RANGES[form])})

    def _is_outside(self, at: Point, value: Tensor, given_dtype: str) -> Tensor:
        return or_no_count(value > at.total_count, value)

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        counts = [value, at.total_count - value]
        return log_multinomial(counts, at.total_count, _binary.weights(at), at.is_precise)

    def _entropy(self, at: Point) -> Tensor:
        p, q = _binary.chances(at)
        return entropy_of_counts("Binomial", at.total_count, paddle.stack([p, q], -1))

    def _kl(self, at: Point, other: "Binomial", of_other: Point) -> Tensor:
        """It is NaN where tensors of counts differ."""
        counts = [each._given["total_count"] for each in (self, other)]
        if all(isinstance(each, float) for each in counts) and counts[0] != counts[1]:
            raise NotImplementedError(
                f"Binomial.kl_divergence(): 'total_count' must be equal, "
                f"not {counts[0]:g} and {counts[1]:g}"
            )
        n, each = at.total_count, _binary.kl_of_a_trial(at, of_other)
        each = filled_where(is_zero(n) & paddle.isinf(each), 0.0, each)
        return nan_where(is_nonzero(n - of_other.total_count), n * each)

    def _draw(self, at: Point) -> Tensor:
        return _draws.binomial(at.total_count, *_binary.chances(at)).astype("int64")

    @attribute
    def total_count(self, at: Point) -> Tensor:
        return at.total_count

    @attribute
    def probs(self, at: Point) -> Tensor:
        return _binary.chances(at)[0]

    @attribute
    def logits(self, at: Point) -> Tensor:
        return _binary.logit(at)

    @attribute
    def mean(self, at: Point) -> Tensor:
        return at.total_count * _binary.chances(at)[0]

    @attribute
    def variance(self, at: Point) -> Tensor:
        p, q = _binary.chances(at)
        return at.total_count * p * q

    @attribute
    def mode(self, at: Point) -> Tensor:
        highest = ((at.total_count + 1) * _binary.chances(at)[0]).floor()
        return paddle.where(highest > at.total_count, at.total_count, highest)
