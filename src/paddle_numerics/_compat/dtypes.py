"""Dtypes, by name: their groups, their promotion, and the rounding of a number to one."""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import paddle

from .private import VAR_TYPES

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
COMPLEXES = ("complex64", "complex128")
INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")

NAMES = {getattr(paddle, name): name for name in FLOATS + FLOAT8S + COMPLEXES + INTEGERS}
# Older Paddle code passes a VarType. These are compared as text, since both kinds equal integers.
_NAMES_OF_EITHER_KIND = {
    repr(each): name
    for dtype, name in NAMES.items()
    for each in (dtype, VAR_TYPES.get(dtype, dtype))
}
PARTS = {"complex64": "float32", "complex128": "float64"}


class Format(NamedTuple):
    width: int
    fraction_bits: int
    min_exponent: int
    max: float

    @property
    def min_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def min_subnormal(self) -> float:
        return 2.0 ** (self.min_exponent - self.fraction_bits)


FORMATS = {
    "float8_e4m3fn": Format(8, 3, -6, 448.0),
    "float8_e5m2": Format(8, 2, -14, 57344.0),
    "float16": Format(16, 10, -14, 65504.0),
    "bfloat16": Format(16, 7, -126, float.fromhex("0x1.fep127")),
    "float32": Format(32, 23, -126, float.fromhex("0x1.fffffep127")),
    "float64": Format(64, 52, -1022, float.fromhex("0x1.fffffffffffffp1023")),
}


def dtype_of(tensor: paddle.Tensor) -> str:
    # uint16, which DLPack can bring, prints as bfloat16, and in Paddle 3.2 as DataType.UINT16.
    dtype = tensor.dtype
    return NAMES.get(dtype) or str(dtype).rpartition(".")[2].lower().replace("bfloat16", "uint16")


def name_of(dtype: Any) -> str:
    """Names a dtype that a user gives as a name, or as one of Paddle's or NumPy's."""
    if isinstance(dtype, (type, np.dtype)):
        return str(np.dtype(dtype))
    return _NAMES_OF_EITHER_KIND.get(repr(dtype), str(dtype))


def format_of(tensor: paddle.Tensor) -> Format:
    return FORMATS[dtype_of(tensor)]


def as_complex(dtype: str) -> str:
    return "complex128" if dtype in ("float64", "complex128") else "complex64"


def promote(a: str, b: str) -> str:
    """The narrowest dtype that holds every value of two floating or complex dtypes."""
    if a == b:
        return a
    if a in COMPLEXES or b in COMPLEXES:
        return as_complex(promote(PARTS.get(a, a), PARTS.get(b, b)))
    if FORMATS[a].width == FORMATS[b].width:
        return "float32" if a in HALVES else "float16"
    return max(a, b, key=lambda dtype: FORMATS[dtype].width)


def round_to(dtype: str, number: Any) -> float:
    """The nearest value of `dtype` to a real number of any size or precision, ties to even."""
    if isinstance(number, np.generic) and not isinstance(number, np.longdouble):
        number = number.item()
    if number == 0 or number != number:
        return float(number)
    size = _round_positive(dtype, abs(number))
    return size if number > 0 else -size


@functools.lru_cache(typed=True)
def _round_positive(dtype: str, number: Any) -> float:
    target = FORMATS[dtype]
    # float8_e4m3fn has no infinity. Its largest value keeps the direction, where a NaN would not.
    overflow = target.max if dtype == "float8_e4m3fn" else math.inf
    if number == math.inf:
        return overflow
    numerator, denominator = number.as_integer_ratio()
    exponent = max(numerator.bit_length() - denominator.bit_length(), target.min_exponent)
    gap = Fraction(2) ** (exponent - target.fraction_bits)
    rounded = round(Fraction(numerator, denominator) / gap) * gap
    return float(rounded) if rounded <= target.max else overflow
