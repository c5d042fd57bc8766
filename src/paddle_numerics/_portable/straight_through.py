"""Gives a result that has no gradient that of the identity."""

import paddle
from paddle import Tensor

from .._compat.convert import detached
from .._compat.dtypes import FLOAT8S, dtype_of
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode
from .own_gradient import with_value
from .primitives import elementwise, plus_zero, where


def with_identity_gradient(mode: Mode, x: Tensor, stepped: Tensor) -> Tensor:
    """`stepped`, which is at most one step from `x`, with a gradient of 1 toward `x`."""
    if x.stop_gradient or not mode.records(x):
        return stepped
    if dtype_of(x) in FLOAT8S:
        raise TypeError(f"nextafter(): straight_through does not take {dtype_of(x)}")
    result = elementwise(mode, with_value if mode is DYNAMIC else _shifted, x, stepped)
    return with_zeros_if_none_arrives(result)


def _shifted(x: Tensor, stepped: Tensor) -> Tensor:
    # A graph can only add a zero that has the gradient, and inf - inf is none.
    finite = paddle.isfinite(x)
    recorded = where(finite, x, 0.0)
    return where(
        ~finite & paddle.isinf(stepped), x, plus_zero(stepped, recorded - detached(recorded))
    )
