"""Which rows of a tensor are computed: padding is left out, and broadcast rows are repeated."""

import math
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, widen
from ..._compat.dtypes import dtype_of
from ..._compat.mode import is_capturing

_ALL = slice(None)


def as_matrix(x: Tensor) -> Tensor:
    return x.reshape([math.prod(x.shape[:-1]), x.shape[-1]])


def part_of(x: Tensor, place: tuple[slice, ...]) -> Tensor:
    """`x[place]`, by itself in memory. `contiguous` would change `x` if the part is all of it."""
    return x[place].detach().contiguous()


class Rows(NamedTuple):
    total: int  # in the tensor
    places: Tensor | None = None  # of the computed rows in the tensor
    is_real: Tensor | None = None  # where padding cannot be left out, and is set to 0 instead

    @staticmethod
    def real_among(total: int, is_real: Tensor | None) -> "Rows":
        if is_real is None or not total:
            return Rows(total)
        if is_capturing():
            return Rows(total, None, is_real.unsqueeze(-1))
        index = paddle.nonzero(is_real)
        return Rows(total, None if len(index) == total else index.reshape([len(index)]))

    @property
    def computed(self) -> int:
        return self.total if self.places is None else len(self.places)

    def of_operand(self, own_shape: list[int], shape: list[int], place: object) -> "Rows":
        """The same rows in an operand that is broadcast. The shapes are without the classes."""
        total = math.prod(own_shape)
        if total == self.total:
            return self
        if not self.computed:
            return Rows(total, paddle.zeros([0], "int64", device=place))
        index = paddle.arange(total, device=place).reshape(own_shape).expand(shape).reshape([-1])
        return Rows(
            total, index if self.places is None else index.gather(self.places), self.is_real
        )

    def taken(self, matrix: Tensor, block: slice = _ALL) -> Tensor:
        """The computed rows of a matrix, or a `block` of them."""
        if not self.computed or not matrix.shape[1]:
            shape = [len(range(self.computed)[block]), matrix.shape[1]]
            return paddle.empty(shape, matrix.dtype, device=matrix.place)
        if self.places is None:
            rows = part_of(matrix, (block,))
        elif dtype_of(matrix) == "float16" and matrix.place.is_cpu_place():  # which has no gather
            rows = narrow(widen(matrix).gather(self.places[block]), "float16")
        else:
            rows = matrix.gather(self.places[block])
        return rows if self.is_real is None else _or_zero(self.is_real[block], rows)

    def spread(self, rows: Tensor) -> Tensor:
        """Undoes `taken`, in float32 or float64: with 0 for padding, and repeated rows added up."""
        if self.is_real is not None:
            rows = _or_zero(self.is_real, rows)
        if self.places is None:
            return rows
        matrix = paddle.zeros([self.total, rows.shape[1]], rows.dtype, device=rows.place)
        return matrix.index_add_(self.places, 0, rows) if rows.size else matrix


def _or_zero(is_real: Tensor, rows: Tensor) -> Tensor:
    return paddle.where(is_real.expand(rows.shape), rows, paddle.zeros_like(rows))
