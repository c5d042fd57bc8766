"""Keeps automatic mixed precision away from our steps, each of which has its dtype for a reason."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle

from . import private


def without_autocast() -> AbstractContextManager[Any]:
    if not paddle.amp.is_autocast_enabled():
        return nullcontext()
    # Paddle never restores the dtype that a block sets, and GradScaler reads it.
    block: AbstractContextManager[Any] = paddle.amp.auto_cast(
        False, dtype=paddle.amp.get_autocast_dtype()
    )
    return block


def dtype_of_matmul(dtype: str) -> str:
    """That of a product which would have `dtype` without automatic mixed precision."""
    if dtype == "float64" or not paddle.amp.is_autocast_enabled():
        return dtype
    lowered, raised = private.autocast_lists()
    if "matmul_v2" in raised:
        return "float32"
    return str(paddle.amp.get_autocast_dtype()) if "matmul_v2" in lowered else dtype
