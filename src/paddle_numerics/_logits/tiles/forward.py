"""The forward pass. The tiles of a block of rows join as the slices of ranks do."""

import math
from collections.abc import Iterator

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, widen
from ..._compat.dtypes import promote
from ..._compat.mode import DYNAMIC
from .. import arguments, chosen_classes
from ..call import RowCall
from . import plan as plans
from .blocks import Block, Task, gradient_of_tile, key_of, rows_of
from .sources import Product, SumsOfProduct


class Forward:
    """Where only `hidden` needs a gradient and each row has one result, no sum runs over rows.

    A block of whole rows then gives its slopes toward `hidden` at once, from the tiles at hand.
    Otherwise the backward pass makes the tiles again, unless they are few enough to keep.
    """

    def __init__(self, task: Task) -> None:
        assert task.call.split
        self._task, self._split, sources = task, task.call.split, task.sources
        self._steps, self._place = sources[0].steps, sources[0].tensor.place
        self._readers = [
            each.reader(task.rows.index_in(list(each.tensor.shape)[:-1], self._place))
            for each in sources
        ]
        rows, longest = task.rows.computed, self._split.longest
        whole_rows = None
        if self._needs_only_slopes():
            whole_rows = plans.by_whole_rows(sources, rows, task.classes, self._split)
        self._plan = whole_rows or plans.usual(sources, rows, task.classes)
        self._slopes: dict[int, SumsOfProduct] = {}
        for index in task.wanted if whole_rows else []:
            source = sources[index]
            assert isinstance(source, Product)
            self._slopes[index] = source.sums(self._readers[index], task.rows, None)
        self._keeps = bool(whole_rows) or plans.fits_in_one_tile(sources, rows, longest)

    def _needs_only_slopes(self) -> bool:
        task = self._task
        width = (
            1 if task.labels is None else task.labels.shape[1]
        ) + task.call.options.return_entropy
        wanting = [task.sources[index] for index in task.wanted]
        has_frozen_heads = all(isinstance(x, Product) and not any(x.wanted[1:]) for x in wanting)
        return bool(wanting) and has_frozen_heads and width == 1

    def run(self) -> Tensor:
        """Returns the results of the computed rows, side by side in float32 or float64."""
        task, values, knowns, found_labels = self._task, [], [], []
        for rows in self._plan.blocks:
            block = task.new_block({})
            value, labels = self._value_of(block, rows)
            values.append(value)
            found_labels.append(labels)
            if self._slopes:
                self._add_slopes(block, rows, labels)
                task.kept.clear()
            elif task.wanted:
                knowns.append(block.known)
        if task.call.k:
            task.labels = _joined(found_labels)
        for name, tensors in (knowns[0] if knowns else {}).items():
            task.known[name] = [
                _joined([each[name][i] for each in knowns]) for i in range(len(tensors))
            ]
        task.slopes = {index: each.of_hidden for index, each in self._slopes.items()}
        task.plan = self._plan if task.kept else None
        return _joined(values)

    def _tile(self, rows: slice, classes: slice, labels: Tensor | None) -> RowCall:
        task, logits = self._task, []
        for source, reader in zip(task.sources, self._readers, strict=True):
            tile = task.kept.get(key := key_of(source, rows, classes))
            logits.append(reader.tile(rows, classes) if tile is None else tile)
            if self._keeps:
                task.kept[key] = logits[-1]
        call = task.on_tile(logits, classes.start, labels)
        return call._replace(excluded=rows_of(task.excluded, rows))

    def _value_of(self, block: Block, rows: slice) -> tuple[Tensor, Tensor | None]:
        """The results need only the logits of the labels, which the first pass keeps."""
        task, steps, count = self._task, self._steps, rows.stop - rows.start
        labels, k, dtype = rows_of(task.labels, rows), task.call.k, task.call.operand_dtype
        shape = [count, 1 if labels is None else labels.shape[1]]
        at_labels = paddle.zeros(shape, dtype, device=self._place)
        highest = steps.nothing_highest(count, k, dtype, self._place) if k else []
        passes = 0

        def tiles() -> Iterator[RowCall]:
            nonlocal at_labels, highest, passes
            passes += 1
            if not self._plan.ranges:
                empty = [paddle.zeros([count, 0], dtype, device=self._place)] * len(task.sources)
                yield arguments.with_a_masked_class(task.on_tile(empty, 0, labels))
            for classes in self._plan.ranges:
                tile, first = (
                    self._tile(rows, classes, labels),
                    self._split.first_class + classes.start,
                )
                if passes == 1 and k:
                    highest = steps.keep_highest(highest, tile.operands[0], first)
                elif passes == 1 and labels is not None:
                    at_labels = steps.pick(at_labels, tile.operands[0], labels, first)
                yield chosen_classes.without_excluded(DYNAMIC, tile)
                del tile

        def on_labels(logits: Tensor) -> RowCall:
            return task.on_tile([logits] * len(task.sources), -self._split.first_class, places)

        places = None
        if labels is not None:  # Each label names its own place, unless it is ignored.
            places = paddle.arange(shape[1], device=self._place).expand(shape)
            places = paddle.where(labels < 0, labels, places)
        block.summarise(tiles, on_labels(at_labels), is_cheap=self._keeps)
        if k:
            assert labels is not None
            logits, classes = chosen_classes.of_all_ranks(highest, self._split.ranks)
            at_labels, labels = narrow(logits, dtype), paddle.where(labels < 0, labels, classes)
        elif labels is not None and self._split.ranks.count > 1:
            at_labels = narrow(self._split.ranks.summed(widen(at_labels)), dtype)
        return widen(block.value(on_labels(at_labels))), labels

    def _add_slopes(self, block: Block, rows: slice, labels: Tensor | None) -> None:
        task = self._task
        shape, dtype = [rows.stop - rows.start, 1], promote(task.call.dtype, "float32")
        incoming = paddle.full(shape, unit_of_slopes(task), dtype, device=self._place)
        for classes in self._plan.ranges:
            tile = self._tile(rows, classes, labels)
            for index, sums in self._slopes.items():
                logits = task.kept[key_of(task.sources[index], rows, classes)]
                gradient = gradient_of_tile(block, tile, index, incoming)
                gradient = self._steps.converted(gradient, sums.gradient_dtype)
                sums.add(rows, classes, sums.before_cap(logits, gradient))
                del gradient


def unit_of_slopes(task: Task) -> float:
    """Returns an incoming gradient, a power of two, with which no cold row overflows float16."""
    return 2.0 ** min(max(math.floor(math.log2(task.call.options.temperature)), -100), 0)


def _joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else paddle.concat(blocks)
