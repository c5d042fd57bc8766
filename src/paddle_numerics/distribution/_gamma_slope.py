"""How the logarithm of a gamma draw x moves with the concentration a, at a fixed quantile.

It is -(dF/da) / (x pdf(x)), where F is the distribution function. dF/da is an integral of
(log t - digamma(a)) pdf(t), and over all t that integral is 0. So either tail of x gives it.
"""

import numpy as np
import paddle
from paddle import Tensor

from .._core.primitives import number, where
from .._elementwise.logarithmic import expm1mx
from ._formulas import jensen_gap

_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(24)
_HIGHEST_FOR_SERIES = 2.0
_PIECE = 1 << 15  # Each draw takes a row of terms, so a few are done at a time.


def _by_series(a: Tensor, log: Tensor, terms: Tensor) -> Tensor:
    """Differentiates the power series of the lower tail."""
    steps = a + terms  # a + 1, a + 2, and so on
    later = (log - paddle.log(steps)).cumsum(-1).exp()
    first_gap = log - (paddle.log(a + 1) - jensen_gap(a + 1))
    gaps = first_gap - steps.reciprocal().cumsum(-1)
    return -(first_gap + (later * gaps).sum(-1, keepdim=True)) / a


def _by_quadrature(a: Tensor, log: Tensor, nodes: Tensor, weights: Tensor) -> Tensor:
    """Integrates over u = log(t / x), in the tail where the integrand keeps its sign."""
    x, gap = log.exp(), (log - paddle.log(a)) + jensen_gap(a)
    step = where(gap < number(a, 0.0), -1.0, paddle.ones_like(a)) / ((x - a).abs() + 3 * x.sqrt())
    u = step * nodes
    density = paddle.exp((a - x) * u - x * expm1mx(u))
    return step * (weights * density * (gap + u)).sum(-1, keepdim=True)


def slope_of_log(concentration: Tensor, log_of_draw: Tensor) -> Tensor:
    if not concentration.size:
        return concentration
    terms, nodes, weights = (
        paddle.to_tensor(each, "float64", concentration.place)
        for each in (np.arange(1, 17), _NODES, _WEIGHTS * np.exp(_NODES))
    )
    columns, slopes = [x.reshape([-1, 1]) for x in (concentration, log_of_draw)], []
    for first in range(0, concentration.size, _PIECE):
        a, log = (x[first : first + _PIECE] for x in columns)
        is_small = log < number(a, float(np.log(_HIGHEST_FOR_SERIES)))
        of_small = _by_series(a, where(is_small, log, 0.0), terms)
        of_large = _by_quadrature(a, where(is_small, 1.0, log), nodes, weights)
        slopes.append(where(is_small, of_small, of_large))
    return paddle.concat(slopes).reshape(concentration.shape)
