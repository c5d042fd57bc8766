"""Complex xlogy and xlog1py, which Paddle differentiates by itself."""

from functools import partial

import paddle
from paddle import Tensor

from ..._compat.convert import detached
from ..._compat.dtypes import format_of
from ..._compat.mode import Mode
from ..._core.primitives import amplified, elementwise, is_nonzero, is_zero, number, unless, where


def complex_times_log(mode: Mode, x: Tensor, y: Tensor, offset: float) -> Tensor:
    # By parts: complex arithmetic turns an infinity into a NaN, and loses the sign of a zero
    # imaginary part, which chooses between the two values of a negative number's logarithm.
    parts = (part(z) for z in (x, y) for part in (paddle.real, paddle.imag))
    return elementwise(mode, partial(_by_parts, mode, offset), *parts)


def _by_parts(
    mode: Mode, offset: float, x_re: Tensor, x_im: Tensor, y_re: Tensor, y_im: Tensor
) -> Tensor:
    fixed = [detached(part) for part in (x_re, x_im, y_re, y_im)]
    x_is_zero = is_zero(fixed[0]) & is_zero(fixed[1])
    y_is_nan = paddle.isnan(fixed[2]) | paddle.isnan(fixed[3])
    at_pole = is_zero(fixed[2] + number(y_re, offset)) & is_zero(fixed[3])
    singular = unless(at_pole | paddle.isinf(fixed[2]) | paddle.isinf(fixed[3]), y_is_nan)
    flat = x_is_zero & singular
    # Adding this turns just the zeros of a zero x positive. Two constants would be merged.
    zero = (x_is_zero.astype(x_re.dtype) - number(x_re, 0.5)) * number(x_re, 0.0)

    if any(map(mode.records, (x_re, y_re))):
        # Where a slope is not finite, the operand is cut off, and is joined again in such a way
        # that an incoming 0 gives 0 and any other gradient NaN.
        x_cut = unless(singular, flat)
        y_cut = x_cut | unless(paddle.isinf(fixed[0]) | paddle.isinf(fixed[1]), y_is_nan)
        cuts, parts = (x_cut, x_cut, y_cut, y_cut), (x_re, x_im, y_re, y_im)
        for cut, part in zip(cuts, parts, strict=True):
            joint = paddle.tanh(where(cut, part, 0.0)) * number(part, 0.0)
            zero = zero - (number(part, 0.0) - amplified(where(cut, joint, 0.0), cut))
        x_re, x_im, y_re, y_im = map(where, cuts, fixed, parts)

    y_re, y_im = where(flat, 1.0 - offset, y_re), where(flat, 0.0, y_im)
    total = y_re + number(y_re, offset) if offset else y_re
    log = paddle.log(paddle.complex(total, y_im))
    if offset:
        log = log + _lost_by_sum(*map(detached, (y_re, total, y_im)))
    return paddle.complex(x_re, x_im) * log + paddle.complex(zero, zero)


def _lost_by_sum(y_re: Tensor, total: Tensor, y_im: Tensor) -> Tensor:
    """What log(1 + y) gains from the part of y that the sum has rounded away."""
    error = y_re - (total - number(total, 1.0))
    limit = number(total, 2.0 ** format_of(total).fraction_bits)
    matters = is_nonzero(error) & (total.abs() < limit) & (y_im.abs() < limit)
    total, y_im = where(matters, total, 1.0), where(matters, y_im, 0.0)
    share = where(matters, error, 0.0) / (total * total + y_im * y_im)
    real = where(matters, share * total, -0.0)
    return paddle.complex(real, where(matters, share * y_im * number(share, -1.0), -0.0))
