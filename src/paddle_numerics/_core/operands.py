"""Checks the operands of a call, and brings them to one dtype."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import paddle
from paddle import Tensor

from .._compat.convert import cast, constant
from .._compat.devices import IS_CPU_BUILD, device_of, is_gpu, is_pinned
from .._compat.dtypes import (
    COMPLEXES,
    FLOAT8S,
    FLOATS,
    INTEGERS,
    NAMES,
    PARTS,
    as_complex,
    dtype_of,
    promote,
    round_to,
)
from .._compat.mode import DYNAMIC, Mode, captured

Operand: TypeAlias = "Tensor | complex | np.number[Any] | np.bool_"


# Hashing a dtype is a good part of the cost of a small call.
_FLOAT_DTYPES = {dtype for dtype, name in NAMES.items() if name in FLOATS}


def plain_device(x: Any, y: Any) -> str | None:
    """Where these are, if they need no preparing: dense tensors of one float dtype and device."""
    if not (
        isinstance(x, Tensor)
        and isinstance(y, Tensor)
        and x.is_dense()
        and y.is_dense()
        and ((dtype := x.dtype) is paddle.float32 or dtype in _FLOAT_DTYPES)
        and ((other := y.dtype) is dtype or other == dtype)
    ):
        return None
    if IS_CPU_BUILD:
        return "cpu"
    device = device_of(x)
    return device if device == device_of(y) and (device == "cpu" or is_gpu(device)) else None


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


def describe_type(value: object) -> str:
    """With its library, for another's tensor is also called Tensor."""
    library = type(value).__module__.partition(".")[0]
    return f"{library}.{type(value).__name__}".removeprefix("builtins.")


def require_tensor(function: str, name: str, value: Any) -> None:
    if not is_tensor(value):
        raise TypeError(f"{function}(): '{name}' must be a Tensor, not {describe_type(value)}")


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
            f"{function}(): '{name}' must be a Tensor or a number, not {describe_type(value)}"
        )
    elif _is_complex_number(value) and "complex64" not in dtypes:
        raise TypeError(f"{function}(): '{name}' is complex; accepted are {', '.join(dtypes)}")


def _unpinned(value: Any) -> Any:
    """A DataLoader's batches are in pinned memory, and any stock operator takes them to the GPU."""
    if is_pinned(value):
        return paddle.stack([value]).squeeze(0)  # keeps every bit, and the gradient
    return value


def check_same_device(function: str, tensors: Mapping[str, Tensor]) -> None:
    if len({str(t.place) for t in tensors.values()}) > 1:
        places = " and ".join(f"'{name}' is on {t.place}" for name, t in tensors.items())
        raise ValueError(f"{function}(): {places}; move them to one device")


def check_shapes(function: str, x: Tensor, y: Tensor) -> None:
    # -1 is an extent that a graph learns only as it runs.
    for a, b in zip(reversed(x.shape), reversed(y.shape), strict=False):
        if a != b and a not in (1, -1) and b not in (1, -1):
            raise ValueError(
                f"{function}(): shapes {list(x.shape)} and {list(y.shape)} do not broadcast"
            )


def common_dtype(operands: list[Any]) -> str:
    floating = [t for t in operands if is_tensor(t) and dtype_of(t) not in INTEGERS]
    # A 0-D tensor defers to one of higher rank, as in Paddle's arithmetic.
    leading = [dtype_of(t) for t in floating if t.ndim > 0] or [dtype_of(t) for t in floating]
    dtype: str = promote(leading[0], leading[-1]) if leading else paddle.get_default_dtype()
    if any(map(_is_complex_number, operands)) or any(dtype_of(t) in COMPLEXES for t in floating):
        return as_complex(dtype)
    return dtype


def _as_tensor(mode: Mode, operand: Any, dtype: str, beside: Tensor) -> Tensor:
    if is_tensor(operand):
        return cast(mode, operand, dtype)
    if dtype in COMPLEXES:
        parts = (operand.real, operand.imag) if _is_complex_number(operand) else (operand, 0)
        return constant(complex(*(round_to(PARTS[dtype], part) for part in parts)), dtype, beside)
    return constant(round_to(dtype, operand), dtype, beside)


def checked(
    mode: Mode, function: str, operands: Mapping[str, Any], dtypes: tuple[str, ...]
) -> dict[str, Any]:
    """The operands, once they are known to be numbers, or tensors that broadcast on one device."""
    if mode is not DYNAMIC:
        operands = {name: captured(value) for name, value in operands.items()}
    for name, value in operands.items():
        _check_operand(function, name, value, dtypes)
    if mode is DYNAMIC:
        operands = {name: _unpinned(value) for name, value in operands.items()}
    tensors = {name: value for name, value in operands.items() if is_tensor(value)}
    if not tensors:
        names = " or ".join(f"'{name}'" for name in operands)
        raise TypeError(f"{function}(): {names} must be a Tensor")
    if len(tensors) == 2:
        if mode is DYNAMIC:
            check_same_device(function, tensors)
        check_shapes(function, *tensors.values())
    return dict(operands)


def checked_beside(mode: Mode, function: str, name: str, tensor: Tensor, x: Tensor) -> Tensor:
    """A tensor that is no operand, once it is known to be dense and on the device of `x`."""
    tensor = _unpinned(tensor) if mode is DYNAMIC else captured(tensor)
    check_tensor(function, name, tensor)
    if mode is DYNAMIC:
        check_same_device(function, {"x": x, name: tensor})
    return tensor


def promoted(
    mode: Mode, function: str, operands: Mapping[str, Any], dtype: str | None = None
) -> list[Tensor]:
    """Checked operands as tensors of one dtype: `dtype`, or the one that they promote to."""
    values = list(operands.values())
    dtype = dtype or common_dtype(values)
    if dtype in FLOAT8S and mode is not DYNAMIC:
        for name, value in operands.items():
            if not is_tensor(value) or dtype_of(value) != dtype:
                raise TypeError(f"{function}(): in a graph, '{name}' must be a {dtype} Tensor too")
    beside = next(filter(is_tensor, values))
    return [_as_tensor(mode, value, dtype, beside) for value in values]
