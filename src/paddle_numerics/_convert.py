"""Constants and casts that are exact in every mode, where Paddle's own are not."""

import math

import numpy as np
import paddle
from paddle import Tensor

from . import _paddle
from ._dtypes import COMPLEXES, FLOAT8S, FORMATS, HALVES, PARTS, dtype_of, round_to

# Taken now, because install() puts ours in its place.
stock_nextafter = paddle.nextafter


def detached(x: Tensor) -> Tensor:
    if paddle.in_dynamic_mode():
        return x.detach()
    # In a graph, detach() shares memory that the executor then reuses for something else.
    copy = paddle.assign(x)
    copy.stop_gradient = True
    return copy


def constant(value: complex, dtype: str, beside: Tensor) -> Tensor:
    """A 0-D tensor on the device of `beside`. `dtype` must hold `value` exactly."""
    if dtype in COMPLEXES:
        parts = (constant(part, PARTS[dtype], beside) for part in (value.real, value.imag))
        return paddle.complex(*parts)
    if dtype in FLOAT8S:
        return _float8_constant(value.real, dtype, beside)
    if paddle.in_dynamic_mode():
        return paddle.full([], value.real, dtype, device=beside.place)
    if dtype in HALVES:
        return _graph_constant(value.real, "float32").astype(dtype)
    return _graph_constant(value.real, dtype)


def _graph_constant(value: float, dtype: str) -> Tensor:
    # A graph merges the constants 0.0 and -0.0, and a saved one cannot hold inf or NaN.
    def full(number: float) -> Tensor:
        return paddle.full([], number, dtype)

    if not math.isfinite(value):
        return full(0.0 if math.isnan(value) else math.copysign(1.0, value)) / full(0.0)
    if value == 0 and math.copysign(1.0, value) < 0:
        return full(0.0) * full(-1.0)
    return full(value)


def _float8_constant(value: float, dtype: str, beside: Tensor) -> Tensor:
    # Paddle's conversions to float8 turn inf and NaN into the largest number.
    if math.isfinite(value):
        return constant(value, "float32", beside).astype(dtype)
    bits = 0x7F if math.isnan(value) else 0x7C if value > 0 else 0xFC
    return paddle.to_tensor(np.array(bits, np.uint8), place=beside.place).view(dtype)


def cast(x: Tensor, dtype: str) -> Tensor:
    """`x` in `dtype`, rounded once."""
    source = dtype_of(x)
    if source == dtype:
        return x
    if dtype in FLOAT8S:  # only a 0-D tensor is ever narrowed so far
        return constant(round_to(dtype, cast(x, "float64").item()), dtype, x)
    if dtype in HALVES and source in ("float64", "int32", "int64"):
        return _round_to_odd(x.astype("float64")).astype(dtype)
    if (source in FLOAT8S or source in HALVES) and dtype != "float32":
        return x.astype("float32").astype(dtype)
    return x.astype(dtype)


def _round_to_odd(x: Tensor) -> Tensor:
    """From float64 to the float32 neighbour with an odd last bit, so that no tie is made up."""
    if _paddle.tracing_for_onnx():
        return x.astype("float32")

    def number(value: float) -> Tensor:
        return constant(value, "float64", x)

    exact = detached(x)
    nearest = exact.astype("float32")
    error = exact - nearest.astype("float64")
    toward = (error * number(math.inf)).astype("float32")
    near, far = nearest.astype("float64"), stock_nextafter(nearest, toward).astype("float64")
    even = ((near + far) * number(0.5)).astype("float32").astype("float64")
    # The comparison fails for the NaN that an exact or infinite x has led to.
    inexact = (near + far).abs() < number(2 * FORMATS["float32"].max)
    excess = paddle.where(inexact, exact - (near + far - even), paddle.zeros_like(exact))
    return (x - excess).astype("float32")
