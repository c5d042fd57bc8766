"""The options that reach the kernels. Each is declared once, with its check and its default."""

import functools
import math
import numbers
import operator
import struct
import sys
from typing import Annotated, Any, NamedTuple, get_type_hints

import numpy as np

from .._core.operands import describe_type, is_tensor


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


def _number(function: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{function}(): '{name}' must be a number, not {describe_type(value)}")
    return math.inf if isinstance(value, int) and abs(value) > sys.float_info.max else float(value)


def positive(function: str, name: str, value: Any) -> float:
    if not 0 < (number := _number(function, name, value)) < math.inf:
        raise ValueError(f"{function}(): '{name}' must be positive and finite, not {value}")
    return number


def one_axis(function: str, axis: Any) -> int:
    """Paddle's reductions also take a list of axes."""
    if isinstance(axis, (list, tuple)) and len(axis) != 1:
        raise TypeError(
            f"{function}(): 'axis' must be an integer or a list of one, not {list(axis)}"
        )
    return integer(function, "axis", axis[0] if isinstance(axis, (list, tuple)) else axis)


def _weight(function: str, name: str, value: Any) -> float:
    if not 0 < (number := _number(function, name, value)) < 1:
        # JS over the weight tends to the first, and JS over 1 - weight to the second.
        limit = {0.0: "kl_from_logits(p, q)", 1.0: "kl_from_logits(q, p)"}.get(number)
        cure = f". A 'beta' of {value} stands for {limit}" if limit else ""
        raise ValueError(f"{function}(): '{name}' must be between 0 and 1, not {value}{cure}")
    return number


def _share(function: str, name: str, value: Any) -> float:
    if not 0 <= (number := _number(function, name, value)) <= 1:
        raise ValueError(f"{function}(): '{name}' must be from 0 to 1, not {value}")
    return number


def _coefficient(function: str, name: str, value: Any) -> float:
    if not 0 <= (number := _number(function, name, value)) < math.inf:
        raise ValueError(f"{function}(): '{name}' must be finite and 0 or more, not {value}")
    return number


class RowOptions(NamedTuple):
    """pn_row_options in csrc/pn_kernels.h has the same fields. A new one goes at the end."""

    temperature: Annotated[float, positive] = 1.0
    weight: Annotated[float, _weight] = 0.5  # of p, in JS
    ignore_index: Annotated[int, integer] = -100
    return_entropy: Annotated[bool, flag] = False
    has_row_mask: Annotated[bool, flag] = False
    has_soft_labels: Annotated[bool, flag] = False
    label_smoothing: Annotated[float, _share] = 0.0
    z_loss: Annotated[float, _coefficient] = 0.0

    @functools.lru_cache(maxsize=64)  # noqa: B019  (It holds only numbers.)
    def words(self) -> tuple[int, ...]:
        """As an operator's attribute holds them. A graph holds a double only as its bits."""
        return struct.unpack(f"{len(self)}q", struct.pack(_LAYOUT, *self))


_FIELDS = get_type_hints(RowOptions, include_extras=True)
_LAYOUT = "".join("d" if each.__origin__ is float else "q" for each in _FIELDS.values())
_CHECKS = {name: each.__metadata__[0] for name, each in _FIELDS.items()}


def checked_options(
    function: str, given: dict[str, Any], *, of_linear_logits: bool = False
) -> RowOptions:
    if is_tensor(given.get("temperature")):
        cure = (
            "divide a float32 'hidden' by it, and any finite bias, before you make the LinearLogits"
            if of_linear_logits
            else "divide float32 logits by it first, and mask classes after that"
        )
        raise TypeError(
            f"{function}(): 'temperature' must be a number, not a Tensor. For a learned one, {cure}"
        )
    return RowOptions(**{name: _CHECKS[name](function, name, x) for name, x in given.items()})
