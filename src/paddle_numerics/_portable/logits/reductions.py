"""Reductions over the classes of each row, which are last, and which other ranks may share."""

from collections.abc import Callable

import paddle
from paddle import Tensor

from ..._compat import quiet
from ..._compat.dtypes import dtype_of, format_of
from ..._ranks import Split
from ..primitives import extended, narrowed, number, reusing


def local_total(x: Tensor) -> Tensor:
    """Paddle's own sum, which has derivatives."""
    return x.sum(-1, keepdim=True)


def _exact_part(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of the terms, rounded so coarsely that it is exact, and what each has lost."""
    size = paddle.minimum(local_total(x.abs()), number(x, format_of(x).max / 16))
    shift = size * number(x, 4.0)
    coarse = reusing(x + shift, "subtract", shift)
    return local_total(coarse), x - coarse


def _accurate_total(x: Tensor) -> Tensor:
    """Paddle's CPU adds a row up one by one, and so loses four digits on a long one."""
    if (wide := extended(x)) is not x:
        return local_total(wide)
    total, rest = _exact_part(x)
    if dtype_of(x) == "float32":  # in which the rest of a long row is not yet small enough
        more, rest = _exact_part(rest)
        return total + (more + local_total(rest))
    return total + local_total(rest)


class OverClasses:
    """For tensors with no history."""

    def __init__(self, split: Split | None) -> None:
        self._ranks = split and split.ranks

    def _of_all_ranks(self, own: Tensor, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
        if not self._ranks:
            return own
        return reduce(self._ranks.gathered(own.flatten()), 0).reshape(own.shape)

    def total(self, x: Tensor) -> Tensor:
        return narrowed(self._of_all_ranks(_accurate_total(x), paddle.sum), x)

    def highest(self, x: Tensor) -> Tensor:
        return self._of_all_ranks(quiet.highest(x, -1, keepdim=True), quiet.highest)

    def any(self, condition: Tensor) -> Tensor:
        own = paddle.any(condition, -1, keepdim=True)
        if not self._ranks:
            return own
        return self._of_all_ranks(own.astype("int32"), paddle.sum).astype("bool")
