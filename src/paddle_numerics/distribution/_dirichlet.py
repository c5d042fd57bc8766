"""Random shares of a whole."""

import paddle
from paddle import Tensor

from .._compat.dtypes import FLOATS, FORMATS
from .._core.entry import untraced
from .._core.primitives import each_class, is_zero, number, where
from . import _draws
from ._base import Distribution, Point, attribute
from ._formulas import dirichlet_entropy, dirichlet_kl, log_dirichlet, total
from ._parameters import POSITIVE, Given
from ._weights import Weight


def mode_of(concentration: Tensor) -> Tensor:
    """If every concentration is below 1, the first corner stands for all of them, as in PyTorch."""
    one = number(concentration, 1.0)
    excess = where(concentration < one, 0.0, concentration - one)
    has_poles = each_class((concentration < one).all(-1, keepdim=True), excess)
    is_first = is_zero(paddle.ones_like(excess).cumsum(-1) - one)
    excess = where(has_poles & is_first, 1.0, excess)
    return excess / total([excess])


class Dirichlet(Distribution):
    """Has a density in proportion to the product of `x ** (concentration - 1)`, on the simplex.

    A value of K classes whose sum is within K epsilons of 1 counts as divided by that sum.

    >>> round(pn.distribution.Dirichlet([1, 2, 3]).log_prob([0, 0.5, 0.5]).item(), 3)
    2.015
    """

    has_rsample = True
    _INSIDE = 1.0

    @untraced
    def __init__(self, concentration: Given) -> None:
        super().__init__({"concentration": (concentration, POSITIVE)}, has_classes=True)

    def _is_outside(self, at: Point, value: Tensor, given_dtype: str) -> Tensor:
        epsilon = 2.0 ** -FORMATS[given_dtype].fraction_bits if given_dtype in FLOATS else 0.0
        room, whole = total([paddle.ones_like(value)]) * number(value, epsilon), total([value])
        is_off = ((whole - number(value, 1.0)).abs() > room) | is_zero(whole)
        return is_off | (value < number(value, 0.0)).any(-1, keepdim=True)

    def _log_prob(self, at: Point, value: Tensor) -> Tensor:
        return log_dirichlet([at.concentration], [Weight(value)], at.is_precise)

    def _entropy(self, at: Point) -> Tensor:
        return dirichlet_entropy([at.concentration]).squeeze(-1)

    def _kl(self, at: Point, other: "Dirichlet", of_other: Point) -> Tensor:
        return dirichlet_kl([at.concentration], [of_other.concentration], at.is_precise).squeeze(-1)

    def _draw(self, at: Point) -> Tensor:
        return _draws.inside(_draws.dirichlet(at.concentration), self._dtype(), below_one=True)

    @attribute
    def concentration(self, at: Point) -> Tensor:
        return at.concentration

    @attribute
    def mean(self, at: Point) -> Tensor:
        return at.concentration / total([at.concentration])

    @attribute
    def variance(self, at: Point) -> Tensor:
        a, whole = at.concentration, total([at.concentration])
        return (a / whole) * ((whole - a) / whole) / (whole + 1)

    @attribute
    def mode(self, at: Point) -> Tensor:
        return mode_of(at.concentration)
