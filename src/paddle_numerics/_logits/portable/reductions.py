"""Reductions over the classes of each row, which are last, and which other ranks may share."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat import quiet
from ..._compat.convert import narrow
from ..._compat.dtypes import dtype_of, format_of
from ..._core.primitives import extended, number, reusing
from ..ranks import Ranks


def local_total(x: Tensor) -> Tensor:
    """Paddle's own sum, which has derivatives."""
    return x.sum(-1, keepdim=True)


def _exact_part(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of the terms, rounded so coarsely that it is exact, and what each has lost."""
    size = paddle.minimum(local_total(x.abs()), number(x, format_of(x).max / 16))
    shift = size * number(x, 4.0)
    coarse = reusing(x + shift, "subtract", shift)
    return local_total(coarse), x - coarse


def _accurate_total(x: Tensor) -> Tensor:
    """Paddle's CPU adds a row up one by one, and so loses four digits on a long one."""
    if (wide := extended(x)) is not x:
        return local_total(wide)
    total, rest = _exact_part(x)
    if dtype_of(x) == "float32":  # in which the rest of a long row is not yet small enough
        more, rest = _exact_part(rest)
        return total + (more + local_total(rest))
    return total + local_total(rest)


class Reduction(NamedTuple):
    terms: Callable[[], Tensor]  # which is not called if the result is known
    over_classes: Callable[[Tensor], Tensor]
    over_ranks: Callable[[Tensor, int], Tensor]


def total(terms: Callable[[], Tensor]) -> Reduction:
    return Reduction(terms, _accurate_total, paddle.sum)


def highest(terms: Callable[[], Tensor]) -> Reduction:
    return Reduction(terms, lambda x: quiet.highest(x, -1, keepdim=True), quiet.highest)


def any_of(conditions: Callable[[], Tensor]) -> Reduction:
    return Reduction(conditions, lambda x: paddle.any(x, -1, keepdim=True), quiet.highest)


class _Part(NamedTuple):
    """What one rank has found for a reduction."""

    numbers: Tensor
    dtype: str  # of the result
    over_ranks: Callable[[Tensor, int], Tensor]


def _part(reduction: Reduction) -> _Part:
    terms = reduction.terms()
    return _Part(reduction.over_classes(terms), dtype_of(terms), reduction.over_ranks)


class StageNeeded(Exception):
    """Stops a form that needs the other ranks' parts, and hands over its own."""

    def __init__(self, stage: str, parts: list[_Part]) -> None:
        self.stage, self.parts = stage, parts


class OverClasses:
    """Reduces tensors that have no history.

    A stage is some reductions that do not depend on each other, under a name. For split classes,
    `known` has the results of the stages so far, and the form at hand is of its `rows`.
    """

    def __init__(
        self, known: Mapping[str, list[Tensor]] | None = None, rows: slice = slice(None)
    ) -> None:
        self._known, self._rows = known, rows

    def reduce(self, stage: str, *reductions: Reduction) -> list[Tensor]:
        if self._known is None:
            return [narrow(each.numbers, each.dtype) for each in map(_part, reductions)]
        if stage not in self._known:
            raise StageNeeded(stage, list(map(_part, reductions)))
        return [each[self._rows] for each in self._known[stage]]


# For each stage, the parts of all rows, in float32 or float64.
Stages = dict[str, list[_Part]]


def of_all_pieces(stages: list[list[StageNeeded]]) -> Stages:
    """Each of the stages is given for every piece of the rows."""
    first_parts = [part for first, *_ in stages for part in first.parts]
    is_wide = any(dtype_of(each.numbers) == "float64" for each in first_parts)

    def whole(parts: Sequence[_Part]) -> _Part:
        numbers = [each.numbers.astype("float64" if is_wide else "float32") for each in parts]
        return parts[0]._replace(numbers=paddle.concat(numbers))

    return {
        pieces[0].stage: list(map(whole, zip(*(each.parts for each in pieces), strict=True)))
        for pieces in stages
    }


def joined(a: Stages, b: Stages) -> Stages:
    """Those of two tiles, as if they were one."""

    def both(x: _Part, y: _Part) -> _Part:
        return x._replace(numbers=x.over_ranks(paddle.stack([x.numbers, y.numbers]), 0))

    return {stage: list(map(both, a[stage], b[stage])) for stage in a}


def exchange(ranks: Ranks, stages: Stages) -> dict[str, list[Tensor]]:
    """The results of the stages, over all ranks."""
    columns = [each.numbers for parts in stages.values() for each in parts]
    of_ranks = iter(paddle.unbind(ranks.gathered(paddle.stack(columns)), 1))
    return {
        stage: [each.over_ranks(next(of_ranks), 0).astype(each.dtype) for each in parts]
        for stage, parts in stages.items()
    }
