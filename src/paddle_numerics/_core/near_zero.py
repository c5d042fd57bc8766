"""Functions that cancel near 0 if they are written plainly, for tensors without history."""

import math

import paddle
from paddle import Tensor

from .._compat.dtypes import dtype_of, format_of
from .primitives import is_outside, number, polynomial, where

# How many terms of the Taylor series are needed, by dtype and by the bound on |x|.
_TERMS = {("float32", 1): 10, ("float32", 2): 14, ("float64", 1): 18, ("float64", 2): 23}


def expm1mx_series(x: Tensor, bound: int) -> Tensor:
    """Sums the series for |x| up to `bound`, which is 1 or 2."""
    tail = polynomial(x, [1 / math.factorial(n + 2) for n in range(_TERMS[dtype_of(x), bound])])
    tail = tail * x
    return tail * x


def log1p(y: Tensor) -> Tensor:
    """Not Paddle's, which on a GPU and in ONNX is log(1 + y)."""
    log, excess = log1p_and_excess(y)
    return log - excess


def log1p_and_excess(y: Tensor) -> tuple[Tensor, Tensor]:
    """log1p(y) is the first less the second, which is far smaller."""
    one = number(y, 1.0)
    total = one + y
    # What the sum has rounded away is put back. Where that is most of y, two terms of the series.
    excess = where(is_outside(total), 0.0, (total - one - y) / total)
    large = y.abs() > number(y, 2.0 ** (-format_of(y).fraction_bits // 2 - 2))
    small = where(large, 0.0, y)
    return where(large, paddle.log(total), small), where(
        large, excess, small * small * number(y, 0.5)
    )
