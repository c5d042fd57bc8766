"""One trial with two outcomes."""

from paddle import Tensor

from .._compat.convert import narrow
from .._compat.dtypes import FLOATS, dtype_of
from .._core.entry import untraced
from .._core.operands import is_tensor
from .._core.primitives import is_zero, number
from .._elementwise.binary_logits import binary_cross_entropy_from_logits
from .._elementwise.logarithmic import entr, xlog1py, xlogy
from . import _binary, _draws
from ._base import Distribution, Point, attribute
from ._masks import nan_where
from ._parameters import PROBABILITY, Given, one_of


class Bernoulli(Distribution):
    """Gives 1 with the probability `probs`, or `sigmoid(logits)`. It scores any value in [0, 1].

    >>> round(pn.distribution.Bernoulli(1e-10).log_prob(1).item(), 3)
    -23.026
    """

    _SUPPORT = PROBABILITY

    @untraced
    def __init__(self, probs: Given | None = None, *, logits: Given | None = None) -> None:
        form, x = one_of("Bernoulli", probs=probs, logits=logits)
        super().__init__({form: (x, _binary.RANGES[form])})

    def _suits_float32(self) -> bool:
        return True

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        if "logits" in at:
            return -binary_cross_entropy_from_logits(at.logits, value)
        return xlogy(value, at.probs) + xlog1py(1 - value, -at.probs)

    def _entropy(self, at: Point) -> Tensor:
        p, q = _binary.chances(at)
        return entr(p) + entr(q)

    def _kl(self, at: Point, other: "Bernoulli", of_other: Point) -> Tensor:
        return _binary.kl_of_a_trial(at, of_other)

    def _draw(self, at: Point) -> Tensor:
        p, (given,) = _binary.chances(at)[0], self._given.values()
        dtype = dtype_of(given) if is_tensor(given) and dtype_of(given) in FLOATS else self._dtype()
        return narrow((_draws.uniform(p) < p).astype("float32"), dtype)

    @attribute
    def probs(self, at: Point) -> Tensor:
        return _binary.chances(at)[0]

    @attribute
    def logits(self, at: Point) -> Tensor:
        return _binary.logit(at)

    @attribute
    def mean(self, at: Point) -> Tensor:
        return _binary.chances(at)[0]

    @attribute
    def variance(self, at: Point) -> Tensor:
        p, q = _binary.chances(at)
        return p * q

    @attribute
    def mode(self, at: Point) -> Tensor:
        """It is NaN where both outcomes are equally likely."""
        lead = at.logits if "logits" in at else at.probs - number(at.probs, 0.5)
        is_undecided = is_zero(lead) | lead.isnan()
        return nan_where(is_undecided, (lead > number(lead, 0.0)).astype(lead.dtype))
