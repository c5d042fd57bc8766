"""What the loops ask of a path, and what a call keeps for its backward pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from paddle import Tensor

from ..._compat.mode import DYNAMIC
from .. import arguments, chosen_classes
from ..call import RowCall
from .plan import Plan
from .rows import Rows
from .sources import Source

# The label of a row or an entry that gives 0 and gets no gradient.
IGNORED = -1
# Tensors with a row for each row of a block. Each path has its own names for them.
Known = dict[str, list[Tensor]]


class Block(Protocol):
    """What a path knows of a block of rows. Each `RowCall` has a tile for its operands."""

    known: Known

    def summarise(
        self, tiles: Callable[[], Iterator[RowCall]], stand_in: RowCall, *, is_cheap: bool
    ) -> None:
        """Goes through the tiles as often as it needs. `stand_in` gives only shapes and dtypes.

        `is_cheap` says that the tiles are kept, so that a pass costs less than a wait for a GPU.
        """

    def value(self, labelled: RowCall) -> Tensor:
        """Returns the results side by side. `labelled` has only the classes of the labels."""

    def gradient(self, tile: RowCall, index: int, incoming: Tensor) -> Tensor: ...


@dataclass
class Task:
    """A call without its history. Each tensor here is a matrix of the computed rows."""

    call: RowCall  # without tensors
    sources: list[Source]
    rows: Rows
    classes: int  # on this rank
    new_block: Callable[[Known], Block]
    labels: Tensor | None = None
    excluded: Tensor | None = None
    counts: Tensor | None = None  # false for a result that gets no gradient
    # The forward pass fills in the rest.
    known: Known = field(default_factory=dict)
    kept: dict[tuple[int, int, int], Tensor] = field(default_factory=dict)  # tiles, by `key_of`
    plan: Plan | None = None  # of those tiles
    slopes: dict[int, Tensor] = field(default_factory=dict)  # toward `hidden`, by operand

    @property
    def wanted(self) -> list[int]:
        """The operands that get a gradient."""
        return [index for index, each in enumerate(self.sources) if each.inbox]

    def on_tile(self, logits: Sequence[Tensor], first_class: int, labels: Tensor | None) -> RowCall:
        assert self.call.split
        split = self.call.split._replace(first_class=self.call.split.first_class + first_class)
        return arguments.promoted(
            DYNAMIC, self.call._replace(operands=list(logits), label=labels, split=split)
        )


def key_of(source: Source, block: slice, classes: slice) -> tuple[int, int, int]:
    return id(source.fingerprint), block.start, classes.start


def rows_of(x: Tensor | None, block: slice) -> Tensor | None:
    return x if x is None or block.stop - block.start == len(x) else x[block]


def gradient_of_tile(block: Block, tile: RowCall, index: int, incoming: Tensor) -> Tensor:
    """Returns a new tensor. An excluded class gets 0, also in a row that is undefined."""
    if tile.excluded is None:
        return block.gradient(tile, index, incoming)
    is_excluded = chosen_classes.mask_of(tile)
    gradient = block.gradient(
        chosen_classes.without_excluded(DYNAMIC, tile, is_excluded), 0, incoming
    )
    return gradient.masked_fill_(is_excluded, 0)
