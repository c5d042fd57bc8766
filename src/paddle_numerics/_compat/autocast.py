"""Keeps automatic mixed precision away from our steps, each of which has its dtype for a reason."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle


def without_autocast() -> AbstractContextManager[Any]:
    if not paddle.amp.is_autocast_enabled():
        return nullcontext()
    # Paddle never restores the dtype that a block sets, and GradScaler reads it.
    block: AbstractContextManager[Any] = paddle.amp.auto_cast(
        False, dtype=paddle.amp.get_autocast_dtype()
    )
    return block
