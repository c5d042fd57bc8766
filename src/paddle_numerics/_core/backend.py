"""The one place that chooses between the native and the portable path."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Literal, NamedTuple

import paddle

from .._compat.devices import IS_CPU_BUILD, device_of, is_gpu
from .._compat.dtypes import COMPLEXES, dtype_of
from .._compat.mode import DYNAMIC, Mode, current_mode
from .._compat.stack import as_first_computed, recompute_runs
from .._runtime import cuda, cuda_library, libraries
from .._runtime.cuda import Decision

_NAMES = ("auto", "native", "portable")
_DEFAULT = os.environ.get("PADDLE_NUMERICS_BACKEND") or "auto"


class _Choice(NamedTuple):
    name: str
    opened_in: FrameType | None  # the run of `recompute` that the block is inside


_OUTSIDE_ANY_BLOCK = _Choice(_DEFAULT, None)
_choice = ContextVar("backend", default=_OUTSIDE_ANY_BLOCK)
_any_block_entered = False
_warnings: dict[str, object] = {}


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
    token = _choice.set(_Choice(name, next(recompute_runs(), None)))
    try:
        yield
    finally:
        _choice.reset(token)


def _require_native(mode: Mode, device: str) -> None:
    if mode is Mode.ONNX:
        obstacle: str | None = "its operators cannot be exported to ONNX"
    elif device == "cpu":
        obstacle = libraries.adapter.obstacle()
    elif is_gpu(device):
        obstacle = cuda_library.library.obstacle()
    else:
        obstacle = f"it has no kernels for {device}"
    if obstacle:
        raise RuntimeError(f"paddle-numerics cannot use its native path: {obstacle}.")


def _decide(name: str, mode: Mode, device: str) -> Decision:
    if name not in _NAMES:
        raise ValueError(f"PADDLE_NUMERICS_BACKEND is {name!r}, not one of {', '.join(_NAMES)}")
    if name == "portable":
        return Decision(False, "PADDLE_NUMERICS_BACKEND is portable")
    if name == "native":
        _require_native(mode, device)
        kernels = device != "cpu" and cuda_library.library.loaded
        what = f"{kernels.file or 'the kernels'} has" if kernels else "the operators have"
        return Decision(True, f"the backend is native, and {what} loaded")
    if mode.may_run_elsewhere:
        return Decision(False, "the graph may be loaded where this package is absent")
    if is_gpu(device):
        return cuda.decide(device)
    if device != "cpu":
        return Decision(False, f"there are no kernels for {device}")
    if obstacle := libraries.adapter.obstacle():
        return Decision(False, obstacle, deserves_warning=libraries.PLATFORM_HAS_KERNELS)
    return Decision(True, "the backend is auto, and the operators have loaded")


def describe(device: str) -> str:
    """The path of a dynamic call, and why."""
    try:
        decision = _decide(_choice.get().name, DYNAMIC, device)
    except (RuntimeError, ValueError) as error:
        return f"none ({error})"
    return f"{'native' if decision.is_native else 'portable'} ({decision.reason})"


def _warn_once(reason: str, device: str) -> None:
    where = "" if device == "cpu" else " on the GPU"
    message = f"paddle-numerics is using its slower portable path{where}: {reason}."
    # setdefault is atomic, so only one thread finds its own mark there.
    if _warnings.setdefault(message, mark := object()) is mark:
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def is_native(mode: Mode, device: str, operands: Sequence[paddle.Tensor] = ()) -> bool:
    """Chooses the path for real operands. `device` is named as by `paddle.get_device`."""
    name, opened_in = _choice.get()
    if _any_block_entered and operands:
        constant = operands[0].stop_gradient and operands[-1].stop_gradient
        if not constant and paddle.is_grad_enabled():
            name = as_first_computed(name, opened_in, _DEFAULT)
    if (
        mode is DYNAMIC
        and device == "cpu"
        and name in ("auto", "native")
        and libraries.adapter.loaded
    ):
        return True
    decision = _decide(name, mode, device)
    if decision.deserves_warning:
        _warn_once(decision.reason, device)
    return decision.is_native


def is_native_for(mode: Mode, operands: Sequence[paddle.Tensor]) -> bool:
    """Chooses the path for operands of one dtype and device."""
    x = operands[0]
    return dtype_of(x) not in COMPLEXES and is_native(mode, device_of(x), operands)


def is_native_together(choices: Sequence[int]) -> bool:
    """Joins the choices of ranks that share rows, since their exchanges must match."""
    return all(choices)
