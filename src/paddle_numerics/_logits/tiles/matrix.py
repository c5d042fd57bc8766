"""A tensor's rows as a matrix, wherever they lie in memory. Nothing here copies them."""

import math
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat.convert import whole_number


class Matrix(NamedTuple):
    memory: Tensor  # contiguous; element 0 starts row 0
    view: Tensor | None  # the same rows as a tensor of two axes, if they are evenly spaced
    row_stride: int
    column_stride: int
    columns: int
    rows: range  # which of them the matrix has, unless `places` says so
    places: Tensor | None = None  # The matrix has these rows. A negative number stands for zeros.

    @staticmethod
    def of(x: Tensor) -> "Matrix":
        """Takes a tensor without history. Its last axis gives the columns."""
        *leading, columns = x.shape
        rows = range(math.prod(leading))
        if x.is_contiguous() or not x.size or min(x.strides) < 0:
            view = x if x.ndim == 2 and x.is_contiguous() else x.reshape([len(rows), columns])
            view = view.detach().contiguous()
            return Matrix(view, view, columns, 1, columns, rows)
        *strides, column_stride = x.strides
        span = 1 + sum((n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True))
        memory = x.as_strided([span], [1], x.offset)
        if x.ndim == 2:
            return Matrix(memory, x, strides[0], column_stride, columns, rows)
        index = paddle.zeros([1], "int64", device=x.place)
        for extent, stride in zip(leading, strides, strict=True):
            steps = paddle.arange(extent, device=x.place) * whole_number(stride, index)
            index = (index.unsqueeze(-1) + steps).reshape([-1])
        return Matrix(memory, None, 1, column_stride, columns, rows, index)

    @property
    def is_dense(self) -> bool:
        """Whether its rows lie end to end, so that a product can read them where they are."""
        return self.places is None and self.view is self.memory

    def block(self, rows: slice) -> "Matrix":
        own = self.rows[rows]
        is_all = self.places is None or len(own) == len(self.rows)
        return self._replace(rows=own, places=self.places if is_all else self.places[rows])  # type: ignore[index]

    def at(self, index: Tensor | None) -> "Matrix":
        """Chooses among all the rows of the tensor. None chooses them all."""
        if index is None:
            return self
        if self.places is not None and index.size:
            index = paddle.where(index < 0, index, self.places.gather(index.clip(min=0)))
        return self._replace(rows=range(len(index)), places=index)
