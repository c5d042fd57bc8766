"""Gives a result that has no gradient that of the identity."""

import paddle
from paddle import Tensor

from ..._compat import private
from ..._compat.convert import detached, narrow, widen
from ..._compat.dtypes import FLOAT8S, dtype_of
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode
from ..._core.own_gradient import with_value
from ..._core.primitives import elementwise, plus_zero, where


def with_identity_gradient(mode: Mode, x: Tensor, stepped: Tensor) -> Tensor:
    """`stepped`, which is at most one step from `x`, with a gradient of 1 toward `x`."""
    if x.stop_gradient or not mode.records(x):
        return stepped
    if dtype_of(x) in FLOAT8S:
        raise TypeError(f"nextafter(): straight_through does not take {dtype_of(x)}")
    if mode is DYNAMIC:
        return with_zeros_if_none_arrives(elementwise(mode, with_value, x, stepped))
    return narrow(_in_graph(widen(x), widen(stepped)), dtype_of(x))


def _in_graph(x: Tensor, stepped: Tensor) -> Tensor:
    """No arithmetic on `x` will do: it cannot leave an infinity, and it may flush subnormals.

    So a copy of `x` is overwritten, and is read after that. A compiler that fuses operators may
    miss the overwriting. The result is then still right, from the sum with a zero.
    """
    copy = x - paddle.zeros_like(stepped)
    written = private.assign_into(stepped, copy)
    copy.stop_gradient = False  # which the assignment has changed
    is_overwritten = (copy <= written) & (copy <= stepped) & (copy >= stepped)
    is_overwritten = is_overwritten | (paddle.isnan(copy) & paddle.isnan(stepped))
    recorded = where(paddle.isfinite(x), x, 0.0)
    return where(is_overwritten, copy, plus_zero(stepped, recorded - detached(recorded)))
