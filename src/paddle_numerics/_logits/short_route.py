"""The commonest call: one label for each row, with nothing to convert, split or mask.

For a classifier's small batch, the general route costs several times as much as the kernel. This
one takes only what it can see to be right, and leaves every error to the other.
"""

import functools
from typing import Any

import paddle
from paddle import Tensor

from .._compat.devices import device_of
from .._compat.dtypes import HALVES, dtype_of
from .._compat.mode import DYNAMIC
from .._core import backend
from .._core.operands import plain_device
from . import arguments, native
from .call import RowCall
from .options import checked_options

_PLAIN_TYPES = frozenset({int, float, bool})


@functools.lru_cache(maxsize=64, typed=True)
def _call_without_tensors(function: str, dtype: str, **options: Any) -> RowCall:
    of_result = "float32" if dtype in HALVES else dtype
    return RowCall(function, [], dtype, -1, of_result, checked_options(function, options))


def at_label(
    function: str, x: Any, label: Any, axis: Any, *, dtype: Any, row_mask: Any, **options: Any
) -> Tensor | None:
    """None if the call needs the general route."""
    device = paddle.in_dynamic_mode() and plain_device(x, x)
    if not (
        device
        and dtype is None
        and row_mask is None
        and type(axis) is int
        and isinstance(label, Tensor)
        and label.is_dense()
        and label.dtype == paddle.int64
        and device_of(label) == device
        and _PLAIN_TYPES.issuperset(map(type, options.values()))
        and not options.get("return_entropy")
    ):
        return None
    *rows, classes = x.shape or [0]
    if not (rows and classes and axis in (-1, len(rows)) and list(label.shape) == rows):
        return None
    call = _call_without_tensors(function, dtype_of(x), **options)
    if not backend.is_native(DYNAMIC, device, [x]):
        return None
    if device == "cpu":
        arguments.check_classes(call, classes, label.numpy())
    return native.in_dynamic_mode(RowCall(function, [x], *call[2:7], label))
