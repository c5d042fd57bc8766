"""An operator on rows of logits, and the route that a call of it takes."""

import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from .._compat.autocast import without_autocast
from .._compat.dtypes import FLOATS, INTEGERS
from .._compat.mode import DYNAMIC, Mode, current_mode
from .._compat.saving import watch_saves
from .._native.call import Registered
from . import backend
from .operands import checked, describe_type, is_tensor, promoted


def _with_whole_rows(x: Tensor, axis: int) -> Tensor:
    """A distributed tensor stays sharded on every axis but that of the classes."""
    if not x.is_dist():
        return x
    placements = [
        paddle.distributed.Replicate() if each.is_shard(x.ndim + axis) else each
        for each in x.placements
    ]
    return (
        x
        if placements == x.placements
        else paddle.distributed.reshard(x, x.process_mesh, placements)
    )


class RowOperator:
    """`portable` takes the mode, the operands, the axis, `keepdim`, and any weight."""

    def __init__(
        self, name: str, parameters: tuple[str, ...], portable: Callable[..., Tensor]
    ) -> None:
        self._name = name
        self._parameters = parameters
        self._portable = portable
        self._native = Registered(name, len(parameters), differentiable=True)

    def __call__(
        self, operands: tuple[Any, ...], axis: Any, *weight: float, keepdim: Any
    ) -> Tensor:
        mode, named = current_mode(), dict(zip(self._parameters, operands, strict=True))
        for name, value in named.items():
            if not is_tensor(value):
                raise TypeError(
                    f"{self._name}(): '{name}' must be a Tensor, not {describe_type(value)}"
                )
        if not isinstance(keepdim, (int, np.bool_)):
            raise TypeError(
                f"{self._name}(): 'keepdim' must be a bool, not {describe_type(keepdim)}"
            )
        axis = self._class_axis(named, axis)
        with without_autocast():
            named = checked(mode, self._name, named, FLOATS + INTEGERS)
            return self._compute(
                mode, promoted(mode, self._name, named), axis, bool(keepdim), weight
            )

    def _class_axis(self, operands: dict[str, Tensor], axis: Any) -> int:
        """Counted from the end, as broadcasting does."""
        if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)):
            raise TypeError(f"{self._name}(): 'axis' must be an integer, not {describe_type(axis)}")
        rank = max(x.ndim for x in operands.values())
        index: int = operator.index(axis) - rank * int(axis >= 0)
        for name, x in operands.items():
            if not -x.ndim <= index < 0:
                raise ValueError(
                    f"{self._name}(): '{name}' of shape {list(x.shape)} has no axis {axis}"
                )
        counts = [x.shape[index] for x in operands.values()]
        if 0 in counts:
            raise ValueError(f"{self._name}(): the class axis is empty")
        if counts[0] != counts[-1] and -1 not in counts:
            raise ValueError(
                f"{self._name}(): 'p' has {counts[0]} classes, but 'q' has {counts[-1]}"
            )
        return index

    def _compute(
        self, mode: Mode, tensors: list[Tensor], axis: int, keepdim: bool, weight: tuple[float, ...]
    ) -> Tensor:
        if mode is DYNAMIC:
            tensors = [_with_whole_rows(x, axis) for x in tensors]
        else:
            watch_saves()
        # There are no CUDA kernels, so a GPU takes the portable path under every backend.
        device = backend.device_of(mode, tensors[0])
        if device.startswith("gpu") or not backend.is_native(mode, device, tensors):
            return self._portable(mode, tensors, axis, keepdim, *weight)
        # A graph fails on a 0-D gradient, and the sharding rules need the axis.
        keeps = keepdim or mode is not DYNAMIC or any(x.is_dist() for x in tensors)
        bits = struct.unpack(f"{len(weight)}q", struct.pack(f"{len(weight)}d", *weight))
        result = self._native(mode, tensors, (axis, keeps, *bits))
        if keeps == keepdim:
            return result
        if (
            mode is not DYNAMIC and result.dtype == paddle.float16
        ):  # which a CPU graph cannot squeeze
            return result.astype("float32").squeeze(axis).astype("float16")
        return result.squeeze(axis)
