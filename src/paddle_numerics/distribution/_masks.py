"""Puts constants in the place of some elements, which then get no gradient."""

from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from .._compat.convert import detached
from .._compat.devices import is_on_cpu
from .._core.primitives import infinities, where


def is_known_false(condition: Tensor) -> bool:
    """A CPU can ask without a wait, and so skips the masks for everyday input."""
    return bool(paddle.in_dynamic_mode()) and is_on_cpu(condition) and not condition.numpy().any()


def known_numbers(x: Tensor) -> NDArray[Any] | None:
    """Returns the numbers of a tensor on a CPU, uncopied. Their extremes cost less than a mask."""
    if not (paddle.in_dynamic_mode() and is_on_cpu(x) and x.size and x.is_contiguous()):
        return None
    return np.from_dlpack(x.detach())


def filled_where(condition: Tensor, value: float, x: Tensor) -> Tensor:
    return x if is_known_false(condition) else where(condition, value, x)


def nan_where(condition: Tensor, x: Tensor) -> Tensor:
    if is_known_false(condition):
        return x
    return where(condition, infinities(x, condition, condition), x)


def impossible_where(is_outside: Tensor | None, log_prob: Tensor, *, is_density: bool) -> Tensor:
    """Gives -inf outside the support, unless a parameter is NaN. No infinity gets a gradient."""
    known = known_numbers(log_prob) if is_outside is None else None
    # Only a density can be +inf.
    if known is not None and known.min() > -np.inf and (not is_density or known.max() < np.inf):
        return log_prob
    is_flat = paddle.isinf(log_prob)
    is_flat = is_flat if is_outside is None else is_flat | is_outside
    if is_known_false(is_flat):
        return log_prob
    edge = detached(log_prob)
    if is_outside is not None:
        edge = edge + infinities(edge, paddle.zeros_like(is_outside), is_outside)
    return where(is_flat, edge, log_prob)
