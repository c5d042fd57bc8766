"""Checks the arguments of a function of logits, and makes a RowCall of them."""

import math
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from .._compat.convert import cast, constant, narrow, widen
from .._compat.devices import is_on_cpu
from .._compat.dtypes import FLOATS, HALVES, INTEGERS, dtype_of, name_of, promote
from .._compat.mode import DYNAMIC, Mode
from .._compat.shapes import with_axis
from .._core import shards
from .._core.operands import (
    check_same_device,
    check_shapes,
    checked,
    checked_beside,
    require_tensor,
)
from .._declarations import ALL_OF_LOGITS
from .call import RowCall
from .linear_logits import LinearLogits
from .options import checked_options, flag, integer, one_axis

_LABEL_DTYPES = tuple(each for each in INTEGERS if each != "bool")


def call_of(
    mode: Mode,
    function: str,
    given: tuple[Any, ...],
    *,
    axis: Any,
    dtype: Any,
    keepdim: Any = True,
    row_mask: Any = None,
    exclude: Any = None,
    **options: Any,
) -> RowCall:
    """`given` has the logits, and then any labels."""
    declared = ALL_OF_LOGITS[function]
    logits = dict(zip(declared.parameters, given, strict=False))
    for name, value in logits.items():
        if not isinstance(value, LinearLogits):
            require_tensor(function, name, value)
    axis = _class_axis(function, logits, axis)
    operands = _checked_logits(mode, function, logits)
    labels = None
    if declared.labels:
        labels = _beside(mode, function, declared.labels, given[-1], operands[0])
    are_soft = declared.takes_soft_labels and dtype_of(labels) in FLOATS
    # Integers that are to give float64 must not pass through float32.
    are_integers = dtype is not None and all(dtype_of(x) in INTEGERS for x in operands)
    needs_float64 = (are_integers and name_of(dtype) == "float64") or (
        are_soft and dtype_of(labels) == "float64"
    )
    own = "float64" if needs_float64 else _common_dtype(operands)
    if dtype is None:
        dtype = "float32" if declared.half_gives_float32 and own in HALVES else own
    else:
        dtype = _result_dtype(function, dtype, own)
    k = _checked_k(function, options.pop("k")) if "k" in options else 0
    is_linear = any(isinstance(x, LinearLogits) for x in operands)
    checked_ones = checked_options(function, options, of_linear_logits=is_linear)
    keepdim = flag(function, "keepdim", keepdim)
    call = RowCall(function, operands, own, axis, dtype, checked_ones, keepdim, k=k)
    if exclude is not None:
        call = _with_excluded(call, _beside(mode, function, "exclude", exclude, operands[0]))
    if labels is not None:
        call = _with_soft_labels(call, labels) if are_soft else _with_labels(call, labels)
    return (
        call
        if row_mask is None
        else _with_row_mask(call, _beside(mode, function, "row_mask", row_mask, operands[0]))
    )


def check_linear_logits(function: str, given: tuple[Any, ...], axis: Any) -> None:
    """Checks a call that has a LinearLogits."""
    declared = ALL_OF_LOGITS[function]
    if not declared.reduces:
        raise TypeError(
            f"{function}(): its result is as large as the logits, so it takes no LinearLogits. "
            "Pass its .dense(), or use log_prob_from_logits for the labels' classes alone"
        )
    if declared.labels:
        require_tensor(function, declared.labels, given[-1])
    last = max(getattr(x, "ndim", 0) for x in given[: len(declared.parameters)]) - 1
    if one_axis(function, axis) not in (-1, last):
        raise ValueError(
            f"{function}(): a LinearLogits has its classes last, but 'axis' is {axis}. Pass its "
            ".dense()"
        )


def _checked_logits(mode: Mode, function: str, logits: dict[str, Any]) -> list[Any]:
    tensors = {name: x for name, x in logits.items() if not isinstance(x, LinearLogits)}
    if len(tensors) == len(logits):
        return list(checked(mode, function, logits, FLOATS + INTEGERS).values())
    logits = logits | (checked(mode, function, tensors, FLOATS + INTEGERS) if tensors else {})
    if mode is DYNAMIC:
        check_same_device(function, logits)
    operands = list(logits.values())
    check_shapes(function, operands[0], operands[-1])
    return operands


def _common_dtype(operands: list[Any]) -> str:
    floats = [each for each in map(dtype_of, operands) if each in FLOATS]
    return promote(floats[0], floats[-1]) if floats else str(paddle.get_default_dtype())


def _class_axis(function: str, operands: dict[str, Tensor], axis: Any) -> int:
    """Counted from the end."""
    axis = one_axis(function, axis)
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


def _beside(mode: Mode, function: str, name: str, value: Any, x: Tensor) -> Tensor:
    require_tensor(function, name, value)
    return checked_beside(mode, function, name, value, x)


def _checked_k(function: str, k: Any) -> int:
    if (count := integer(function, "k", k)) < 1:
        raise ValueError(f"{function}(): 'k' must be from 1 to the number of classes, not {k}")
    return count


def _with_labels(call: RowCall, labels: Tensor) -> RowCall:
    assert call.declared.labels
    has_axis = labels.ndim == call.operands[0].ndim
    return call._replace(label=_as_labels(call, call.declared.labels, labels), keepdim=has_axis)


def _with_excluded(call: RowCall, excluded: Tensor) -> RowCall:
    return call._replace(excluded=_as_labels(call, "exclude", excluded))


