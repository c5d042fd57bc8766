"""Which rows of a call are computed. Padding is left out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat.convert import whole_number
from ..._compat.devices import is_capturing, read
from ..._core.primitives import each_class


class Rows(NamedTuple):
    """In a CUDA graph's capture no row can be left out, so padding is computed as zeros."""

    shape: list[int]  # of the call, without the classes
    computed: int
    is_real: Tensor | None = None  # for each row of the call, unless all are
    places: Tensor | None = None  # of each computed row among all; -1 for padding
    positions: Tensor | None = None  # of each row of the call among the computed; -1 for padding

    @property
    def total(self) -> int:
        return math.prod(self.shape)

    def taken(self, matrix: Tensor, padding: float) -> Tensor:
        """Returns the computed rows of a matrix that has a row for each of the call."""
        return at(matrix, self.places, padding)

    def spread(self, matrix: Tensor, padding: float) -> Tensor:
        """Undoes `taken`."""
        return at(matrix, self.positions, padding)

    def index_in(self, own_shape: Sequence[int], place: object) -> Tensor | None:
        """Finds the computed rows in an operand, which may be broadcast. None means all."""
        if math.prod(own_shape) == self.total:
            return self.places
        if not self.computed:
            return paddle.zeros([0], "int64", device=place)
        index = paddle.arange(math.prod(own_shape), device=place).reshape(own_shape)
        return at(index.expand(self.shape).reshape([self.total]), self.places, -1)


def at(x: Tensor, index: Tensor | None, padding: float | None) -> Tensor:
    """Gathers along the first axis. A negative index gives `padding`, or with None any row."""
    if index is None:
        return x
    if not (x.size and index.size):
        return paddle.full([len(index), *x.shape[1:]], padding or 0, x.dtype, device=x.place)
    found = x.gather(index.clip(min=0))
    if padding is None:
        return found
    is_padding = each_class((index < 0).reshape([-1, *[1] * (x.ndim - 1)]), found)
    return paddle.where(is_padding, paddle.full_like(found, padding), found)


def any_change(changes: Sequence[Tensor | bool]) -> bool:
    return _asked(changes, None)[0]


def real_rows(
    shape: list[int], is_real: Tensor | None, changes: Sequence[Tensor | bool]
) -> tuple[Rows, bool]:
    """Also tells whether any of the `changes` holds, since both take the same wait."""
    total = math.prod(shape)
    if is_real is None or not total:
        return Rows(shape, total), any_change(changes)
    every_row, none = paddle.arange(total, device=is_real.place), whole_number(-1, is_real)
    if is_capturing():
        index = paddle.where(is_real, every_row, none.expand([total]))
        return Rows(shape, total, is_real, index, index), any_change(changes)
    so_far = is_real.astype("int64").cumsum()
    has_changed, count = _asked(changes, so_far[-1])
    if count == total:
        return Rows(shape, total), has_changed
    positions = so_far + none
    places = paddle.searchsorted(positions, every_row[:count]) if count else every_row[:0]
    positions = paddle.where(is_real, positions, none.expand([total]))
    return Rows(shape, count, is_real, places, positions), has_changed


def _asked(changes: Sequence[Tensor | bool], count: Tensor | None) -> tuple[bool, int]:
    on_device = [x.astype("int64") for x in (*changes, count) if isinstance(x, Tensor)]
    answers = read(paddle.stack(on_device)).tolist() if on_device else []
    number = 0 if count is None else answers.pop()
    return any(answers) or any(each is True for each in changes), number
