"""Paddle's cast, squeeze and where crash if they are in a backward pass but get no gradient.

That happens to a result that a PyLayer, such as `recompute`, takes and does not differentiate.
Paddle's subtract, expand and split count a missing gradient as zeros.
"""

import paddle
from paddle import Tensor

from . import quiet

_MOST_AXES_TO_EXPAND = 8


def with_zeros_if_none_arrives(result: Tensor) -> Tensor:
    is_recorded = paddle.in_dynamic_mode() and not result.is_leaf
    if not is_recorded or result.is_dist():
        return result
    if result.ndim > _MOST_AXES_TO_EXPAND:
        return quiet.split(result, [result.shape[0]], 0)[0]
    return result.expand(result.shape)
