"""The backward pass. One loop serves all the calls on a LinearLogits that the loss depends on.

It has the classes outside, so each part of a weight's gradient is finished before the next.
"""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat import quiet
from ..._compat.devices import is_capturing
from ..._compat.hooks import is_last_backward
from ..._core.joint_gradient import Gradients, Inbox
from ..._core.primitives import is_nonzero, number, where
from ..snapshot import CHANGED, Fingerprint
from . import plan as plans
from .blocks import IGNORED, Block, Task, gradient_of_tile, key_of, rows_of
from .forward import unit_of_slopes
from .rows import any_change, at, real_rows
from .sources import Product, Source, Sums

Work = tuple[Task, Tensor]  # with the incoming gradient, for each row of the call


def serve(work: Sequence[Work]) -> Iterator[dict[Inbox, Gradients]]:
    """Calls can share tiles if they have the same shape, classes and ranks."""
    groups: dict[object, list[Work]] = collections.defaultdict(list)
    for task, incoming in sorted(work, key=lambda each: _number_of(each[0])):
        assert task.call.split
        if task.slopes:
            yield _from_slopes(task, _of_computed_rows(task, incoming))
        else:
            key = tuple(task.rows.shape), task.call.split.all_classes, task.call.split.ranks.key
            groups[key].append((task, _of_computed_rows(task, incoming)))
    for group in groups.values():
        yield _Loop(group).run()


def _number_of(task: Task) -> int:
    return task.call.split.call_number if task.call.split else 0


def _of_computed_rows(task: Task, incoming: Tensor) -> Tensor:
    incoming = task.rows.taken(incoming, 0.0)
    return incoming if task.counts is None else where(task.counts, incoming, 0.0)


def _from_slopes(task: Task, incoming: Tensor) -> dict[Inbox, Gradients]:
    """The slopes belong to the numbers of the forward pass, so a later change does no harm."""
    assert task.call.split
    ranks, rows, found = task.call.split.ranks, task.rows, {}
    ranks.begin_backward(task.call.function, [_number_of(task)])
    # A row that gets no gradient is left out like padding, as its slopes may be NaN.
    every_row = paddle.arange(rows.computed, device=incoming.place)
    own = paddle.where(
        is_nonzero(incoming.reshape([-1])), every_row, paddle.full_like(every_row, -1)
    )
    rows = rows._replace(positions=at(own, rows.positions, -1))
    totals: dict[Inbox, tuple[Product, Tensor]] = {}
    for index, slopes in task.slopes.items():
        source = task.sources[index]
        assert isinstance(source, Product)
        assert source.inbox
        factor = incoming.astype(slopes.dtype) * number(slopes, 1 / unit_of_slopes(task))
        total = slopes.multiply_(factor) if is_last_backward() else slopes * factor
        earlier = totals.get(source.inbox)
        totals[source.inbox] = source, total.add_(earlier[1]) if earlier else total
    for inbox, (source, total) in totals.items():
        found[inbox] = [source.gradient_of_hidden(total, rows, ranks)]
    return found


class _BlockOfCall(NamedTuple):
    block: Block
    incoming: Tensor
    labels: Tensor | None
    excluded: Tensor | None


