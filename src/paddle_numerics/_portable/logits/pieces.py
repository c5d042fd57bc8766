"""Works through a few rows at a time, since a form has dozens of intermediates of its own size."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import paddle
from paddle import Tensor

from ..._ranks import Split

if TYPE_CHECKING:
    from .row_form import RowForm

_PIECES = 64
# Smaller pieces would spend their time on calls, and on a GPU on launches.
_LEAST_ON_CPU, _LEAST_ELSEWHERE = 1 << 15, 1 << 22


def picked(rows: Tensor, places: Tensor | None) -> Tensor:
    return rows if places is None else paddle.take_along_axis(rows, places, -1, broadcast=False)


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape([-1, x.shape[-1]])


class InPieces:
    """A function of rows in dynamic mode. With `places`, its value is taken only at those.

    The form of a piece is not kept, but made again for each gradient.
    """

    def __init__(
        self,
        form_at: Callable[..., "RowForm"],
        places: Tensor | None,
        reduces: bool,
        split: Split | None,
        *points: Tensor,
    ) -> None:
        self._form_at, self._places, self._points = form_at, places, points
        # Only then is what arrives for the operand a tensor that nobody else has.
        self._may_overwrite = reduces or places is not None
        x = points[0]
        least = _LEAST_ON_CPU if x.place.is_cpu_place() else _LEAST_ELSEWHERE
        # Ranks that share their rows must cut them alike.
        rows, classes = math.prod(x.shape[:-1]), max(split.lengths) if split else x.shape[-1]
        self._step = -(-max(rows * classes // _PIECES, least) // classes)
        self._is_whole = rows <= self._step or x.is_dist()
        self._form: RowForm | None = None

    def _whole(self) -> "RowForm":
        if self._form is None:
            self._form = self._form_at(*self._points)
            self._form.value()
        return self._form

    def _pieces(self) -> Iterator[tuple[slice, "RowForm", Tensor]]:
        matrices = list(map(_as_matrix, self._points))
        for first in range(0, matrices[0].shape[0], self._step):
            rows = slice(first, first + self._step)
            form = self._form_at(*(x[rows] for x in matrices))
            yield rows, form, form.value()

    def value(self) -> Tensor:
        if self._is_whole:
            self._form = self._form_at(*self._points)
            return picked(self._form.value(), self._places)
        places = None if self._places is None else _as_matrix(self._places)
        values = [
            picked(value, None if places is None else places[rows])
            for rows, _, value in self._pieces()
        ]
        return paddle.concat(values).reshape([*self._points[0].shape[:-1], -1])

    def gradient(self, index: int, incoming: Tensor, arrived: Tensor | None = None) -> Tensor:
        if self._is_whole:
            return self._whole().gradient(index, incoming)
        is_spare = self._may_overwrite and arrived is not None and arrived.is_contiguous()
        result = arrived if is_spare else paddle.empty_like(self._points[0])
        matrix, incoming = _as_matrix(result), _as_matrix(incoming)
        for rows, form, _ in self._pieces():
            paddle.assign(form.gradient(index, incoming[rows]), matrix[rows])
        return result

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        return self._whole().gradient_with_history(index, incoming, *operands)
