"""Calls a CPU kernel that records no gradient. csrc/paddle/direct.h says why."""

import ctypes
import functools
import json
from collections.abc import Callable
from pathlib import Path

import paddle
from paddle import Tensor

from .._runtime import libraries

# A Tensor object is Python's header, the C++ tensor, and two pointers.
_HEADER = object.__basicsize__
_TRAILER = 2 * ctypes.sizeof(ctypes.c_void_p)


def _is_tested_release() -> bool:
    """Only there is it known that a Tensor object is laid out so."""
    lines = json.loads(Path(libraries.__file__).with_name("paddle_releases.json").read_text())
    return any(paddle.version.commit in commits.values() for commits in lines.values())


@functools.cache
def _kernel(name: str) -> Callable[[int, int, int], bool] | None:
    library = libraries.adapter.loaded.handle  # type: ignore[union-attr]
    size = _HEADER + library.pn_size_of_tensor() + _TRAILER
    if not _is_tested_release() or Tensor.__basicsize__ != size:
        return None
    signature = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_void_p] * 3)
    return signature((f"pn_direct_{name}", library))


def value(name: str, x: Tensor, y: Tensor) -> Tensor | None:
    """Returns the result, or None if the call must take Paddle's route after all."""
    kernel, result = _kernel(name), Tensor.__new__(Tensor)
    done = kernel and kernel(id(x) + _HEADER, id(y) + _HEADER, id(result) + _HEADER)
    return result if done else None
