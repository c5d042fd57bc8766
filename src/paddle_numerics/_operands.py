"""Checks the operands of a call, and brings them to one dtype."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import paddle
from paddle import Tensor

from ._convert import cast, constant
from ._dtypes import (
    COMPLEXES,
    FLOAT8S,
    INTEGERS,
    PARTS,
    as_complex,
    dtype_of,
    promote,
    round_to,
)

Operand: TypeAlias = "Tensor | complex | np.number[Any] | np.bool_"


def is_tensor(value: object) -> bool:
    return isinstance(value, (Tensor, paddle.pir.Value))


def _is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return bool(np.can_cast(value.dtype, np.clongdouble))
    return isinstance(value, (int, float, complex))


def _is_complex_number(value: object) -> bool:
    return isinstance(value, (complex, np.complexfloating))


def check_tensor(function: str, name: str, tensor: Tensor) -> None:
    """Refuse what Paddle would crash on."""
    dynamic = isinstance(tensor, Tensor)
    if dynamic != paddle.in_dynamic_mode():
        kind, mode = ("dynamic", "a static program") if dynamic else ("static", "dynamic mode")
        raise TypeError(f"{function}(): '{name}' is a {kind} tensor, used in {mode}")
    if not (tensor.is_dense() or tensor.is_dist() if dynamic else tensor.is_dense_tensor_type()):
        raise TypeError(f"{function}(): '{name}' must be a dense tensor, not a sparse one")


def _check_operand(function: str, name: str, value: Any, dtypes: tuple[str, ...]) -> None:
    if is_tensor(value):
        check_tensor(function, name, value)
        if dtype_of(value) not in dtypes:
            raise TypeError(
                f"{function}(): '{name}' has dtype {dtype_of(value)}; "
                f"accepted are {', '.join(dtypes)}"
            )
    elif not _is_number(value):
        raise TypeError(
            f"{function}(): '{name}' must be a Tensor or a number, not {type(value).__name__}"
        )
    elif _is_complex_number(value) and "complex64" not in dtypes:
        raise TypeError(f"{function}(): '{name}' is complex; accepted are {', '.join(dtypes)}")


def _check_same_device(function: str, tensors: Mapping[str, Tensor]) -> None:
    if paddle.in_dynamic_mode() and len({str(t.place) for t in tensors.values()}) > 1:
        places = " and ".join(f"'{name}' is on {t.place}" for name, t in tensors.items())
        raise ValueError(f"{function}(): {places}; move them to one device")


def _check_shapes(function: str, x: Tensor, y: Tensor) -> None:
    # -1 is an extent that a graph learns only as it runs.
    for a, b in zip(reversed(x.shape), reversed(y.shape), strict=False):
        if a != b and a not in (1, -1) and b not in (1, -1):
            raise ValueError(
                f"{function}(): shapes {list(x.shape)} and {list(y.shape)} do not broadcast"
            )


def _common_dtype(operands: list[Any]) -> str:
    floating = [t for t in operands if is_tensor(t) and dtype_of(t) not in INTEGERS]
    # A 0-D tensor defers to one of higher rank, as in Paddle's arithmetic.
    leading = [dtype_of(t) for t in floating if t.ndim > 0] or [dtype_of(t) for t in floating]
    dtype: str = promote(leading[0], leading[-1]) if leading else paddle.get_default_dtype()
    if any(map(_is_complex_number, operands)) or any(dtype_of(t) in COMPLEXES for t in floating):
        return as_complex(dtype)
    return dtype


def _as_tensor(operand: Any, dtype: str, beside: Tensor) -> Tensor:
    if is_tensor(operand):
        return cast(operand, dtype)
    if dtype in COMPLEXES:
        parts = (operand.real, operand.imag) if _is_complex_number(operand) else (operand, 0)
        return constant(complex(*(round_to(PARTS[dtype], part) for part in parts)), dtype, beside)
    return constant(round_to(dtype, operand), dtype, beside)


def prepare(
    function: str, operands: Mapping[str, Any], dtypes: tuple[str, ...], *, promotes: bool
) -> list[Tensor]:
    """The operands as tensors of one dtype that broadcast together."""
    for name, value in operands.items():
        _check_operand(function, name, value, dtypes)
    named_tensors = {name: value for name, value in operands.items() if is_tensor(value)}
    if not named_tensors:
        names = " or ".join(f"'{name}'" for name in operands)
        raise TypeError(f"{function}(): {names} must be a Tensor")
    tensors, values = list(named_tensors.values()), list(operands.values())
    if len(tensors) == 2:
        _check_same_device(function, named_tensors)
        _check_shapes(function, *tensors)
    if not promotes:
        return tensors

    dtype = _common_dtype(values)
    if dtype in FLOAT8S and not paddle.in_dynamic_mode():
        for name, value in operands.items():
            if not is_tensor(value) or dtype_of(value) != dtype:
                raise TypeError(f"{function}(): in a graph, '{name}' must be a {dtype} Tensor too")
    return [_as_tensor(value, dtype, tensors[0]) for value in values]
