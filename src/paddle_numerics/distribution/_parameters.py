"""A distribution's parameters: their ranges, and the forms in which users give them."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import paddle
from paddle import Tensor

from .._compat.convert import constant, detached, widen
from .._compat.dtypes import FLOATS, INTEGERS, dtype_of
from .._compat.mode import Mode, captured, current_mode
from .._core.operands import checked, describe_type, is_tensor
from .._core.primitives import in_float64, number
from ._masks import known_numbers, nan_where

Given: TypeAlias = Tensor | float | list[Any] | np.ndarray[Any, Any]


class Range(NamedTuple):
    text: str
    lowest: float = -math.inf
    highest: float = math.inf
    has_lowest: bool = True
    has_highest: bool = True
    is_whole: bool = False

    def holds(self, x: float) -> bool:
        above = x >= self.lowest if self.has_lowest else x > self.lowest
        below = x <= self.highest if self.has_highest else x < self.highest
        return above and below and not (self.is_whole and x % 1)

    def _surely_holds(self, x: Tensor) -> bool:
        if (known := known_numbers(x)) is None:
            return False
        # As unsigned bits, whatever is negative or NaN ranks highest. So one pass finds those too.
        top = known.view(f"u{known.itemsize}").max().view(known.dtype)
        if np.signbit(top) or not self.holds(float(top)):
            return False
        if not (self.holds(0.0) or self.holds(float(known.min()))):
            return False
        return not self.is_whole or bool((np.floor(known) == known).all())

    def excludes(self, x: Tensor) -> Tensor | None:
        """Tells where a float is out of range. None stands for nowhere, and a NaN passes."""
        if self.lowest == -math.inf or self._surely_holds(x):
            return None
        x = detached(x)
        lowest = number(x, self.lowest)
        is_bad = x < lowest if self.has_lowest else x <= lowest
        if self.highest < math.inf:
            is_bad = is_bad | (x > number(x, self.highest))
        elif not self.has_highest:
            is_bad = is_bad | paddle.isinf(x)
        return is_bad | (x.floor() < x) if self.is_whole else is_bad


REAL = Range("a number")
PROBABILITY = Range("from 0 to 1", 0.0, 1.0)
POSITIVE = Range("positive and finite", 0.0, has_lowest=False, has_highest=False)
NOT_NEGATIVE = Range("finite and 0 or more", 0.0, has_highest=False)
RATE = Range("0 or more", 0.0)
COUNT = Range("a whole number, 0 or more", 0.0, has_highest=False, is_whole=True)


def or_no_count(condition: Tensor, x: Tensor) -> Tensor:
    is_bad = COUNT.excludes(x)
    return condition if is_bad is None else condition | is_bad


def one_of(owner: str, **forms: Any) -> tuple[str, Any]:
    """Returns the name and the value of the only form of a parameter that is given."""
    given = [(name, x) for name, x in forms.items() if x is not None]
    if len(given) != 1:
        names = " or ".join(f"'{name}'" for name in forms)
        raise ValueError(f"{owner}(): give exactly one of {names}, not {len(given)} of them")
    return given[0]


def accepted(function: str, name: str, given: Any) -> Tensor | float:
    """Returns a dense tensor, or a number that has not been rounded."""
    if isinstance(given, (list, tuple, np.ndarray)):
        array = np.asarray(given)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{function}(): '{name}' must hold real numbers, not {array.dtype}")
        is_of_python_floats = array.dtype.kind == "f" and not isinstance(given, np.ndarray)
        given = paddle.to_tensor(array, paddle.get_default_dtype() if is_of_python_floats else None)
    if isinstance(given, (numbers.Real, np.bool_)):
        return float(given)
    if not is_tensor(given):
        raise TypeError(
            f"{function}(): '{name}' must be a Tensor, a number or a list, "
            f"not {describe_type(given)}"
        )
    x: Tensor = checked(current_mode(), function, {name: given}, FLOATS + INTEGERS)[name]
    if isinstance(x, Tensor) and x.is_dist():
        raise TypeError(
            f"{function}(): '{name}' is a DistTensor. Pass a plain one, such as its shard"
        )
    return x


def broadcast_shape(function: str, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """-1 is an extent that a graph learns only as it runs."""
    rank, result = max(map(len, shapes.values())), []
    for extents in zip(
        *((1,) * (rank - len(each)) + each for each in shapes.values()), strict=True
    ):
        if len(known := set(extents) - {1, -1}) > 1:
            listed = ", ".join(f"'{name}' has {list(each)}" for name, each in shapes.items())
            raise ValueError(f"{function}(): the shapes do not broadcast: {listed}")
        result.append(known.pop() if known else min(extents))
    return tuple(result)


def shape_of(x: Tensor | float) -> tuple[int, ...]:
    return () if isinstance(x, float) else tuple(x.shape)


def may_be_served() -> bool:
    """Tells whether the predictor may run this call. It can overwrite a float32 step."""
    return not paddle.in_dynamic_mode() and current_mode() in (Mode.PROGRAM, Mode.SAVE)


def as_float(x: Tensor | float, dtype: str, beside: Tensor | None, limits: Range = REAL) -> Tensor:
    """Returns a tensor in float32 or float64, with NaN where it is out of range."""
    if isinstance(x, float):
        if beside is None:
            beside = paddle.zeros([])
        return constant(x, dtype, beside)
    x = x if paddle.in_dynamic_mode() else captured(x)
    if may_be_served() and dtype_of(x) in FLOATS:
        x = in_float64(current_mode(), x)
    x = widen(x) if dtype_of(x) in FLOATS else x.astype(dtype)
    is_bad = limits.excludes(x)
    x = x if is_bad is None else nan_where(is_bad, x)
    return x if dtype_of(x) == dtype else x.astype(dtype)