def _as_labels(call: RowCall, name: str, labels: Tensor) -> Tensor:
    """Checks them, and gives them an axis in the place of the classes."""
    function, x, axis = call.function, call.operands[0], call.axis
    takes_many = not call.declared.takes_soft_labels
    if dtype_of(labels) not in _LABEL_DTYPES:
        accepted = ", ".join(_LABEL_DTYPES + FLOATS * (not takes_many))
        raise TypeError(
            f"{function}(): '{name}' has dtype {dtype_of(labels)}; accepted are {accepted}"
        )
    rows, given, has_axis = list(x.shape), list(labels.shape), labels.ndim == x.ndim
    del rows[axis]
    count = given.pop(axis) if has_axis else 1
    if not _are_equal(given, rows) or not (takes_many or count in (1, -1)):
        raise ValueError(
            f"{function}(): '{name}' has shape {list(labels.shape)}. For 'x' of shape "
            f"{list(x.shape)} it must be {rows}, or have one more axis in the place of the classes"
            + ("" if takes_many else ", of extent 1. Soft labels must have a float dtype")
        )
    labels = shards.with_memory(labels)
    return labels if has_axis else with_axis(labels, axis)


def _with_soft_labels(call: RowCall, labels: Tensor) -> RowCall:
    (x,) = call.operands
    if not _are_equal(list(labels.shape), list(x.shape)):
        raise ValueError(
            f"{call.function}(): a float 'target' has soft labels, and must have the shape of 'x', "
            f"{list(x.shape)}, not {list(labels.shape)}. Classes must have an integer dtype"
        )
    options = call.options._replace(has_soft_labels=True)
    return call._replace(operands=[x, labels], options=options, keepdim=False)


def _with_row_mask(call: RowCall, mask: Tensor) -> RowCall:
    if dtype_of(mask) not in INTEGERS:
        raise TypeError(
            f"{call.function}(): 'row_mask' has dtype {dtype_of(mask)}, and must be of bools or "
            "integers. Pass `mask > 0`, and multiply the result by any weights"
        )
    rows = list(paddle.broadcast_shape(call.operands[0].shape, call.operands[-1].shape))
    del rows[call.axis]
    extents = zip(reversed(mask.shape), reversed(rows), strict=False)
    if mask.ndim > len(rows) or any(a not in (1, -1, b) and b != -1 for a, b in extents):
        raise ValueError(
            f"{call.function}(): 'row_mask' has shape {list(mask.shape)}, which does not broadcast "
            f"to that of the rows, {rows}"
        )
    mask = shards.with_memory(mask)
    while mask.ndim < len(rows):
        mask = with_axis(mask, 0)
    options = call.options._replace(has_row_mask=True)
    return call._replace(row_mask=with_axis(mask, call.axis), options=options)


def promoted(mode: Mode, call: RowCall) -> RowCall:
    """This comes last, as Paddle cannot cast a distributed tensor whose shards are uneven."""
    dtypes = [call.operand_dtype] * len(call.operands)
    if call.options.has_soft_labels:  # Wider ones need no copy of the logits.
        dtypes[1] = promote(dtypes[0], dtype_of(call.operands[1]))
    operands = [cast(mode, x, dtype) for x, dtype in zip(call.operands, dtypes, strict=True)]
    return with_plain_integers(call._replace(operands=operands))


def with_plain_integers(call: RowCall) -> RowCall:
    label, mask = call.label, call.row_mask
    if label is not None and dtype_of(label) not in ("int32", "int64"):
        label = label.astype("int32")
    if mask is not None and dtype_of(mask) != "bool":
        mask = mask.astype("bool")
    return call._replace(label=label, row_mask=mask)


def with_a_masked_class(call: RowCall) -> RowCall:
    """Gives operands that have no class one at -inf, whose soft label is 0."""

    def filled(x: Tensor, value: float) -> Tensor:
        zeros = widen(x).sum(call.axis, keepdim=True)  # They have the history of x.
        return narrow(zeros + constant(value, dtype_of(zeros), zeros), dtype_of(x))

    values = [-math.inf, 0.0 if call.options.has_soft_labels else -math.inf]
    return call._replace(operands=list(map(filled, call.operands, values)))


def check_whole_rows(mode: Mode, call: RowCall, classes: int) -> None:
    """The labels are checked only where reading them means no waiting."""
    named = call.named_classes
    if mode is DYNAMIC and named is not None and is_on_cpu(named):
        mask = None if call.row_mask is None else call.row_mask.numpy()
        check_classes(call, classes, named.numpy(), mask)
    else:
        check_classes(call, classes, None)


def check_classes(
    call: RowCall, classes: int, labels: NDArray[Any] | None, row_mask: NDArray[Any] | None = None
) -> None:
    """`classes` are those of all ranks."""
    if classes == 0 and not call.declared.takes_empty_rows:
        raise ValueError(f"{call.function}(): the class axis is empty")
    if 0 <= classes < call.k:
        raise ValueError(
            f"{call.function}(): 'k' must be from 1 to the {classes} classes, not {call.k}"
        )
    if labels is None:
        return
    ignore_index = call.options.ignore_index
    labels = labels.astype("i8", copy=False)
    if not labels.size or np.maximum.reduce(labels.view("u8"), None) < classes:
        return  # As an unsigned number, a negative label is larger than any class.
    is_bad = labels >= classes
    if call.excluded is None:
        is_bad = (is_bad | (labels < 0)) & (labels != np.int64(ignore_index))
    bad = labels[is_bad if row_mask is None else is_bad & (row_mask != 0)]
    if bad.size and call.excluded is not None:
        raise ValueError(
            f"{call.function}(): 'exclude' has {bad[0]}, but there are {classes} classes"
        )
    if bad.size:
        raise ValueError(
            f"{call.function}(): the label {bad[0]} is neither one of the {classes} classes nor "
            f"'ignore_index', which is {ignore_index}"
        )
