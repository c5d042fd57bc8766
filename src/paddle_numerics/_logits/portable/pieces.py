"""Works through a few rows at a time, since a form has dozens of intermediates of its own size."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import paddle
from paddle import Tensor

from ..._compat.devices import is_on_cpu
from ..._core.primitives import picked
from ..ranks import NO_SECOND_DERIVATIVES, Split
from .reductions import OverClasses, StageNeeded, Stages, exchange, of_all_pieces

_PIECES = 64


def least_size(x: Tensor) -> int:
    """Smaller pieces would spend their time on calls, and on a GPU on launches."""
    return 1 << 15 if is_on_cpu(x) else 1 << 22


class Form(Protocol):
    """A function of rows at one point. row_form.py has the details."""

    def value(self) -> Tensor: ...

    def slope(self, index: int) -> Tensor: ...

    def gradient(self, index: int, incoming: Tensor) -> Tensor: ...

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor: ...


def _at(rows: Tensor, places: Tensor | None) -> Tensor:
    return rows if places is None else picked(rows, places)


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape([-1, x.shape[-1]])


class InPieces:
    """A function of rows in dynamic mode. With `places`, its value is taken only at those.

    The form of a piece is not kept, but made again for each gradient.
    """

    def __init__(
        self, form_at: Callable[..., Form], places: Tensor | None, *points: Tensor
    ) -> None:
        self._form_at, self._places, self._points = form_at, places, points
        x = points[0]
        rows, classes = math.prod(x.shape[:-1]), x.shape[-1]
        step = -(-max(rows * classes // _PIECES, least_size(x)) // classes)
        self._pieces = [slice(first, first + step) for first in range(0, rows, step)]
        self._whole_form: Form | None = None

    def _is_whole(self) -> bool:
        return len(self._pieces) <= 1

    def _whole(self) -> Form:
        if self._whole_form is None:
            self._whole_form = self._form_at(OverClasses(), *self._points)
            self._whole_form.value()
        return self._whole_form

    def _classes_of(self, rows: slice) -> OverClasses:
        return OverClasses()

    def _forms(self) -> Callable[[slice], Form]:
        matrices = list(map(_as_matrix, self._points))
        return lambda rows: self._form_at(self._classes_of(rows), *(x[rows] for x in matrices))

    def value(self) -> Tensor:
        if self._is_whole():
            self._whole_form = self._form_at(OverClasses(), *self._points)
            return _at(self._whole_form.value(), self._places)
        form_of = self._forms()
        places = None if self._places is None else _as_matrix(self._places)
        values = [
            _at(form_of(rows).value(), None if places is None else places[rows])
            for rows in self._pieces
        ]
        return paddle.concat(values).reshape([*self._points[0].shape[:-1], -1])

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        """The result may take the memory of `spare`, even if `incoming` lies there."""
        if self._is_whole():
            return self._whole().gradient(index, incoming)
        x, form_of, incoming = self._points[0], self._forms(), _as_matrix(incoming)
        result = _as_matrix(paddle.empty_like(x) if spare is None else spare)
        for rows in self._pieces:
            form = form_of(rows)
            form.value()
            # Not `assign` to the slice, which is a copy under FLAGS_use_stride_kernel=0.
            result[rows] = form.gradient(index, incoming[rows])
        return result.reshape(x.shape)

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        return self._whole().gradient_with_history(index, incoming, *operands)


class SplitInPieces(InPieces):
    """The same where other ranks hold some of the classes.

    Each stage of reductions is first run on every piece, so that one exchange serves all rows.
    The slopes toward the `wanted` operands are prepared with the value. So a backward pass talks
    only if it must sum the incoming gradient, which is then that of the function `summing`.
    """

    def __init__(
        self,
        form_at: Callable[..., Form],
        places: Tensor | None,
        *points: Tensor,
        split: Split,
        wanted: Sequence[int],
        summing: str | None,
    ) -> None:
        super().__init__(form_at, places, *points)
        self._split, self._wanted, self._summing = split, wanted, summing
        self._known = split.known_stages

    def _is_whole(self) -> bool:
        return not self._pieces

    def _classes_of(self, rows: slice) -> OverClasses:
        return OverClasses(self._known, rows)

    def _needed_for(self, jobs: Sequence[Callable[[Form, slice], Any]]) -> Stages:
        """This rank's parts of the first unknown stage of each job."""
        form_of = self._forms()

        def needed_by(job: Callable[[Form, slice], Any], rows: slice) -> StageNeeded | None:
            try:
                job(form_of(rows), rows)
            except StageNeeded as needed:
                return needed.with_traceback(None)  # whose frames hold the piece's intermediates
            return None

        first, *others = self._pieces
        waiting = {needed.stage: (job, needed) for job in jobs if (needed := needed_by(job, first))}
        return of_all_pieces(
            [
                [needed, *filter(None, (needed_by(job, rows) for rows in others))]
                for job, needed in waiting.values()
            ]
        )

    def next_stages(self) -> Stages:
        """Lists the reductions that the value and the wanted slopes need."""
        slopes = [lambda form, _, i=i: form.slope(i) for i in self._wanted]
        return self._needed_for([lambda form, _: form.value(), *slopes])

    def _exchange_for(self, next_stages: Callable[[], Stages]) -> None:
        while stages := next_stages():
            self._known.update(exchange(self._split.ranks, stages))

    def value(self) -> Tensor:
        if self._pieces:
            self._exchange_for(self.next_stages)
        return super().value()

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        if self._summing:
            self._split.ranks.begin_backward(self._summing, [self._split.call_number])
        if self._summing and self._pieces:
            self._known = dict(self._split.known_stages)  # without an earlier pass's sums
            matrix = _as_matrix(incoming)
            jobs = [lambda form, rows: form.gradient(index, matrix[rows])]
            self._exchange_for(lambda: self._needed_for(jobs))
        return super().gradient(index, incoming, spare)

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        raise NotImplementedError(NO_SECOND_DERIVATIVES)
