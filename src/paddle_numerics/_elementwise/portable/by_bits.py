"""The exact functions in integer arithmetic. Only dynamic mode can read a float's bits."""

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, reinterpreted, whole_number, widen
from ..._compat.dtypes import dtype_of, format_of
from ..._core.primitives import broadcast, unless


class _Bits:
    """Floats as a sign and a size, which counts the steps from zero."""

    def __init__(self, x: Tensor, bits: Tensor) -> None:
        self._dtype, (self._width, fraction_bits, *_) = dtype_of(x), format_of(x)
        self.zero, self._sign = whole_number(0, x), whole_number(-(2 ** (self._width - 1)), x)
        self.is_negative = bits < self.zero
        self.size = paddle.where(self.is_negative, bits - self._sign, bits)
        self.is_nan = self.size > whole_number(2 ** (self._width - 1) - 2**fraction_bits, x)

    @staticmethod
    def of(*operands: Tensor) -> list["_Bits"]:
        bits = (reinterpreted(x, f"int{format_of(x).width}").astype("int64") for x in operands)
        return list(map(_Bits, operands, broadcast(*bits)))

    def place(self) -> Tensor:
        """In the order of the floats, where both zeros are 0."""
        return paddle.where(self.is_negative, self.zero - self.size, self.size)

    def floats(self, is_negative: Tensor, size: Tensor) -> Tensor:
        bits = paddle.where(is_negative, size + self._sign, size)
        return reinterpreted(bits.astype(f"int{self._width}"), self._dtype)


def _chosen(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`where`, for bools."""
    return (a & condition) | unless(b, condition)


def signbit(x: Tensor) -> Tensor:
    return _Bits.of(x)[0].is_negative


def nextafter(x: Tensor, y: Tensor) -> Tensor:
    a, b = _Bits.of(x, y)
    start, target = a.place(), b.place()
    place = start + (start < target).astype("int64") - (start > target).astype("int64")
    gives_y = unless(start == target, a.is_nan) | b.is_nan
    size = paddle.where(gives_y, b.size, paddle.where(a.is_nan, a.size, place.abs()))
    # A step onto zero keeps the sign of x.
    is_negative = (place < a.zero) | ((place == a.zero) & a.is_negative)
    return a.floats(_chosen(gives_y, b.is_negative, is_negative), size)


def spacing(x: Tensor) -> Tensor:
    (a,) = _Bits.of(x)
    # The step from an infinity is a NaN, and a NaN stays one.
    size = a.size + paddle.logical_not(a.is_nan).astype("int64")
    neighbour = a.floats(a.place() < a.zero, size)
    return narrow(widen(neighbour) - widen(x.detach()), dtype_of(x))


def ulp_distance(x: Tensor, y: Tensor) -> Tensor:
    a, b = _Bits.of(x, y)
    largest = whole_number(2**63 - 1, x)
    through_zero = paddle.minimum(a.size, largest - b.size) + b.size
    signs_differ = unless(a.is_negative | b.is_negative, a.is_negative & b.is_negative)
    steps = paddle.where(signs_differ, through_zero, (a.size - b.size).abs())
    any_is_nan = a.is_nan | b.is_nan
    beside_nan = unless(any_is_nan, a.is_nan & b.is_nan).astype("int64") * largest
    return paddle.where(any_is_nan, beside_nan, steps)
