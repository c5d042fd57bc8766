"""How often each class comes up in a number of trials."""

import numbers

import paddle
from paddle import Tensor

from .._core.entry import untraced
from .._core.operands import describe_type
from .._core.primitives import filled
from .._logits.functions import log_softmax
from . import _draws
from ._base import Distribution, Point, attribute
from ._count_sums import entropy_of_counts
from ._formulas import log, log_multinomial, total
from ._parameters import COUNT, NOT_NEGATIVE, REAL, Given, one_of, or_no_count
from ._weights import Weight, of_logits, plain


class Multinomial(Distribution):
    """Counts each class in `total_count` draws from a `Categorical`.

    Without a `total_count` it scores each value by its own sum, and cannot sample.

    >>> pn.distribution.Multinomial(probs=[1, 1, 0]).prob([1, 2, 0]).item()
    0.375
    """

    @untraced
    def __init__(
        self,
        total_count: int | None = None,
        probs: Given | None = None,
        *,
        logits: Given | None = None,
    ) -> None:
        form, x = one_of("Multinomial", probs=probs, logits=logits)
        if total_count is not None and not isinstance(total_count, numbers.Real):
            raise TypeError(
                f"Multinomial(): 'total_count' must be an integer, "
                f"not {describe_type(total_count)}. Leave it out to score each value by its own sum"
            )
        if total_count is not None and not COUNT.holds(total_count):
            raise ValueError(
                f"Multinomial(): 'total_count' must be {COUNT.text}, not {total_count}"
            )
        self.total_count = None if total_count is None else int(total_count)
        super().__init__({form: (x, REAL if form == "logits" else NOT_NEGATIVE)}, has_classes=True)

    def _weights(self, at: Point) -> Weight:
        return (
            of_logits(at.logits, is_precise=at.is_precise) if "logits" in at else Weight(at.probs)
        )

    def _probs(self, at: Point) -> Tensor:
        weights = plain(self._weights(at))
        return weights / total([weights])

    def _trials(self, like: Tensor) -> Tensor:
        if self.total_count is None:
            raise ValueError("Multinomial: this needs a 'total_count', and none was given")
        return filled(like, float(self.total_count))

    def _is_outside(self, at: Point, value: Tensor, given_dtype: str) -> Tensor:
        is_outside, trials = (
            or_no_count(paddle.zeros_like(value, "bool"), value).any(-1, keepdim=True),
            total([value]),
        )
        if self.total_count is None:
            return is_outside
        return is_outside | (trials < self._trials(trials)) | (trials > self._trials(trials))

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        return log_multinomial([value], total([value]), [self._weights(at)], at.is_precise)

    def _entropy(self, at: Point) -> Tensor:
        probs = self._probs(at)
        return entropy_of_counts("Multinomial", self._trials(probs.sum(-1)), probs)

    def _draw(self, at: Point) -> Tensor:
        probs = self._probs(at)
        _draws.require_no_nan("Multinomial", next(iter(at)), probs)
        return _draws.multinomial(self._trials(total([probs])), probs).astype("int64")

    def _is_as_given(self, name: str) -> bool:
        return False  # The attributes are normalised.

    @attribute
    def probs(self, at: Point) -> Tensor:
        return self._probs(at)

    @attribute
    def logits(self, at: Point) -> Tensor:
        return log_softmax(at.logits) if "logits" in at else log(self._probs(at))

    @attribute
    def mean(self, at: Point) -> Tensor:
        probs = self._probs(at)
        return self._trials(probs) * probs

    @attribute
    def variance(self, at: Point) -> Tensor:
        probs = self._probs(at)
        return self._trials(probs) * probs * (1 - probs)
