"""Checks the arguments that only the functions of logits have."""

import math
import numbers
import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle import Tensor

from .._compat.convert import cast
from .._compat.dtypes import FLOATS, INTEGERS, dtype_of, name_of, promote
from .._compat.mode import Mode
from .._core.operands import checked, checked_beside, common_dtype, describe_type, is_tensor
from .call import RowCall, RowOptions


def integer(function: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{function}(): '{name}' must be an integer, not {describe_type(value)}")
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{function}(): '{name}' is {value}, which int64 cannot hold")
    return operator.index(value)


def flag(function: str, name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)):
        raise TypeError(f"{function}(): '{name}' must be a bool, not {describe_type(value)}")
    return bool(value)


def _temperature(function: str, value: Any) -> float:
    if is_tensor(value):
        raise TypeError(
            f"{function}(): 'temperature' must be a number, not a Tensor. For a learned one, "
            "divide float32 logits by it first, and mask classes after that"
        )
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{function}(): 'temperature' must be a number, not {describe_type(value)}")
    number = (
        math.inf if isinstance(value, int) and abs(value) > sys.float_info.max else float(value)
    )
    if not 0 < number < math.inf:
        raise ValueError(f"{function}(): 'temperature' must be positive and finite, not {value}")
    return number


def weight(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"js_from_logits(): 'weight' must be a number, not {describe_type(value)}")
    if not 0 < float(value) < 1:
        # JS over the weight tends to the first, and JS over 1 - weight to the second.
        limits = {0.0: "kl_from_logits(p, q)", 1.0: "kl_from_logits(q, p)"}
        limit = limits.get(float(value))
        cure = f". A 'beta' of {value} stands for {limit}" if limit else ""
        raise ValueError(f"js_from_logits(): 'weight' must be between 0 and 1, not {value}{cure}")
    return float(value)


def _result_dtype(function: str, asked: Any, of_operands: str) -> str:
    wide_enough = [each for each in FLOATS if promote(of_operands, each) == each]
    if (name := name_of(asked)) not in wide_enough:
        raise TypeError(
            f"{function}(): 'dtype' is {name}; for {of_operands} logits, accepted are "
            f"{', '.join(wide_enough)}"
        )
    return name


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


def _require_tensor(function: str, name: str, value: Any) -> None:
    if not is_tensor(value):
        raise TypeError(f"{function}(): '{name}' must be a Tensor, not {describe_type(value)}")


def call(
    mode: Mode, function: str, operands: dict[str, Any], *, axis: Any, dtype: Any, **given: Any
) -> RowCall:
    """`given` has the temperature, and any options that have been checked already."""
    for name, value in operands.items():
        _require_tensor(function, name, value)
    axis = _class_axis(function, operands, axis)
    given["temperature"] = _temperature(function, given["temperature"])
    operands = checked(mode, function, operands, FLOATS + INTEGERS)
    # Integers that are to give float64 must not pass through float32.
    are_integers = dtype is not None and all(dtype_of(x) in INTEGERS for x in operands.values())
    tensors = list(operands.values())
    own = "float64" if are_integers and name_of(dtype) == "float64" else common_dtype(tensors)
    dtype = own if dtype is None else _result_dtype(function, dtype, own)
    return RowCall(function, tensors, own, RowOptions(axis, dtype, **given))


def promoted(mode: Mode, call: RowCall) -> RowCall:
    return call._replace(operands=[cast(mode, x, call.operand_dtype) for x in call.operands])


def label(mode: Mode, x: Tensor, value: Any, axis: int) -> Tensor:
    function = "log_prob_from_logits"
    _require_tensor(function, "label", value)
    value = checked_beside(mode, function, "label", value, x)
    if dtype_of(value) not in ("int32", "int64"):
        raise TypeError(
            f"{function}(): 'label' has dtype {dtype_of(value)}; accepted are int32, int64"
        )
    rows, given = list(x.shape), list(value.shape)
    del rows[axis]
    if len(given) == x.ndim:
        del given[axis]
    # -1 is an extent that a graph learns only as it runs.
    if len(given) != len(rows) or any(
        a != b and -1 not in (a, b) for a, b in zip(given, rows, strict=True)
    ):
        raise ValueError(
            f"{function}(): 'label' has shape {list(value.shape)}. For 'x' of shape "
            f"{list(x.shape)} it must be {rows}, or have one more axis in the place of the classes"
        )
    return value


def check_classes(call: RowCall, classes: int, labels: NDArray[Any] | None) -> None:
    """`classes` are those of all ranks."""
    if classes == 0 and call.function != "log_softmax":
        raise ValueError(f"{call.function}(): the class axis is empty")
    if labels is None or classes == 0:
        return
    ignore_index = call.options.ignore_index
    bad = labels[((labels < 0) | (labels >= classes)) & (labels != np.int64(ignore_index))]
    if bad.size:
        raise ValueError(
            f"{call.function}(): the label {bad[0]} is neither one of the {classes} classes nor "
            f"'ignore_index', which is {ignore_index}"
        )
