"""Where the tiles of an operand come from, and where their gradients go."""

from collections.abc import Sequence
from typing import Protocol

import paddle
from paddle import Tensor

from ..._compat.convert import cast, widen
from ..._compat.dtypes import dtype_of, promote
from ..._compat.mode import DYNAMIC
from ..linear_logits import LinearLogits
from ..ranks import Ranks
from .rows import Rows, as_matrix, part_of


class Sums(Protocol):
    """The gradients of one backward pass, which takes each range of classes for all its blocks."""

    def add(self, block: slice, logits: Tensor, gradient: Tensor) -> None: ...

    def end_classes(self, classes: slice) -> None: ...

    def results(self) -> list[Tensor | None]:
        """For each tensor of the operand."""


class Source(Protocol):
    """An operand, without its history."""

    tensors: list[Tensor]

    def begin_classes(self, classes: slice) -> None: ...

    def tile(self, block: slice) -> Tensor: ...

    def end_pass(self) -> None:
        """Lets go of what belongs to the last classes."""

    def sums(self, wanted: Sequence[bool], ranks: Ranks) -> Sums: ...


def source_of(operand: Tensor | LinearLogits, rows: Rows) -> Source:
    if isinstance(operand, LinearLogits):
        return _Product(operand, rows)
    return _Whole(operand, rows)


def _zeros_like(x: Tensor, shape: Sequence[int] | None = None, dtype: str | None = None) -> Tensor:
    """`paddle.zeros_like` would first make a copy of a transposed weight."""
    return paddle.zeros(x.shape if shape is None else shape, dtype or x.dtype, device=x.place)


class _Whole:
    """A tensor beside a LinearLogits: a teacher's logits, or soft labels."""

    def __init__(self, x: Tensor, rows: Rows) -> None:
        self.tensors, self.rows = [x.detach()], rows
        self.matrix, self._classes = as_matrix(x.detach()), slice(0)

    def begin_classes(self, classes: slice) -> None:
        self._classes = classes

    def tile(self, block: slice) -> Tensor:
        return self.rows.taken(self.matrix[:, self._classes], block)

    def end_pass(self) -> None:
        pass

    def sums(self, wanted: Sequence[bool], ranks: Ranks) -> Sums:
        return _SumsOfWhole(self)


class _SumsOfWhole:
    def __init__(self, source: _Whole) -> None:
        self._source, self._gradient = source, _zeros_like(source.matrix)
        self._blocks: list[Tensor] = []

    def add(self, block: slice, logits: Tensor, gradient: Tensor) -> None:
        self._blocks.append(widen(gradient))

    def end_classes(self, classes: slice) -> None:
        columns, self._blocks = self._source.rows.spread(paddle.concat(self._blocks)), []
        self._gradient[:, classes] = cast(DYNAMIC, columns, dtype_of(self._gradient))

    def results(self) -> list[Tensor | None]:
        return [self._gradient.reshape(self._source.tensors[0].shape)]


class _Product:
    def __init__(self, linear: LinearLogits, rows: Rows) -> None:
        self.tensors, self.rows = [x.detach() for x in linear.tensors], rows
        named = dict(zip(("hidden", "weight", "bias"), self.tensors, strict=False))
        self.linear = linear.replaced(**named)
        self._computed = rows.taken(as_matrix(self.linear.hidden))
        self.end_pass()

    def begin_classes(self, classes: slice) -> None:
        self.end_pass()
        linear = self.linear
        self.weight = linear.factor(DYNAMIC, part_of(linear.weight, linear.place_of(classes)))
        self._bias = None if linear.bias is None else part_of(linear.bias, (classes,))

    def tile(self, block: slice) -> Tensor:
        self.hidden = self.linear.factor(DYNAMIC, part_of(self._computed, (block,)))
        return self.linear.logits_of(DYNAMIC, self.hidden, self.weight, self._bias)

    def end_pass(self) -> None:
        self.hidden = self.weight = self._bias = None  # the factors of the latest tile

    def sums(self, wanted: Sequence[bool], ranks: Ranks) -> Sums:
        return _SumsOfProduct(self, wanted, ranks)


class _SumsOfProduct:
    """Each sum is kept in float32 or float64, and rounded when it is complete."""

    def __init__(self, source: _Product, wanted: Sequence[bool], ranks: Ranks) -> None:
        self._source, self._ranks, self._wants_hidden = source, ranks, wanted[0]
        self._of_weight, self._of_bias, *_ = [
            *(
                _zeros_like(x) if each else None
                for x, each in zip(source.tensors[1:], wanted[1:], strict=True)
            ),
            None,
        ]
        self._sums: dict[str | int, Tensor] = {}  # Those of hidden go by a block's first row.

    def _add_to(self, key: str | int, term: Tensor) -> None:
        if key in self._sums:
            self._sums[key].add_(widen(term))
        else:
            self._sums[key] = widen(term)

    def add(self, block: slice, logits: Tensor, gradient: Tensor) -> None:
        linear, hidden, weight = self._source.linear, self._source.hidden, self._source.weight
        gradient = linear.before_softcap(logits, gradient)
        if self._of_bias is not None:
            self._add_to("bias", widen(gradient).sum(0))
        gradient = cast(DYNAMIC, gradient, dtype_of(hidden))
        if self._wants_hidden:
            self._add_to(
                block.start, paddle.matmul(gradient, weight, False, not linear.transpose_y)
            )
        if self._of_weight is not None:
            factors = (gradient, hidden) if linear.transpose_y else (hidden, gradient)
            self._add_to("weight", paddle.matmul(*factors, True, False))

    def end_classes(self, classes: slice) -> None:
        for key, whole, place in [
            ("weight", self._of_weight, self._source.linear.place_of(classes)),
            ("bias", self._of_bias, (classes,)),
        ]:
            if whole is not None:
                whole[place] = cast(DYNAMIC, self._sums.pop(key), dtype_of(whole))

    def results(self) -> list[Tensor | None]:
        of_hidden = self._of_hidden() if self._wants_hidden else None
        return [of_hidden, self._of_weight, self._of_bias][: len(self._source.tensors)]

    def _of_hidden(self) -> Tensor:
        linear, rows = self._source.linear, self._source.rows
        if self._sums:
            total = paddle.concat([self._sums.pop(first) for first in list(self._sums)])
        else:  # This rank has no classes, or there is no real row.
            shape = [rows.computed, linear.hidden.shape[-1]]
            total = _zeros_like(linear.hidden, shape, promote(linear.product_dtype, "float32"))
        total = rows.spread(self._ranks.summed(total))
        return cast(DYNAMIC, total, dtype_of(linear.hidden)).reshape(linear.hidden.shape)
