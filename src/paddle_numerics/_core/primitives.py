"""What the portable forms are made of.

Paddle's arithmetic with a Python number loses the sign of zero, and in a graph rounds the number
to float32; its `==` has a tolerance. So here numbers are tensors, and zero is found by a cast.
With `FLAGS_check_nan_inf` any infinity raises, so none may arise where the result is finite.
"""

import functools
import math
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor

from .._compat.convert import cast, constant, narrow, whole_number, widen
from .._compat.devices import has_every_kernel, is_on_cpu
from .._compat.dtypes import HALVES, dtype_of, format_of
from .._compat.mode import Mode


def number(like: Tensor, value: float) -> Tensor:
    return constant(value, dtype_of(like), like)


def filled(like: Tensor, value: float) -> Tensor:
    if paddle.in_dynamic_mode():
        return paddle.full_like(like, value)
    return paddle.ones_like(like) * number(like, value)


def where(condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
    """At least one of `a` and `b` is a tensor, and every tensor has the same shape.

    What may be -0 must be `b`: onnxruntime loses the sign of a zero in `a`. It also swaps the two
    if the condition is a negation.
    """
    if isinstance(a, float):
        a = filled(b, a)
    if isinstance(b, float):
        b = filled(a, b)
    return paddle.where(condition, a, b)


def each_class(of_row: Tensor, like: Tensor) -> Tensor:
    """Returns a row's condition in the shape of `like`."""
    return of_row & paddle.ones_like(like, "bool")


def reusing(scratch: Tensor, method: str, *others: Tensor) -> Tensor:
    """`scratch.method(*others)`, in place if possible: fresh memory costs more than a pass."""
    return getattr(scratch, f"{method}_" if paddle.in_dynamic_mode() else method)(*others)


def replaced(scratch: Tensor, condition: Tensor, value: float) -> Tensor:
    """`where(condition, value, scratch)`, in place if possible."""
    # Ascend lacks masked_fill.
    if paddle.in_dynamic_mode() and scratch.ndim and scratch.size and has_every_kernel(scratch):
        return scratch.masked_fill_(condition, number(scratch, value))
    return where(condition, value, scratch)


def negated(x: Tensor) -> Tensor:
    return x * number(x, -1.0)


def reciprocal(x: Tensor) -> Tensor:
    """Paddle 3.2's predictor swaps the operands of a division whose first one is broadcast."""
    return paddle.ones_like(x) / x


def _prefers_xor(condition: Tensor) -> bool:
    """On a CPU it is several times as quick as Paddle's negations. XPU lacks it."""
    return bool(paddle.in_dynamic_mode()) and is_on_cpu(condition)


def is_false(condition: Tensor) -> Tensor:
    if _prefers_xor(condition):
        return condition ^ paddle.ones_like(condition)
    return paddle.logical_not(condition)


def is_nonzero(x: Tensor) -> Tensor:
    """True for a NaN too."""
    return x.astype("bool")


def is_zero(x: Tensor) -> Tensor:
    return is_false(is_nonzero(x))


def unless(condition: Tensor, exception: Tensor) -> Tensor:
    if _prefers_xor(condition):
        return condition ^ (condition & exception)
    return condition & paddle.logical_not(exception)


def is_outside(x: Tensor, bound: float = 0.0) -> Tensor:
    """Where `x` is at most `bound`, or infinite. A NaN is inside, so that it spreads."""
    return (x <= number(x, bound)) | paddle.isinf(x)


def infinities(like: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """+inf, -inf, NaN or +0: where only `positive`, only `negative`, both or neither holds."""

    # 1 / 0, -1 / 0, 0 / 0 or 0 / 1.
    sign = reusing(positive.astype(like.dtype), "subtract", negative.astype(like.dtype))
    return reusing(sign, "divide", is_false(positive | negative).astype(like.dtype))


def extended(x: Tensor) -> Tensor:
    """`x` in float64, unless the device may lack that.

    The float32 logarithm is too coarse on a GPU in Paddle 3.2, and in onnxruntime. And float64 has
    room for any quotient of float32 numbers.
    """
    return x.astype("float64") if dtype_of(x) != "float64" and has_every_kernel(x) else x


def narrowed(x: Tensor, like: Tensor) -> Tensor:
    return narrow(x, dtype_of(like))


def ones_of_broadcast(*operands: Tensor) -> Tensor | None:
    """Ones in the shape of the broadcast; None if each operand has that shape already."""
    shapes = [list(x.shape) for x in operands]
    if len(operands) == 1 or (shapes.count(shapes[0]) == len(shapes) and -1 not in shapes[0]):
        return None
    return functools.reduce(paddle.multiply, (paddle.ones_like(x) for x in operands if x.ndim))


def broadcast(*operands: Tensor) -> list[Tensor]:
    # Paddle's own ways crash in backward, or lose the sign of zero.
    ones = ones_of_broadcast(*operands)
    return [x if ones is None else x * ones for x in operands]


def elementwise(
    mode: Mode,
    form: Callable[..., Tensor],
    *operands: Tensor,
    collapse: Callable[[Tensor], Tensor] = lambda x: x,
) -> Tensor:
    """Call `form` on the operands, broadcast to one shape, with half types in float32.

    `collapse` slices an operand down to the shape of the result.
    """
    tensors = broadcast(*map(widen, operands))
    if mode in (Mode.PROGRAM, Mode.SAVE):
        # The CPU predictor overwrites oneDNN results that are still needed: it gets even
        # s * log(s) wrong. It works in place only where it knows the inner extents.
        rank, one = tensors[0].ndim, paddle.ones([1], "int64")
        hidden = paddle.concat([*[one] * (2 - rank), *([paddle.shape(tensors[0])] if rank else [])])
        result = form(*(x.reshape(hidden * one) for x in tensors))
        result = result.reshape(paddle.shape(collapse(tensors[0])) if rank else [])
    else:
        result = form(*tensors)
    return narrowed(result, operands[0]) if dtype_of(operands[0]) in HALVES else result


def polynomial(z: Tensor, coefficients: Sequence[float]) -> Tensor:
    """From the constant term up, for a `z` without history."""
    total = filled(z, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = reusing(reusing(total, "multiply", z), "add", number(z, coefficient))
    return total


def plus_zero(value: Tensor, zero: Tensor) -> Tensor:
    """`value`, to the sign of its zeros, with the derivatives of an expression that is zero."""
    return value - (number(zero, 0.0) - zero)


def amplified(zero: Tensor, condition: Tensor) -> Tensor:
    """`zero` again. Where `condition` holds, any gradient but 0 comes back infinite."""
    factor = where(condition, format_of(zero).max, paddle.ones_like(zero))
    return zero * factor * factor * factor


def _flat_places(length: int, places: Tensor) -> Tensor:
    """Turns places in rows of this length into places among all their elements."""
    starts = paddle.arange(math.prod(places.shape[:-1]), device=places.place)
    starts = (starts * whole_number(length, places)).unsqueeze(-1)
    return (places.reshape([len(starts), places.shape[-1]]) + starts).reshape([-1])


def picked(rows: Tensor, places: Tensor) -> Tensor:
    """Does what `take_along_axis` does on the last axis. A CUDA graph could not replay that."""
    if not paddle.in_dynamic_mode() or is_on_cpu(rows) or not places.size:
        return paddle.take_along_axis(rows, places, -1, broadcast=False)
    return rows.reshape([-1]).gather(_flat_places(rows.shape[-1], places)).reshape(places.shape)


def added_at(length: int, places: Tensor, terms: Tensor) -> Tensor:
    """In dynamic mode: returns a matrix of zeros, with each row's terms added at their places."""
    zeros = paddle.zeros([len(places) * length], terms.dtype, device=places.place)
    index = _flat_places(length, places).unsqueeze(-1)
    return paddle.scatter_nd_add(zeros, index, terms.reshape([-1])).reshape([len(places), length])


def in_float64(mode: Mode, x: Tensor) -> Tensor:
    """Converts a tensor for a formula that reads it several times."""
    if dtype_of(x) == "float64":
        return x
    wide = cast(mode, x, "float64")
    # The CPU predictor would overwrite oneDNN's cast at its first use. oneDNN has no float64, so it
    # takes no part in this product, or in anything after it.
    return number(wide, 1.0) * wide if mode in (Mode.PROGRAM, Mode.SAVE) else wide
