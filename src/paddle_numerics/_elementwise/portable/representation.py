"""signbit, nextafter, spacing and ulp_distance."""

import math
from functools import partial

import numpy as np
import paddle
from paddle import Tensor

from ..._compat.convert import stock_nextafter, widen
from ..._compat.devices import has_every_kernel
from ..._compat.dtypes import FORMATS, HALVES, INTEGERS, dtype_of, format_of
from ..._compat.mode import DYNAMIC, Mode
from ..._compat.shapes import with_axis
from ..._core.primitives import elementwise, filled, number, where
from . import by_bits


def _takes_bits(mode: Mode, x: Tensor) -> bool:
    """XPU and Ascend lack copysign and nextafter."""
    return mode is DYNAMIC and not has_every_kernel(x)


def signbit(mode: Mode, x: Tensor) -> Tensor:
    if dtype_of(x) in INTEGERS:
        signed = x if dtype_of(x) == "int64" else x.astype("int32")
        return signed < paddle.zeros_like(signed)
    if _takes_bits(mode, x):
        return by_bits.signbit(x)
    if mode is Mode.ONNX:  # which has no way to read the sign of a NaN
        x = widen(x)
        return (x < number(x, 0.0)) | (number(x, 1.0) / x < number(x, 0.0))
    with paddle.no_grad():
        # Before widening, which may drop the sign of a NaN.
        sign = widen(paddle.copysign(paddle.ones_like(x), x))
        return sign < number(sign, 0.0)


def _refuse_onnx(mode: Mode, function: str) -> None:
    if mode is Mode.ONNX:
        raise NotImplementedError(
            f"{function}() cannot be exported to ONNX, which has no such step"
        )


def nextafter(mode: Mode, x: Tensor, y: Tensor) -> Tensor:
    _refuse_onnx(mode, "nextafter")
    if _takes_bits(mode, x):
        return by_bits.nextafter(x, y)
    with paddle.no_grad():
        if dtype_of(x) in HALVES:
            return elementwise(mode, partial(_step, dtype=dtype_of(x)), x, y)
        # Nothing else may touch the operands: any arithmetic in the predictor flushes subnormals.
        step = stock_nextafter(x, y)
        return _with_steps_near_zero(x, y, step) if mode.may_run_elsewhere else step


def _with_steps_near_zero(x: Tensor, y: Tensor, step: Tensor) -> Tensor:
    """The predictor takes zeros and subnormals for equal, so their signs give the direction.

    Nothing there can put two subnormals of one sign in order.
    """

    def sign_and_size(v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns ±1; then 1 for an exact zero; then 1 for that or a subnormal."""
        one = paddle.ones_like(v)
        size = paddle.copysign(v, one)
        is_zero = paddle.copysign(one, stock_nextafter(size, number(v, -1.0))) < number(v, 0.0)
        is_tiny = size < number(v, format_of(v).min_normal)
        return paddle.copysign(one, v), is_zero.astype("int32"), is_tiny.astype("int32")

    (x_sign, x_zero, x_tiny), (y_sign, y_zero, y_tiny) = map(sign_and_size, (x, y))
    x_sign, y_sign = x_sign.astype("int32"), y_sign.astype("int32")
    direction = (y_sign - y_sign * y_zero - (x_sign - x_sign * x_zero)) * x_tiny * y_tiny
    return where(direction.astype("bool"), stock_nextafter(x, direction.astype(x.dtype)), step)


def _step(x: Tensor, y: Tensor, dtype: str) -> Tensor:
    """nextafter in `dtype`, on operands that have been widened."""
    neighbour = stock_nextafter(x, y)
    if dtype not in HALVES:
        return neighbour
    # The gap of a half type is a multiple of float32's, but no smaller than its own subnormals'.
    half = FORMATS[dtype]
    gap = neighbour - x
    coarser = 2.0 ** (FORMATS["float32"].fraction_bits - half.fraction_bits)
    size = paddle.maximum(gap.abs() * number(x, coarser), number(x, half.min_subnormal))
    moved = where(paddle.isinf(x), half.max, x + paddle.copysign(size, gap))
    return where((x < y) | (x > y), paddle.copysign(moved, neighbour), neighbour)


def spacing(mode: Mode, x: Tensor) -> Tensor:
    _refuse_onnx(mode, "spacing")
    if _takes_bits(mode, x):
        return by_bits.spacing(x)
    with paddle.no_grad():
        gap = elementwise(mode, partial(_gap, dtype=dtype_of(x)), x)
        may_be_flushed = mode.may_run_elsewhere and dtype_of(x) not in HALVES
        return _with_subnormal_gaps(x, gap) if may_be_flushed else gap


def _with_subnormal_gaps(x: Tensor, gap: Tensor) -> Tensor:
    """The predictor flushes a subnormal difference, so such a gap is looked up in a table."""
    layout = format_of(x)
    count, size = layout.fraction_bits, x.abs()
    is_small = size < number(x, layout.min_normal * 2**count)
    size = where(is_small & (size > number(x, layout.min_normal)), size, layout.min_normal)
    # The place in the table is the exponent of `size`, counted from the least normal number's.
    ratio = size * number(x, 1 / layout.min_normal)
    power = (stock_nextafter(ratio, ratio + ratio) - ratio) * number(x, 2.0**count)
    place = (paddle.log(power) * number(x, 1 / math.log(2)) + number(x, 0.5)).astype("int64")
    table = paddle.assign(np.ldexp(layout.min_subnormal, np.arange(count)).astype(dtype_of(x)))
    small = paddle.gather_nd(table, with_axis(place, -1))
    # A comparison would take a negative subnormal for -0, whose gap is positive.
    return where(is_small, paddle.copysign(small, stock_nextafter(x, paddle.ones_like(x))), gap)


def _gap(x: Tensor, dtype: str) -> Tensor:
    # Toward the largest number, and from there on toward infinity.
    largest = format_of(x).max
    away = where(x < number(x, 0.0), -largest, filled(x, largest))
    away = away + where(x.abs() >= number(x, largest), away, 0.0)
    # Through the half type, in which the step from the largest number overflows.
    return widen(_step(x, away, dtype).astype(dtype)) - x


def ulp_distance(mode: Mode, x: Tensor, y: Tensor) -> Tensor:
    if mode is not DYNAMIC:
        raise NotImplementedError(
            "ulp_distance() has no portable form in a graph, where Paddle cannot view a float's "
            "bits. Call it in dynamic mode, or under backend('native')"
        )
    return by_bits.ulp_distance(x, y)