class _Loop:
    def __init__(self, work: list[Work]) -> None:
        tasks = [task for task, _ in work]
        self._first, self._work = tasks[0], [each for each in work if each[0].rows.computed]
        assert self._first.call.split
        self._ranks = self._first.call.split.ranks
        # Of the sources that stand for one operand, any that has an inbox is chosen.
        sources = sorted((x for task in tasks for x in task.sources), key=lambda x: bool(x.inbox))
        self._sources = {x.fingerprint: x for x in sources}
        changes = [each.change() for each in self._sources]
        if len(tasks) == 1:
            self._rows, has_changed = tasks[0].rows, any_change(changes)
        else:
            self._rows, has_changed = real_rows(tasks[0].rows.shape, _real_in_any(tasks), changes)
        function = self._first.call.function
        if self._ranks.begin_backward(function, list(map(_number_of, tasks)), has_changed):
            raise RuntimeError(
                f"{function}(): {CHANGED}" + " (on another rank)" * (not has_changed)
            )

    def _has_all_rows(self, task: Task) -> bool:
        """Tells whether a call has computed the very rows that this loop does."""
        if task.rows is self._rows or task.rows.is_real is None:
            return True
        return task.rows.computed == self._rows.computed and not is_capturing()

    def _index_of(self, source: Source) -> Tensor | None:
        """A row that only other operands need is read as zeros, since it may hold NaN."""
        rows = self._rows
        users = [task for task, _ in self._work if source.fingerprint in _fingerprints(task)]
        if users and not any(map(self._has_all_rows, users)):
            every_row = paddle.arange(rows.total, device=source.tensor.place)
            places = paddle.where(_real_in_any(users), every_row, paddle.full_like(every_row, -1))
            rows = rows._replace(places=rows.taken(places, -1))
        return rows.index_in(list(source.tensor.shape)[:-1], source.tensor.place)

    def _blocks_of(self, task: Task, incoming: Tensor, blocks: list[slice]) -> list[_BlockOfCall]:
        """A row that the call has left out borrows another's state, and gets no gradient."""
        index = None if self._has_all_rows(task) else self._rows.taken(task.rows.positions, -1)
        known = {name: [at(x, index, None) for x in each] for name, each in task.known.items()}
        labels, excluded = (
            None if x is None else at(x, index, IGNORED) for x in (task.labels, task.excluded)
        )
        incoming = at(incoming, index, 0.0)
        return [
            _BlockOfCall(
                task.new_block(
                    {name: [rows_of(x, rows) for x in each] for name, each in known.items()}
                ),
                *(rows_of(x, rows) for x in (incoming, labels, excluded)),
            )
            for rows in blocks
        ]

    def _scale(self) -> Tensor | None:
        """Returns a power of two that lifts small gradients, which float16 tiles would lose."""
        if not any(
            isinstance(x, Product) and x.factor_dtype == "float16" for x in self._sources.values()
        ):
            return None
        sizes = [
            quiet.highest(g.abs()).astype("float32") / unit_of_slopes(task)
            for task, g in self._work
        ]
        if not sizes:
            return None
        largest = functools.reduce(paddle.maximum, sizes).clip(2.0**-40, 1)
        # Rounding to bfloat16 removes the error of the power.
        scale = paddle.pow(number(largest, 2.0), -paddle.log2(largest).floor())
        scale = scale.astype("bfloat16").astype("float32")
        return where(paddle.isnan(scale), 1.0, scale)

    def run(self) -> dict[Inbox, Gradients]:
        sources, rows = list(self._sources.values()), self._rows
        readers = {x.fingerprint: x.reader(self._index_of(x)) for x in sources}
        scale = self._scale()
        sums = {
            x.fingerprint: x.sums(readers[x.fingerprint], rows, scale) for x in sources if x.inbox
        }
        keepers = [task for task, _ in self._work if task.plan and self._has_all_rows(task)]
        plan = plans.usual(sources, rows.computed, self._first.classes, len(self._work))
        kept = {key: x for task in keepers if task.plan == plan for key, x in task.kept.items()}
        calls = [
            (
                task,
                self._blocks_of(
                    task, g if scale is None else g * scale.astype(g.dtype), plan.blocks
                ),
            )
            for task, g in self._work
        ]
        needed = {each for task, _ in calls for each in _fingerprints(task)}

        for classes in plan.ranges if calls else []:
            for number_of_block, block in enumerate(plan.blocks):
                tiles = {}
                for key, source in self._sources.items():
                    tile = kept.get(key_of(source, block, classes))
                    if key in needed:
                        tiles[key] = readers[key].tile(block, classes) if tile is None else tile
                of_block = [(task, blocks[number_of_block]) for task, blocks in calls]
                gradients = _gradients_of_tiles(of_block, tiles, classes.start, sums)
                del tiles, tile
                while gradients:
                    key, gradient = gradients.popitem()
                    sums[key].add(block, classes, gradient)
                    del gradient
        del readers
        return {x.inbox: sums.pop(x.fingerprint).results(self._ranks) for x in sources if x.inbox}


def _gradients_of_tiles(
    calls: list[tuple[Task, _BlockOfCall]],
    tiles: dict[Fingerprint, Tensor],
    first_class: int,
    sums: dict[Fingerprint, Sums],
) -> dict[Fingerprint, Tensor]:
    """Adds up the calls' gradients for each source. Each is freed before the next is made."""
    totals: dict[Fingerprint, Tensor] = {}
    for task, own in calls:
        call = task.on_tile([tiles[key] for key in _fingerprints(task)], first_class, own.labels)
        call = call._replace(excluded=own.excluded)
        for index in task.wanted:
            source = task.sources[index]
            key = source.fingerprint
            found = gradient_of_tile(own.block, call, index, own.incoming)
            found = source.steps.converted(found, sums[key].gradient_dtype)
            totals[key] = totals[key].add_(found) if key in totals else found
            del found
        del call
    return {key: sums[key].before_cap(tiles[key], x) for key, x in totals.items()}


def _fingerprints(task: Task) -> list[Fingerprint]:
    return [each.fingerprint for each in task.sources]


def _real_in_any(tasks: Sequence[Task]) -> Tensor | None:
    masks = [task.rows.is_real for task in tasks]
    return (
        None if any(each is None for each in masks) else functools.reduce(paddle.logical_or, masks)
    )
