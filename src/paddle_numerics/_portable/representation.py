"""signbit, nextafter, spacing and ulp_distance."""

import math
from functools import partial

import numpy as np
import paddle
from paddle import Tensor

from .. import _paddle
from .._convert import stock_nextafter
from .._dtypes import FORMATS, HALVES, INTEGERS, dtype_of, format_of
from .primitives import broadcast, filled, number, where, widen, widened


def signbit(x: Tensor) -> Tensor:
    if dtype_of(x) in INTEGERS:
        signed = x if dtype_of(x) == "int64" else x.astype("int32")
        return signed < paddle.zeros_like(signed)
    if _paddle.tracing_for_onnx():  # which has no way to read the sign of a NaN
        x = widen(x)
        return (x < number(x, 0.0)) | (number(x, 1.0) / x < number(x, 0.0))
    with paddle.no_grad():
        # Before widening, which may drop the sign of a NaN.
        sign = widen(paddle.copysign(paddle.ones_like(x), x))
        return sign < number(sign, 0.0)


def _refuse_onnx(function: str) -> None:
    if _paddle.tracing_for_onnx():
        raise NotImplementedError(
            f"{function}() cannot be exported to ONNX, which has no such step"
        )


def nextafter(x: Tensor, y: Tensor) -> Tensor:
    _refuse_onnx("nextafter")
    with paddle.no_grad():
        return widened(partial(_step, dtype=dtype_of(x)))(x, y)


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


def spacing(x: Tensor) -> Tensor:
    _refuse_onnx("spacing")
    with paddle.no_grad():
        return widened(partial(_gap, dtype=dtype_of(x)))(x)


def _gap(x: Tensor, dtype: str) -> Tensor:
    away = where(x < number(x, 0.0), -math.inf, filled(x, math.inf))
    # Through the half type, in which the step from the largest number overflows.
    return widen(_step(x, away, dtype).astype(dtype)) - x


def ulp_distance(x: Tensor, y: Tensor) -> Tensor:
    if not paddle.in_dynamic_mode():
        raise NotImplementedError(
            "ulp_distance() has no portable form in a graph, where Paddle cannot view a float's "
            "bits. Call it in dynamic mode, or under backend('native')"
        )
    width = format_of(x).width

    def integer(value: int) -> Tensor:
        return paddle.to_tensor(np.array(value, np.int64), place=x.place)

    def bits(z: Tensor) -> Tensor:
        return z.detach().clone().view(f"int{width}").astype("int64")

    a, b = broadcast(bits(x), bits(y))
    zero, magnitude, largest = integer(0), integer(2 ** (width - 1) - 1), integer(2**63 - 1)
    size_a, size_b = a & magnitude, b & magnitude
    through_zero = paddle.minimum(size_a, largest - size_b) + size_b
    steps = paddle.where((a < zero) ^ (b < zero), through_zero, (size_a - size_b).abs())
    infinity = bits(number(x, math.inf))
    nan_a, nan_b = size_a > infinity, size_b > infinity
    return paddle.where(nan_a | nan_b, (nan_a ^ nan_b).astype("int64") * largest, steps)
