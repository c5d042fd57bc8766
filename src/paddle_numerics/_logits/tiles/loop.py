"""The loops over the tiles. They are the same for every function, on both paths.

A tile has a block of the rows and a range of the classes. The tiles of a block join as the slices
of ranks do. The backward pass makes each tile again, in the same shape, so that it rounds alike.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import paddle
from paddle import Tensor

from ..._compat.convert import computable, narrow, widen
from ..._compat.mode import DYNAMIC, is_capturing
from .. import arguments
from ..call import RowCall
from ..portable.labels import Labels
from ..ranks import Split, read
from .sources import Source


class Sizes(NamedTuple):
    most_rows: int  # of a block
    elements: int  # of a tile of the logits, and of its part of the weight


# A pass holds up to ten tensors of that many elements. A GPU needs larger ones to stay busy.
ON_A_CPU, ON_A_GPU = Sizes(1024, 1 << 21), Sizes(4096, 1 << 24)
# Matrix products are fastest on whole multiples of this.
_ALIGNMENT = 128


class Block(Protocol):
    """What a path knows of a block of rows. Each `RowCall` has a tile for its operands."""

    def summarise(self, tiles: Callable[[], Iterator[RowCall]], stand_in: RowCall) -> None:
        """Goes through the tiles as often as it needs. `stand_in` is a tile of no meaning."""

    def value(self, labelled: RowCall) -> Tensor:
        """The results side by side. `labelled` has only the classes of the labels."""

    def gradient(self, tile: RowCall, index: int, incoming: Tensor) -> Tensor: ...


def _pieces(total: int, longest: int) -> list[slice]:
    """They are nearly equal, so that the last one is no sliver."""
    length = -(-total // max(-(-total // longest), 1))
    length = min(-(-length // _ALIGNMENT) * _ALIGNMENT, longest) or 1
    return [slice(first, min(first + length, total)) for first in range(0, total, length)]


def _edges(tile: Tensor) -> Tensor:
    """Its first row depends on every weight of the tile, and its first column on every row."""
    return paddle.concat([widen(tile[0]), widen(tile[:, 0].contiguous())])


class Loop:
    """`call` has no operands. Its labels are a matrix of the computed rows."""

    def __init__(
        self,
        call: RowCall,
        sources: list[Source],
        shape: tuple[int, int, int],
        new_block: Callable[[], Block],
    ) -> None:
        assert call.split
        self._call, self._sources, self._split = call, sources, call.split
        rows, features, classes = shape
        self._place = sources[0].tensors[0].place
        sizes = ON_A_CPU if self._place.is_cpu_place() else ON_A_GPU
        self._blocks = [(each, new_block()) for each in _pieces(rows, sizes.most_rows)]
        longest = max(sizes.elements // max(min(rows, sizes.most_rows), features, 1), 1)
        self._classes = _pieces(classes, longest - longest % _ALIGNMENT or longest)
        self._edges: dict[tuple[int, int], list[Tensor]] = {}

    def _call_on(self, operands: list[Tensor], label: Tensor | None, split: Split) -> RowCall:
        call = self._call._replace(operands=operands, label=label, split=split)
        return arguments.promoted(DYNAMIC, call)

    def _labels_of(self, block: slice) -> Tensor | None:
        return None if self._call.label is None else self._call.label[block]

    def _tile(self, block: slice, classes: slice, logits: list[Tensor]) -> RowCall:
        split = self._split._replace(first_class=self._split.first_class + classes.start)
        return self._call_on(logits, self._labels_of(block), split)

    def _filled(self, block: slice, classes: int) -> list[Tensor]:
        shape = [block.stop - block.start, classes]
        return [paddle.zeros(shape, self._call.operand_dtype, device=self._place)] * len(
            self._sources
        )

    def _tiles_of(self, block: slice, picked: list[Tensor]) -> Iterator[RowCall]:
        """The first time through, it puts the labels' logits into the one tensor in `picked`."""
        if not self._classes:
            yield arguments.with_a_masked_class(
                self._tile(block, slice(0, 0), self._filled(block, 0))
            )
        for classes in self._classes:
            for source in self._sources:
                source.begin_classes(classes)
            logits = [source.tile(block) for source in self._sources]
            tile, key = self._tile(block, classes, logits), (block.start, classes.start)
            if key not in self._edges:
                self._edges[key] = list(map(_edges, logits))
                if tile.label is not None:
                    labels, x = Labels(tile), computable(tile.operands[0])
                    here = paddle.take_along_axis(x, labels.places_or(0), -1, broadcast=False)
                    picked[0] = paddle.where(labels.are_here, widen(here), picked[0])
                    del x
            yield tile
            del logits, tile

    def _value_of(self, block: slice, state: Block) -> Tensor:
        labels = self._labels_of(block)
        width = 1 if labels is None else labels.shape[1]
        operands = self._filled(block, width)
        if labels is not None:  # Each names its own place, unless it is ignored.
            places = paddle.arange(width, device=self._place).expand(labels.shape)
            labels = paddle.where(labels < 0, labels, places)
        split = self._split._replace(first_class=0)
        picked = [widen(operands[0])]
        state.summarise(
            lambda: self._tiles_of(block, picked), self._call_on(operands, labels, split)
        )
        if labels is not None:
            operands = [narrow(split.ranks.summed(picked[0]), self._call.operand_dtype)]
        return widen(state.value(self._call_on(operands, labels, split)))

    def value(self) -> Tensor:
        """A matrix in float32 or float64. There must be a row."""
        values = [self._value_of(block, state) for block, state in self._blocks]
        for source in self._sources:
            source.end_pass()
        return paddle.concat(values)

    def gradients(self, incoming: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """For every tensor of every source. Each part of a weight's is finished before the next."""
        flags = iter(wanted)
        of_sources = [list(itertools.islice(flags, len(each.tensors))) for each in self._sources]
        sums = {
            index: self._sources[index].sums(own, self._split.ranks)
            for index, own in enumerate(of_sources)
            if any(own)
        }
        has_changed = paddle.zeros([], "bool", device=self._place)
        for classes in self._classes if self._blocks else []:
            for source in self._sources:
                source.begin_classes(classes)
            for block, state in self._blocks:
                logits = [source.tile(block) for source in self._sources]
                for now, before in zip(
                    map(_edges, logits), self._edges[block.start, classes.start], strict=True
                ):
                    has_changed = has_changed | ((now < before) | (now > before)).any()
                tile = self._tile(block, classes, logits)
                for index, each in sums.items():
                    each.add(block, logits[index], state.gradient(tile, index, incoming[block]))
                del logits, tile
            for each in sums.values():
                each.end_classes(classes)
        for source in self._sources:
            source.end_pass()
        results = [
            x
            for index, own in enumerate(of_sources)
            for x in (sums[index].results() if index in sums else [None] * len(own))
        ]
        # An optimizer's step and `set_value` leave no other trace.
        if not is_capturing() and read(self._split.ranks.summed(has_changed.astype("float32"))):
            raise RuntimeError(
                f"{self._call.function}(): a LinearLogits gives other logits than in the forward "
                "pass. Call backward before any inplace operation on its arguments, such as an "
                "optimizer's step, and before any change to the settings of matmul"
            )
        return results
