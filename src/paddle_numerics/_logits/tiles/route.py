"""The route of a call that has a LinearLogits among its operands."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor

from ..._compat import private
from ..._compat.convert import narrow, whole_number
from ..._compat.dtypes import promote
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode, is_traced_by_sot
from ..._core import backend, joint_gradient, shards
from ..._core.operands import is_tensor
from ..._core.primitives import infinities, unless, where
from .. import arguments, native, split_by_group
from ..call import RowCall, tensors_of
from ..linear_logits import LinearLogits
from ..portable.in_tiles import FormOfRows, InTiles
from ..ranks import Alone, Ranks, Split
from .loop import Loop
from .rows import Rows, as_matrix
from .sources import source_of

_IGNORED = -1


def prepared(
    mode: Mode, function: str, given: tuple[Any, ...], axis: Any, row_mask: Any, ranks: Ranks | None
) -> tuple[Any, ...]:
    """`given`, with each LinearLogits cut to this rank's classes, or else made whole."""
    linear = [x for x in given if isinstance(x, LinearLogits)]
    with split_by_group.refusing_together(function, ranks):
        arguments.check_linear_logits(function, given, axis)
        if mode is not DYNAMIC and is_traced_by_sot():
            raise private.leaving_sot_graph(NotImplementedError("tiles need dynamic mode"))
        tensors = [each for x in (*given, row_mask) for each in tensors_of(x) if is_tensor(each)]
        if mode is not DYNAMIC or shards.any_is_distributed(tensors):
            return tuple(x.dense() if isinstance(x, LinearLogits) else x for x in given)
    if ranks is None or all(x.num_classes is None for x in linear):
        for x in linear:
            x.check_num_classes(x.columns)
        return given

    asked = {"'num_classes'": [x.num_classes for x in linear]}
    _, of_ranks = split_by_group.agree(function, ranks, asked, [x.columns for x in linear])
    cut = []
    for x, columns in zip(linear, of_ranks, strict=False):
        x.check_num_classes(sum(columns))
        left = (x.num_classes or sum(columns)) - sum(columns[: ranks.own])
        cut.append(x.replaced(num_classes=max(min(left, x.columns), 0)))
    return tuple(cut.pop(0) if isinstance(x, LinearLogits) else x for x in given)


def results(call: RowCall, ranks: Ranks | None, form: FormOfRows) -> list[Tensor]:
    """With the class axis kept."""
    tensors = [each for x in call.operands for each in tensors_of(x)]
    with split_by_group.refusing_together(call.function, ranks):
        call = arguments.with_plain_integers(call)
        is_native = backend.is_native_for(DYNAMIC, sorted(tensors, key=lambda x: x.stop_gradient))
    if ranks:
        split, is_native = split_by_group.begin_call(call, ranks, is_native)
    else:
        split = Split(Alone(), 0, call.operands[0].shape[-1], 0, {})
        arguments.check_whole_rows(DYNAMIC, call, split.all_classes)

    function = _Function(call._replace(split=split), is_native, form)
    value = joint_gradient.apply(
        function.value(),
        function.gradients,
        tensors,
        f"{call.function}(): a LinearLogits has first gradients only. For create_graph, pass its "
        ".dense()",
    )
    width = 1 if call.label is None else call.label.shape[-1]
    columns = [value[:, :width], *[value[:, -1:]] * call.options.return_entropy]
    shaped = (x.reshape([*function.shape, x.shape[1]]) for x in columns)
    return [with_zeros_if_none_arrives(narrow(x, call.dtype)) for x in shaped]


def _rows_that_count(call: RowCall, shape: list[int]) -> Rows:
    is_real, total = call.row_mask, math.prod(shape)
    if call.label is not None and call.label.size and not call.options.return_entropy:
        labels = call.label.astype("int64")
        counts = (labels != whole_number(call.options.ignore_index, labels)).any(-1, keepdim=True)
        is_real = counts if is_real is None else is_real & counts
    if is_real is None or not total:
        return Rows(total)
    return Rows.real_among(total, is_real.expand([*shape, 1]).reshape([total]))


class _Function:
    """The results as one matrix, with a row for each row of the call. It keeps no history."""

    def __init__(self, call: RowCall, is_native: bool, form: FormOfRows) -> None:
        assert call.split
        self.shape = list(paddle.broadcast_shape(call.operands[0].shape, call.operands[-1].shape))[
            :-1
        ]
        self._rows = rows = _rows_that_count(call, self.shape)
        self._call, self._split, self._place = (
            call.without_tensors(),
            call.split,
            call.operands[0].place,
        )
        self._counts = self._is_no_class = None
        labels = None if call.label is None else self._labels_for_tiles(call)
        self._width = (1 if labels is None else labels.shape[1]) + call.options.return_entropy

        sources = [
            source_of(x, rows.of_operand(list(x.shape)[:-1], self.shape, self._place))
            for x in call.operands
        ]
        features = max(x.hidden.shape[-1] for x in call.operands if isinstance(x, LinearLogits))
        wanted = [
            i for i, x in enumerate(call.operands) if any(map(DYNAMIC.records, tensors_of(x)))
        ]
        options = call.options._replace(ignore_index=_IGNORED, has_row_mask=False)
        self._loop = Loop(
            self._call._replace(label=labels, options=options),
            sources,
            (rows.computed, features, call.operands[0].shape[-1]),
            native.InTiles if is_native else functools.partial(InTiles, form, wanted),
        )

    def _labels_for_tiles(self, call: RowCall) -> Tensor:
        """At least one for each row. Those that are ignored or are no class become _IGNORED."""
        assert call.label is not None
        labels = self._rows.taken(as_matrix(call.label.astype("int64")))
        if not labels.size:
            return paddle.full(
                [len(labels), max(labels.shape[1], 1)], _IGNORED, "int64", device=self._place
            )
        counts = labels != whole_number(call.options.ignore_index, labels)
        is_class = (labels >= 0) & (labels < whole_number(self._split.all_classes, labels))
        entropy = [paddle.ones_like(counts[:, :1])] * call.options.return_entropy
        self._counts = paddle.concat([counts & is_class, *entropy], -1)
        self._is_no_class = unless(paddle.concat([counts, *entropy], -1), self._counts)
        return paddle.where(counts & is_class, labels, paddle.full_like(labels, _IGNORED))

    def value(self) -> Tensor:
        if not self._rows.computed:
            dtype = promote(self._call.dtype, "float32")
            return paddle.zeros([self._rows.total, self._width], dtype, device=self._place)
        value = self._loop.value()
        if self._counts is not None:
            not_a_number = infinities(value, self._is_no_class, self._is_no_class)
            value = paddle.where(self._counts, value, not_a_number)
        return self._rows.spread(value)

    def gradients(self, incoming: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        self._split.ranks.begin_backward(self._call.function, self._split.call_number)
        incoming = self._rows.taken(incoming)
        if self._counts is not None:
            incoming = where(self._counts, incoming, 0.0)
        return self._loop.gradients(incoming, wanted)
