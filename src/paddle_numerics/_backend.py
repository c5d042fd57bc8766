"""Chooses between the native and the portable path."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import paddle

from . import _libraries, _paddle

_NAMES = ("auto", "native", "portable")

choice = ContextVar("backend", default=os.environ.get("PADDLE_NUMERICS_BACKEND") or "auto")

# Taken by the one thread that warns, and never released.
_warning_ticket = threading.Lock()


@contextmanager
def backend(name: Literal["auto", "native", "portable"]) -> Iterator[None]:
    """Choose the path of the calls made in this block, on this thread.

    "native" is our registered operators, and "portable" a composition of Paddle's own. "auto" is
    native for CPU tensors in dynamic mode and under `to_static`, and portable elsewhere. A graph
    keeps the path that it was traced with. The default is `PADDLE_NUMERICS_BACKEND`, else "auto".

    Raises:
        RuntimeError: For "native", where it cannot be had.

    >>> with pn.backend("portable"):
    ...     pn.xlogy(paddle.zeros([2]), 0.0).tolist()
    [0.0, 0.0]
    """
    if name not in _NAMES:
        raise ValueError(f"backend(): {name!r} is not one of {', '.join(_NAMES)}")
    if name == "native":
        # Now, so that a saved native model can be loaded in the block.
        _require_native("gpu" if current_device() == "gpu" else "cpu")
    token = choice.set(name)
    try:
        yield
    finally:
        choice.reset(token)


def current_device() -> str:
    return str(paddle.get_device()).partition(":")[0]


def device_of(tensor: paddle.Tensor) -> str:
    if not paddle.in_dynamic_mode():
        return current_device()
    place = tensor.place
    return "cpu" if place.is_cpu_place() else "gpu" if place.is_gpu_place() else str(place)


def _require_native(device: str) -> None:
    if device not in ("cpu", "gpu"):
        obstacle: str | None = f"it has no kernels for {device}"
    elif _paddle.tracing_for_onnx():
        obstacle = "its operators cannot be exported to ONNX"
    else:
        obstacle = _libraries.adapter.obstacle()
        if not obstacle and device == "gpu":
            obstacle = _libraries.cuda.obstacle()
    if obstacle:
        raise RuntimeError(f"paddle-numerics cannot use its native path: {obstacle}.")


def is_native(device: str) -> bool:
    name = choice.get()
    if name == "native":
        _require_native(device)
        return True
    if name not in _NAMES:
        raise ValueError(f"PADDLE_NUMERICS_BACKEND is {name!r}, not one of {', '.join(_NAMES)}")
    if name == "portable" or device != "cpu" or _paddle.tracing_for_elsewhere():
        return False
    obstacle = _libraries.adapter.obstacle()
    if obstacle and _warning_ticket.acquire(blocking=False):
        message = f"paddle-numerics is using its slower portable path: {obstacle}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not obstacle
