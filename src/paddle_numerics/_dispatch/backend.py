"""Chooses between the native and the portable path."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import paddle

from .._compat.mode import DYNAMIC, Mode, current_mode
from .._compat.private import IS_CPU_BUILD
from .._compat.stack import as_first_computed
from .._native import cuda, cuda_library, libraries

_NAMES = ("auto", "native", "portable")

choice = ContextVar("backend", default=os.environ.get("PADDLE_NUMERICS_BACKEND") or "auto")

_any_block_entered = False

# Taken by the one thread that warns, and never released.
_warning_ticket = threading.Lock()


@contextmanager
def backend(name: Literal["auto", "native", "portable"]) -> Iterator[None]:
    """Choose the path of the calls made in this block, on this thread.

    "native" is our registered operators, and "portable" a composition of Paddle's own. "auto" is
    native in dynamic mode and under `to_static`, on the CPU and on a GPU where our kernels have
    passed their check, and portable elsewhere. A graph keeps the path that it was traced with.
    The default is `PADDLE_NUMERICS_BACKEND`, else "auto".

    Raises:
        RuntimeError: For "native", where it is not available.

    >>> with pn.backend("portable"):
    ...     pn.xlogy(paddle.zeros([2]), 0.0).tolist()
    [0.0, 0.0]
    """
    global _any_block_entered
    if name not in _NAMES:
        raise ValueError(f"backend(): {name!r} is not one of {', '.join(_NAMES)}")
    if name == "native":
        # Now, so that a saved native model can be loaded in the block.
        _require_native(current_mode(), "cpu")
        if not IS_CPU_BUILD:
            cuda_library.load_if_at_hand()
    _any_block_entered = True
    token = choice.set(name)
    try:
        yield
    finally:
        choice.reset(token)


def device_of(mode: Mode, tensor: paddle.Tensor) -> str:
    """As `paddle.get_device` names it: "cpu", "gpu:0"."""
    if mode is not DYNAMIC:
        return str(paddle.get_device())
    place = tensor.place
    if place.is_gpu_place():
        return f"gpu:{place.gpu_device_id()}"
    return "cpu" if place.is_cpu_place() else str(place)


def _require_native(mode: Mode, device: str) -> None:
    if mode is Mode.ONNX:
        obstacle: str | None = "its operators cannot be exported to ONNX"
    elif device == "cpu":
        obstacle = libraries.adapter.obstacle()
    elif device.startswith("gpu"):
        obstacle = cuda_library.library.obstacle()
    else:
        obstacle = f"it has no kernels for {device}"
    if obstacle:
        raise RuntimeError(f"paddle-numerics cannot use its native path: {obstacle}.")


def is_native(mode: Mode, device: str, operands: Sequence[paddle.Tensor] = ()) -> bool:
    name = choice.get()
    if _any_block_entered and operands:
        constant = operands[0].stop_gradient and operands[-1].stop_gradient
        name = name if constant or not paddle.is_grad_enabled() else as_first_computed(name)
    if (
        mode is DYNAMIC
        and device == "cpu"
        and name in ("auto", "native")
        and libraries.adapter.loaded
    ):
        return True
    if name == "native":
        _require_native(mode, device)
        return True
    if name not in _NAMES:
        raise ValueError(f"PADDLE_NUMERICS_BACKEND is {name!r}, not one of {', '.join(_NAMES)}")
    if name == "portable" or (mode is not DYNAMIC and mode.may_run_elsewhere):
        return False
    if device != "cpu":
        return device.startswith("gpu") and cuda.is_native(device)
    obstacle = libraries.adapter.obstacle()
    if obstacle and libraries.PLATFORM_HAS_KERNELS and _warning_ticket.acquire(blocking=False):
        libraries.warn_of_portable_path(obstacle)
    return not obstacle
