"""Constants and casts that are exact in every mode, where Paddle's own are not."""

import math

import paddle
from paddle import Tensor

from . import private
from .devices import is_on_cpu, typed_place
from .dtypes import COMPLEXES, FLOAT8S, FORMATS, HALVES, INTEGERS, PARTS, dtype_of
from .mode import Mode

# Taken now, because install() puts ours in its place.
stock_nextafter = paddle.nextafter


def detached(x: Tensor) -> Tensor:
    if paddle.in_dynamic_mode():
        return x.detach()
    # In a graph, detach() shares memory that the executor then reuses for something else.
    # Writing the copy in place keeps all that follows from Paddle's search for common
    # subexpressions, which takes exponential time if two calls share a long chain of them.
    copy = private.assign_into(x, paddle.empty_like(x))
    copy.stop_gradient = True
    return copy


def constant(value: complex, dtype: str, beside: Tensor) -> Tensor:
    """A 0-D tensor on the device of `beside`. `dtype` must hold `value` exactly."""
    if dtype in COMPLEXES:
        parts = (constant(part, PARTS[dtype], beside) for part in (value.real, value.imag))
        return paddle.complex(*parts)
    if dtype in FLOAT8S:
        return _to_float8(constant(value.real, "float32", beside), dtype)
    if paddle.in_dynamic_mode():
        return paddle.full([], value.real, dtype, device=beside.place)
    if dtype in HALVES:
        return _graph_constant(value.real, "float32").astype(dtype)
    return _graph_constant(value.real, dtype)


def whole_number(value: int, beside: Tensor) -> Tensor:
    """A 0-D int64 tensor. A constant passes through a double, so a long one is made of two."""
    if abs(value) <= 2**53:
        return constant(value, "int64", beside)
    high, low = divmod(value, 2**32)
    return whole_number(high, beside) * whole_number(2**32, beside) + whole_number(low, beside)


def _graph_constant(value: float, dtype: str) -> Tensor:
    # A graph merges the constants 0.0 and -0.0, and a saved one cannot hold inf or NaN.
    def full(number: float) -> Tensor:
        return paddle.full([], number, dtype)

    if not math.isfinite(value):
        return full(0.0 if math.isnan(value) else math.copysign(1.0, value)) / full(0.0)
    if value == 0 and math.copysign(1.0, value) < 0:
        return full(0.0) * full(-1.0)
    return full(value)


def _through(x: Tensor, scale: float) -> Tensor:
    """Paddle's CPU turns float32 numbers from 2^-89 to 2^-77 into garbage in float16, and not 0.

    They underflow here: on the way forward for a small `scale`, and as gradients for a large one.
    """
    if paddle.in_dynamic_mode() and not is_on_cpu(x):
        return x
    return x * constant(scale, "float32", x) * constant(1 / scale, "float32", x)


def widen(x: Tensor) -> Tensor:
    """Paddle's CPU kernels lack most arithmetic on half types."""
    if (dtype := dtype_of(x)) not in HALVES:
        return x
    wide = x.astype("float32")
    has_gradient = not (paddle.in_dynamic_mode() and x.stop_gradient)
    return _through(wide, 2.0**100) if dtype == "float16" and has_gradient else wide


def computable(x: Tensor) -> Tensor:
    """Widened only on a CPU. Other devices are faster in a half type."""
    return widen(x) if is_on_cpu(x) else x


def narrow(x: Tensor, dtype: str) -> Tensor:
    """`x`, which has been computed in a dtype at least as wide."""
    if dtype_of(x) == dtype:
        return x
    return (_through(x.astype("float32"), 2.0**-100) if dtype == "float16" else x).astype(dtype)


def reinterpreted(x: Tensor, dtype: str) -> Tensor:
    """Returns the bits of a dynamic tensor as another dtype of the same width, for reading only."""
    has_views = paddle.get_flags("FLAGS_use_stride_kernel")["FLAGS_use_stride_kernel"]
    if has_views and x.ndim and x.is_contiguous():
        return x.detach().view(dtype)
    copy = x.detach().clone()
    if has_views:
        return copy.view(dtype)
    private.set_dtype(copy, typed_place(copy), getattr(paddle, dtype))
    return copy


def _to_float8(x: Tensor, dtype: str) -> Tensor:
    """From float32, in dynamic mode. Paddle would turn inf and NaN into the largest number."""

    def integer(value: int) -> Tensor:
        return constant(value, "int32", x)

    bits = reinterpreted(x.astype(dtype), "uint8").astype("int32")
    if dtype == "float8_e5m2":  # whose infinity follows its largest number
        overflows = x.abs() >= constant((FORMATS[dtype].max + 2**16) / 2, "float32", x)
        bits = paddle.where(overflows, bits & integer(0x80) | integer(0x7C), bits)
    return reinterpreted(paddle.where(paddle.isnan(x), integer(0x7F), bits).astype("uint8"), dtype)


def cast(mode: Mode, x: Tensor, dtype: str) -> Tensor:
    """`x` in `dtype`, rounded once."""
    source = dtype_of(x)
    if source == dtype:
        return x
    if dtype in HALVES + FLOAT8S and source in ("float64", "int32", "int64"):
        x = x.astype("float32") if mode is Mode.ONNX else _round_to_odd(x.astype("float64"))
    elif source in FLOAT8S or (source in INTEGERS and dtype in HALVES):
        x = x.astype("float32")
    x = widen(x)
    if dtype in FLOAT8S:
        return _to_float8(x.detach(), dtype)
    return narrow(x, dtype)


def _round_to_odd(x: Tensor) -> Tensor:
    """From float64 to the float32 neighbour with an odd last bit, so that no tie is made up."""

    def number(value: float) -> Tensor:
        return constant(value, "float64", x)

    exact = detached(x)
    nearest = exact.astype("float32")
    near = nearest.astype("float64")
    toward = paddle.copysign(paddle.ones_like(exact), exact - near) * number(FORMATS["float32"].max)
    far = stock_nextafter(nearest, toward.astype("float32")).astype("float64")
    even = ((near + far) * number(0.5)).astype("float32").astype("float64")
    inexact = ((exact < near) | (exact > near)) & paddle.isfinite(near)
    excess = paddle.where(inexact, exact - (near + far - even), paddle.zeros_like(exact))
    return (x - excess).astype("float32")
