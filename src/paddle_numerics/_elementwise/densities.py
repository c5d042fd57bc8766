"""Two private log-densities, and log_beta, which is made of them."""

import paddle
from paddle import Tensor

from .._compat.convert import cast, detached
from .._compat.dtypes import dtype_of
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode
from .._core import any_order
from .._core.entry import entry_point
from .._core.operands import Operand
from .._core.primitives import broadcast, in_float64, infinities, is_nonzero, number, unless, where
from .logarithmic import xlog1py, xlogy
from .operator import Composed, Operator
from .portable import densities
from .portable.logarithm import log_ratio


def _portable_poisson(mode: Mode, count: Tensor, rate: Tensor) -> Tensor:
    wide = (cast(mode, x, "float64") for x in (count, rate))
    return cast(mode, densities.PoissonLogDensity.apply(mode, *wide), dtype_of(rate))


# It takes a count, which need not be whole, and a rate, in float32 or float64.
poisson_log_density = Operator("poisson_log_density", _portable_poisson)
# It takes a value and a concentration, in float64. The rate is 1.
gamma_log_density = Operator("gamma_log_density", densities.GammaLogDensity.apply)


def _of_positive(mode: Mode, low: Tensor, high: Tensor) -> Tensor:
    """Uses that lgamma(c + 1) is c log m - m - poisson_log_density(c, m), for any m.

    With a constant m = c the last term is small, and the large ones join into an entropy.
    """
    # The gradients of tiny operands are added on a larger scale, where they cannot overflow.
    scale = where(high < number(high, 2.0**-900), 2.0**200, paddle.ones_like(high))
    lower, higher = low * scale, high * scale
    ratio = any_order.divide(lower, higher) if mode is DYNAMIC else lower / higher
    growth = xlog1py(1.0, ratio)  # log(total / high)
    log_of_low_share = log_ratio(detached(low), detached(high)) - detached(growth)
    of_growth = high * detached(growth)
    # That product is `low` itself where the ratio may have underflowed.
    lost = detached(where(ratio < number(ratio, 2.0**-100), low - of_growth, 0.0))
    entropy = (of_growth + lost) - low * log_of_low_share
    # Beside so large a number, the sum could overflow, and its small term hardly changes.
    total = high + where(high > number(high, 2.0**1022), 0.0, low)
    of_low, of_high, of_total = (poisson_log_density(c, detached(c)) for c in (low, high, total))
    log_of_low = xlogy(1.0, lower) - xlogy(1.0, scale)
    return (growth - log_of_low - of_low) + (of_total - of_high) - entropy


def _log_beta(mode: Mode, a: Tensor, b: Tensor) -> Tensor:
    dtype = dtype_of(a)
    a, b = broadcast(in_float64(mode, a), in_float64(mode, b))
    low, high = where(a < b, a, b), where(a < b, b, a)
    zero, has_nan = number(a, 0.0), paddle.isnan(a) | paddle.isnan(b)
    is_edge = unless((low <= zero) | paddle.isinf(high), has_nan)
    edge = infinities(low, is_edge & (low <= zero), is_edge & is_nonzero(low))
    inside = _of_positive(mode, where(is_edge, 1.0, low), where(is_edge, 1.0, high))
    return with_zeros_if_none_arrives(cast(mode, where(is_edge, edge, inside), dtype))


_LOG_BETA = Composed("log_beta", _log_beta)


@entry_point(input="a")
def log_beta(
    a: Operand, b: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`lgamma(a) + lgamma(b) - lgamma(a + b)`, in which nothing cancels. +inf at 0, NaN below.

    >>> round(pn.log_beta(paddle.to_tensor(1e9), 1).item(), 4)
    -20.7233
    """
    return _LOG_BETA(a, b, out=out)
