"""The highest logits of each row, in Paddle's own operators. Of equal ones, the first wins."""

import math

import paddle
from paddle import Tensor

from .._compat.convert import constant, whole_number, widen
from .._compat.dtypes import dtype_of
from .._core.primitives import picked


def class_numbers(x: Tensor) -> Tensor:
    """Returns 0, 1, 2 and so on, for each class along the last axis."""
    if paddle.in_dynamic_mode():
        return paddle.arange(x.shape[-1], device=x.place)
    return paddle.arange(x.shape[-1] if x.shape[-1] >= 0 else paddle.shape(x)[-1], dtype="int64")


def highest(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns `k` logits of each row in float32 or float64, and their classes, in no order.

    A NaN counts as +inf. Paddle's topk chooses freely among equal numbers, so it only finds the
    lowest logit that is needed, and then chooses among ranks that do not tie.
    """
    x = widen(x)
    x = x.masked_fill(paddle.isnan(x), constant(math.inf, dtype_of(x), x))
    lowest = paddle.topk(x, k)[0].min(-1, keepdim=True)
    from_the_end = (whole_number(2**31 - 2, x) - class_numbers(x)).astype("int32")
    ranks = (x >= lowest).astype("int32") * from_the_end
    ranks = ranks.masked_fill(x > lowest, constant(2**31 - 1, "int32", x))
    classes = paddle.topk(ranks, k)[1]
    return picked(x, classes), classes


def in_order(logits: Tensor, classes: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Sorts some logits of each row with their classes, highest first, and keeps `k` of them."""
    order = paddle.argsort(classes, -1)
    logits, classes = picked(logits, order), picked(classes, order)
    # The subtraction also makes both zeros +0, which a GPU's sort would tell apart.
    order = paddle.argsort(paddle.zeros_like(logits) - logits, -1, stable=True)
    if order.shape[-1] != k:
        order = paddle.slice(order, [1], [0], [k])
    return picked(logits, order), picked(classes, order)
