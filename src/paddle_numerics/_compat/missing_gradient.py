"""Paddle's cast, squeeze and where crash if they are in a backward pass but get no gradient.

That happens to a result that a PyLayer, such as `recompute`, takes and does not differentiate.
Paddle's subtract and expand count a missing gradient as zeros.
"""

import paddle
from paddle import Tensor

_MOST_AXES_TO_EXPAND = 8


def with_zeros_if_none_arrives(result: Tensor) -> Tensor:
    if not paddle.in_dynamic_mode() or result.is_leaf or result.is_dist():
        return result
    if result.grad_fn.name().startswith("Subtract") or result.ndim > _MOST_AXES_TO_EXPAND:
        return result
    return result.expand(result.shape)
