"""Paddle's cast, squeeze and where crash if they are in a backward pass but get no gradient.

That happens to a result that a PyLayer, such as `recompute`, takes and does not differentiate.
"""

import paddle
from paddle import Tensor

from . import private


def with_zeros_if_none_arrives(result: Tensor) -> Tensor:
    if not paddle.in_dynamic_mode() or result.stop_gradient or result.is_dist():
        return result
    shape, dtype, place = result.shape, result.dtype, result.place

    def hook(gradient: Tensor | None) -> Tensor | None:
        return paddle.zeros(shape, dtype, device=place) if gradient is None else None

    if private.add_hook:
        private.add_hook(result, hook)
    return result
