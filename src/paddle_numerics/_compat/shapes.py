"""Views, slices and new axes at any rank. Paddle slices up to rank 6, and unsqueezes up to 8."""

import math

import paddle
from paddle import Tensor

MOST_AXES_TO_SLICE = 6


def view_of(x: Tensor) -> Tensor:
    """The same memory, behind a node of its own."""
    return x.transpose(list(range(x.ndim)))


def with_axis(x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis) if x.ndim < 8 else paddle.stack([x], axis)


def first_along(x: Tensor, axis: int, count: int) -> Tensor:
    axis %= x.ndim
    if x.ndim <= MOST_AXES_TO_SLICE:
        return x[(*[slice(None)] * axis, slice(count))]
    if not paddle.in_dynamic_mode():  # where extents may be unknown
        return paddle.index_select(x, paddle.arange(count), axis)
    before, (length, *after) = x.shape[:axis], list(x.shape)[axis:]
    folded = x.reshape([math.prod(before), length, math.prod(after)])
    return folded[:, :count].reshape([*before, count, *after])
