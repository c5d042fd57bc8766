"""The exact functions, which are about how a number is stored."""

from paddle import Tensor

from .._compat.dtypes import FLOATS, name_of
from .._compat.mode import Mode, current_mode
from .._core.entry import entry_point
from .._core.operands import Operand
from .operator import Operator
from .portable import representation
from .portable.straight_through import with_identity_gradient

_SIGNBIT = Operator("signbit", representation.signbit)
_NEXTAFTER = Operator("nextafter", representation.nextafter)
_SPACING = Operator("spacing", representation.spacing)
_ULP_DISTANCE = Operator("ulp_distance", representation.ulp_distance)


@entry_point(input="x")
def signbit(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Whether the sign bit is set, as a bool tensor: also for -0.0 and for a negative NaN.

    Args:
        x: A tensor of any real dtype. Alias: `input`.
        name: Unused; taken as Paddle's functions take it.
        out: A tensor to receive the result.

    >>> pn.signbit(paddle.to_tensor([-0.0, 0.0, -2.0])).tolist()
    [True, False, True]
    """
    return _SIGNBIT(x, out=out)


@entry_point(input="x", other="y")
def nextafter(
    x: Operand,
    y: Operand,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    straight_through: bool = False,
) -> Tensor:
    """The next value of the result's dtype after `x` toward `y`; `y` if they are equal.

    Args:
        x: A float tensor or a number. Alias: `input`.
        y: A float tensor or a number that broadcasts with `x`. Alias: `other`.
        name: Unused; taken as Paddle's functions take it.
        out: A tensor to receive the result.
        straight_through: Give `x` a gradient of 1. Otherwise the result has no gradient.

    >>> pn.nextafter(paddle.to_tensor([0.0, 1.0], "float64"), 2).tolist()
    [5e-324, 1.0000000000000002]
    """
    if not straight_through:
        return _NEXTAFTER(x, y, out=out)

    def compute(mode: Mode, x: Tensor, y: Tensor) -> Tensor:
        return with_identity_gradient(mode, x, _NEXTAFTER.compute(mode, x, y))

    return _NEXTAFTER.run(current_mode(), (x, y), out, compute)


@entry_point(in_place=True, input="x", other="y")
def nextafter_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`nextafter`, written into `x`, which keeps its shape and dtype. For dynamic mode.

    >>> x = paddle.to_tensor([3.0], "float16")
    >>> pn.nextafter_(x, -1).tolist(), x.tolist()
    ([2.998046875], [2.998046875])
    """
    return _NEXTAFTER.in_place(x, y)


@entry_point(input="x")
def spacing(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The signed gap from `x` to the next value away from zero. Both zeros count as positive.

    >>> pn.spacing(paddle.to_tensor([1.0, -1024.0], "float16")).tolist()
    [0.0009765625, -1.0]
    """
    return _SPACING(x, out=out)


@entry_point(input="x", other="y")
def ulp_distance(
    x: Operand,
    y: Operand,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    dtype: object = None,
) -> Tensor:
    """How many `nextafter` steps lie between `x` and `y`, as int64.

    +0 and -0 are 0 apart, and so are two NaNs. A NaN against a number, or a count that does not
    fit, gives the largest int64. So a sum of the results can overflow.

    With `dtype`, both operands are first rounded to that float dtype, and the steps are its own.
    Use it to compare a result with a reference of higher precision.

    >>> pn.ulp_distance(paddle.to_tensor([0.1 + 0.2, 0.3], "float64"), 0.3).tolist()
    [1, 0]
    >>> third = paddle.to_tensor(1 / 3)
    >>> pn.ulp_distance(third.astype("bfloat16"), third, dtype="bfloat16").item()
    0
    """
    if dtype is None:
        return _ULP_DISTANCE(x, y, out=out)
    if (chosen := name_of(dtype)) not in FLOATS:
        raise TypeError(f"ulp_distance(): 'dtype' is {dtype!r}; accepted are {', '.join(FLOATS)}")
    return _ULP_DISTANCE.run(current_mode(), (x, y), out, _ULP_DISTANCE.compute, chosen)
