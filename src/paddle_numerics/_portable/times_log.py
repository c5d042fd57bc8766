"""xlogy and xlog1py: `x * log(offset + y)`, with an offset of 0 or 1."""

import math
from functools import partial

import paddle
from paddle import Tensor

from .._convert import detached
from .._dtypes import COMPLEXES, dtype_of, format_of
from . import logarithm
from .primitives import (
    elementwise,
    equals,
    may_need_gradient,
    number,
    signed_zero,
    where,
    widened,
)


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return _times_log(x, y, offset=0.0)


def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return _times_log(x, y, offset=1.0)


def _times_log(x: Tensor, y: Tensor, offset: float) -> Tensor:
    if dtype_of(x) in COMPLEXES:
        # By parts: complex arithmetic turns an infinity into a NaN, and loses the side of the cut.
        parts = (part(z) for z in (x, y) for part in (paddle.real, paddle.imag))
        return elementwise(partial(_complex_times_log, offset=offset), *parts)
    return widened(partial(_real_times_log, offset=offset))(x, y)


def _real_times_log(x: Tensor, y: Tensor, offset: float) -> Tensor:
    is_zero = equals(x, 0.0)
    at_or_below, above = y <= number(y, 0.0 - offset), y >= number(y, math.inf)
    singular = at_or_below | above
    # A masked result would still send 0 * inf back, so it is the operand that is masked.
    harmless = where(is_zero & singular, 1.0 - offset, y)
    log = logarithm.log1p(harmless) if offset else logarithm.log(harmless)
    if not may_need_gradient(x):
        return x * log + signed_zero(is_zero, x)

    # Where the logarithm is not finite, a zero that arrives must stay zero on its way to x.
    fixed = detached(x)
    steep = singular & (fixed.abs() < number(x, math.inf))
    result = where(steep, fixed, x) * log + signed_zero(is_zero, x)
    shift = where(steep & ~is_zero, x - fixed, 0.0)
    up = _amplified(where(above | (y < number(y, 0.0 - offset)), shift, 0.0))
    down = _amplified(where(at_or_below, shift, 0.0))
    return result - (down - up)


def _amplified(zero: Tensor) -> Tensor:
    """`zero` again. Any gradient but 0 becomes infinite on its way back through this."""
    largest = number(zero, format_of(zero).max)
    return zero * largest * largest * largest


def _complex_times_log(
    x_re: Tensor, x_im: Tensor, y_re: Tensor, y_im: Tensor, offset: float
) -> Tensor:
    is_zero = equals(x_re, 0.0) & equals(x_im, 0.0)
    is_nan = paddle.isnan(y_re) | paddle.isnan(y_im)
    at_pole = equals(y_re, 0.0 - offset) & equals(y_im, 0.0)
    flat = is_zero & ~is_nan & (at_pole | paddle.isinf(y_re) | paddle.isinf(y_im))
    y_re, y_im = where(flat, 1.0 - offset, y_re), where(flat, 0.0, y_im)

    total = y_re + number(y_re, offset) if offset else y_re
    log = paddle.log(paddle.complex(total, y_im))
    if offset:
        log = log + _lost_by_sum(*map(detached, (y_re, total, y_im)))
    zero = signed_zero(is_zero, x_re)
    return paddle.complex(x_re, x_im) * log + paddle.complex(zero, zero)


def _lost_by_sum(y_re: Tensor, total: Tensor, y_im: Tensor) -> Tensor:
    """What log(1 + y) gains from the part of y that the sum has rounded away."""
    error = y_re - (total - number(total, 1.0))
    size = total * total + y_im * y_im
    matters = (error.abs() > number(error, 0.0)) & (size < number(size, math.inf))
    real = where(matters, error * total / size, -0.0)
    imaginary = where(matters, error * y_im * number(size, -1.0) / size, -0.0)
    return paddle.complex(real, imaginary)
