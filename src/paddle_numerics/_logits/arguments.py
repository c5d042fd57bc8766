"""Checks the arguments of a function of logits, and makes a RowCall of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle import Tensor

from .._compat.convert import cast
from .._compat.dtypes import FLOATS, HALVES, INTEGERS, dtype_of, name_of, promote
from .._compat.mode import Mode
from .._compat.shapes import with_axis
from .._core import shards
from .._core.operands import checked, checked_beside, common_dtype, describe_type, is_tensor
from .._declarations import OF_LOGITS
from .call import RowCall
from .options import checked_options, flag, integer


def call_of(
    mode: Mode,
    function: str,
    given: tuple[Any, ...],
    *,
    axis: Any,
    dtype: Any,
    keepdim: Any = True,
    **options: Any,
) -> RowCall:
    """`given` has the logits, and then any labels."""
    declared = OF_LOGITS[function]
    logits = dict(zip(declared.parameters, given, strict=False))
    for name, value in logits.items():
        _require_tensor(function, name, value)
    axis = _class_axis(function, logits, axis)
    operands = list(checked(mode, function, logits, FLOATS + INTEGERS).values())
    # Integers that are to give float64 must not pass through float32.
    are_integers = dtype is not None and all(dtype_of(x) in INTEGERS for x in operands)
    own = "float64" if are_integers and name_of(dtype) == "float64" else common_dtype(operands)
    if dtype is None:
        dtype = "float32" if declared.labels and own in HALVES else own
    else:
        dtype = _result_dtype(function, dtype, own)
    keepdim, checked_ones = flag(function, "keepdim", keepdim), checked_options(function, options)
    call = RowCall(function, operands, own, axis, dtype, checked_ones, keepdim)
    return _with_label(mode, call, declared.labels, given[-1]) if declared.labels else call


def _require_tensor(function: str, name: str, value: Any) -> None:
    if not is_tensor(value):
        raise TypeError(f"{function}(): '{name}' must be a Tensor, not {describe_type(value)}")


def _class_axis(function: str, operands: dict[str, Tensor], axis: Any) -> int:
    """Counted from the end."""
    axis = integer(function, "axis", axis)
    index: int = axis - max(x.ndim for x in operands.values()) * (axis >= 0)
    for name, x in operands.items():
        if not -x.ndim <= index < 0:
            raise ValueError(f"{function}(): '{name}' of shape {list(x.shape)} has no axis {axis}")
    counts = [x.shape[index] for x in operands.values()]
    if counts[0] != counts[-1] and -1 not in counts:
        raise ValueError(f"{function}(): 'p' has {counts[0]} classes, but 'q' has {counts[-1]}")
    return index


def _result_dtype(function: str, asked: Any, of_operands: str) -> str:
    wide_enough = [each for each in FLOATS if promote(of_operands, each) == each]
    if (name := name_of(asked)) not in wide_enough:
        raise TypeError(
            f"{function}(): 'dtype' is {name}; for {of_operands} logits, accepted are "
            f"{', '.join(wide_enough)}"
        )
    return name


def _are_equal(a: list[int], b: list[int]) -> bool:
    """-1 is an extent that a graph learns only as it runs."""
    return len(a) == len(b) and all(x == y or -1 in (x, y) for x, y in zip(a, b, strict=True))


def _with_label(mode: Mode, call: RowCall, name: str, value: Any) -> RowCall:
    function, x, axis = call.function, call.operands[0], call.axis
    _require_tensor(function, name, value)
    value = shards.with_memory(checked_beside(mode, function, name, value, x))
    if dtype_of(value) not in ("int32", "int64"):
        raise TypeError(
            f"{function}(): '{name}' has dtype {dtype_of(value)}; accepted are int32, int64"
        )
    rows, given, has_axis = list(x.shape), list(value.shape), value.ndim == x.ndim
    del rows[axis]
    if has_axis:
        del given[axis]
    if not _are_equal(given, rows):
        raise ValueError(
            f"{function}(): '{name}' has shape {list(value.shape)}. For 'x' of shape "
            f"{list(x.shape)} it must be {rows}, or have one more axis in the place of the classes"
        )
    return call._replace(label=value if has_axis else with_axis(value, axis), keepdim=has_axis)


def promoted(mode: Mode, call: RowCall) -> RowCall:
    """This comes last, as Paddle cannot cast a distributed tensor whose shards are uneven."""
    return call._replace(operands=[cast(mode, x, call.operand_dtype) for x in call.operands])


def check_classes(call: RowCall, classes: int, labels: NDArray[Any] | None) -> None:
    """`classes` are those of all ranks."""
    if classes == 0 and call.reduces:
        raise ValueError(f"{call.function}(): the class axis is empty")
    if labels is None:
        return
    ignore_index = call.options.ignore_index
    bad = labels[((labels < 0) | (labels >= classes)) & (labels != np.int64(ignore_index))]
    if bad.size:
        raise ValueError(
            f"{call.function}(): the label {bad[0]} is neither one of the {classes} classes nor "
            f"'ignore_index', which is {ignore_index}"
        )
