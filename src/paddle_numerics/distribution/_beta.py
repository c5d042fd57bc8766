"""A random probability."""

import paddle
from paddle import Tensor

from .._core.entry import untraced
from .._elementwise.binary_logits import log_sigmoid
from . import _draws
from ._base import Distribution, Point, attribute
from ._dirichlet import mode_of
from ._formulas import dirichlet_entropy, dirichlet_kl, log_dirichlet
from ._parameters import POSITIVE, PROBABILITY, Given, one_of
from ._weights import Weight, complement


class Beta(Distribution):
    """Has a density in proportion to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`.

    `concentration1` and `concentration0` are PyTorch's names for `alpha` and `beta`.

    >>> round(pn.distribution.Beta(1e8, 1e8).log_prob(0.5).item(), 4)
    9.3311
    """

    has_rsample = True
    _SUPPORT, _INSIDE = PROBABILITY, 0.5

    @untraced
    def __init__(
        self,
        alpha: Given | None = None,
        beta: Given | None = None,
        *,
        concentration1: Given | None = None,
        concentration0: Given | None = None,
    ) -> None:
        _, alpha = one_of("Beta", alpha=alpha, concentration1=concentration1)
        _, beta = one_of("Beta", beta=beta, concentration0=concentration0)
        super().__init__({"alpha": (alpha, POSITIVE), "beta": (beta, POSITIVE)})

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        shares = [Weight(value), complement(value, is_precise=at.is_precise)]
        return log_dirichlet([at.alpha, at.beta], shares, at.is_precise)

    def _entropy(self, at: Point) -> Tensor:
        return dirichlet_entropy([at.alpha, at.beta])

    def _kl(self, at: Point, other: "Beta", of_other: Point) -> Tensor:
        return dirichlet_kl([at.alpha, at.beta], [of_other.alpha, of_other.beta], at.is_precise)

    def _draw(self, at: Point) -> Tensor:
        logit = _draws.log_of_gamma(at.alpha) - _draws.log_of_gamma(at.beta)
        return _draws.inside(paddle.exp(log_sigmoid(logit)), self._dtype(), below_one=True)

    @attribute
    def alpha(self, at: Point) -> Tensor:
        return at.alpha

    @attribute
    def beta(self, at: Point) -> Tensor:
        return at.beta

    concentration1, concentration0 = alpha, beta

    @attribute
    def mean(self, at: Point) -> Tensor:
        return at.alpha / (at.alpha + at.beta)

    @attribute
    def variance(self, at: Point) -> Tensor:
        whole = at.alpha + at.beta
        return (at.alpha / whole) * (at.beta / whole) / (whole + 1)

    @attribute
    def mode(self, at: Point) -> Tensor:
        return mode_of(paddle.stack([at.alpha, at.beta], -1)).unbind(-1)[0]
