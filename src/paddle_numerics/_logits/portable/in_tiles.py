"""A block of rows whose classes come a tile at a time. Each stage of reductions takes a pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from paddle import Tensor

from ..._compat.convert import narrow, widen
from ..._compat.dtypes import dtype_of
from ..._compat.mode import DYNAMIC
from ..call import RowCall
from .labels import Labels
from .pieces import Form, SplitInPieces
from .reductions import Stages, exchange, joined
from .row_form import wide_enough

# It takes the call, how to reduce, the operands, and the places of any labels in the tile.
FormOfRows: TypeAlias = Callable[..., Form]


class InTiles:
    """`wanted` are the operands that may be asked for a gradient."""

    def __init__(
        self, form: FormOfRows, wanted: Sequence[int], known: dict[str, list[Tensor]]
    ) -> None:
        self._form, self._wanted, self.known = form, wanted, known

    def _pieces_of(self, tile: RowCall) -> tuple[SplitInPieces, str]:
        """And the dtype that they compute in."""
        assert tile.split
        points = list(map(widen, wide_enough(DYNAMIC, tile)))
        pieces = SplitInPieces(
            functools.partial(self._form, tile.without_tensors()),
            None,
            *points,
            *([] if tile.label is None else [Labels(tile).places_or(-1)]),
            split=tile.split._replace(known_stages=self.known),
            wanted=self._wanted,
            summing=None,
        )
        return pieces, dtype_of(points[0])

    def _needed_by(self, tile: RowCall) -> Stages:
        return self._pieces_of(tile)[0].next_stages()

    def summarise(
        self, tiles: Callable[[], Iterator[RowCall]], stand_in: RowCall, *, is_cheap: bool
    ) -> None:
        assert stand_in.split
        while self._needed_by(stand_in):
            stages = functools.reduce(joined, map(self._needed_by, tiles()))
            self.known.update(exchange(stand_in.split.ranks, stages))

    def value(self, labelled: RowCall) -> Tensor:
        return narrow(self._pieces_of(labelled)[0].value(), labelled.dtype)

    def gradient(self, tile: RowCall, index: int, incoming: Tensor) -> Tensor:
        pieces, dtype = self._pieces_of(tile)
        return pieces.gradient(index, incoming.astype(dtype))
