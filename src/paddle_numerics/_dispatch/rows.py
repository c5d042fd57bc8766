"""An operator on rows of logits, and the route that a call of it takes."""

from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor

from .._compat.autocast import without_autocast
from .._compat.convert import cast, narrow
from .._compat.dtypes import FLOATS, HALVES, INTEGERS, dtype_of, name_of
from .._compat.mode import DYNAMIC, Mode, current_mode
from .._compat.saving import watch_saves
from .._native import logits
from .._row_options import RowOptions
from . import backend, row_arguments
from .operands import checked, checked_beside, describe_type, is_tensor, promoted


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


def _rearranged(mode: Mode, x: Tensor, rearrange: Callable[[Tensor], Tensor]) -> Tensor:
    if mode is not DYNAMIC and x.dtype == paddle.float16:  # which a CPU graph cannot move about
        return narrow(rearrange(x.astype("float32")), "float16")
    return rearrange(x)


def _without_axis(mode: Mode, x: Tensor, axis: int) -> Tensor:
    return _rearranged(mode, x, lambda x: x.squeeze(axis))


class RowOperator:
    """`portable` takes the mode, the operands, the options and any labels.

    On either path the result keeps the class axis, as a graph fails on a 0-D gradient, and the
    rules for sharding need it.
    """

    def __init__(
        self, name: str, parameters: tuple[str, ...], portable: Callable[..., list[Tensor]]
    ) -> None:
        self._name = name
        self._parameters = parameters
        self._portable = portable

    def reduce(
        self,
        operands: tuple[Any, ...],
        axis: Any,
        keepdim: Any,
        temperature: Any,
        dtype: Any,
        weight: float = 0.5,
    ) -> Tensor:
        keepdim = row_arguments.flag(self._name, "keepdim", keepdim)
        mode = current_mode()
        with without_autocast():
            tensors, options = self._prepare(mode, operands, axis, temperature, dtype)
            (result,) = self._compute(mode, tensors, options._replace(weight=weight))
            return result if keepdim else _without_axis(mode, result, options.axis)

    def map(self, x: Any, axis: Any, temperature: Any, dtype: Any) -> Tensor:
        mode = current_mode()
        with without_autocast():
            if (
                is_tensor(x)
                and x.ndim == 0
                and row_arguments.integer(self._name, "axis", axis) in (0, -1)
            ):
                (x,) = checked(mode, self._name, {"x": x}, FLOATS + INTEGERS).values()
                row = _rearranged(mode, x, lambda x: x.unsqueeze(0))
                return _without_axis(mode, self.map(row, 0, temperature, dtype), 0)
            tensors, options = self._prepare(mode, (x,), axis, temperature, dtype)
            if tensors[0].shape[options.axis] == 0:
                return cast(mode, tensors[0], options.dtype).clone()
            return self._compute(mode, tensors, options)[0]

    def pick(
        self,
        x: Any,
        label: Any,
        axis: Any,
        ignore_index: Any,
        return_entropy: Any,
        temperature: Any,
        dtype: Any,
    ) -> list[Tensor]:
        ignore_index = row_arguments.integer(self._name, "ignore_index", ignore_index)
        with_entropy = row_arguments.flag(self._name, "return_entropy", return_entropy)
        self._require_tensor("label", label)
        mode = current_mode()
        with without_autocast():
            (x,), options = self._prepare(mode, (x,), axis, temperature, dtype)
            options = options._replace(ignore_index=ignore_index, with_entropy=with_entropy)
            if dtype is None and options.dtype in HALVES:
                options = options._replace(dtype="float32")
            axis, label = options.axis, checked_beside(mode, self._name, "label", label, x)
            row_arguments.check_labels(mode, x, label, axis, ignore_index)

            has_axis = label.ndim == x.ndim
            picked, *entropy = self._compute(
                mode, [x], options, label if has_axis else label.unsqueeze(axis)
            )
            picked = picked if has_axis else _without_axis(mode, picked, axis)
            return [picked, *(_without_axis(mode, each, axis) for each in entropy)]

    def _require_tensor(self, name: str, value: Any) -> None:
        if not is_tensor(value):
            raise TypeError(
                f"{self._name}(): '{name}' must be a Tensor, not {describe_type(value)}"
            )

    def _prepare(
        self, mode: Mode, operands: tuple[Any, ...], axis: Any, temperature: Any, dtype: Any
    ) -> tuple[list[Tensor], RowOptions]:
        named = dict(zip(self._parameters, operands, strict=True))
        for name, value in named.items():
            self._require_tensor(name, value)
        axis = row_arguments.class_axis(self._name, named, axis)
        temperature = row_arguments.temperature(self._name, temperature)
        named = checked(mode, self._name, named, FLOATS + INTEGERS)
        # Integers that are to give float64 must not pass through float32.
        are_integers = dtype is not None and all(dtype_of(x) in INTEGERS for x in named.values())
        tensors = promoted(
            mode,
            self._name,
            named,
            "float64" if are_integers and name_of(dtype) == "float64" else None,
        )
        own = dtype_of(tensors[0])
        dtype = own if dtype is None else row_arguments.result_dtype(self._name, dtype, own)
        return tensors, RowOptions(axis, dtype, temperature)

    def _compute(
        self, mode: Mode, tensors: list[Tensor], options: RowOptions, *label: Tensor
    ) -> list[Tensor]:
        if mode is DYNAMIC:
            tensors = [_with_whole_rows(x, options.axis) for x in tensors]
            label = tuple(_with_whole_rows(x, options.axis) for x in label)
        else:
            watch_saves()
        if not backend.is_native(mode, backend.device_of(mode, tensors[0]), tensors):
            return self._portable(mode, tensors, options, *label)
        result = logits.run(mode, self._name, tensors, options, *label)
        if not options.with_entropy:
            return [result]
        # The entropy follows the labels' log-probabilities.
        if label[0].shape[options.axis] == 0:
            return [paddle.zeros_like(label[0], options.dtype), result]
        if mode is DYNAMIC:
            return list(result.split([-1, 1], options.axis))
        # The predictor's oneDNN cannot split at an extent that it does not know.
        wide = result.astype("float32") if options.dtype == "float16" else result
        axes = [options.axis % result.ndim]
        parts = [
            paddle.slice(wide, axes, [start], [end]) for start, end in [(0, -1), (-1, 2**31 - 1)]
        ]
        return parts if wide is result else [narrow(each, "float16") for each in parts]
