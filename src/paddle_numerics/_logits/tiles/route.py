"""The route of a call that has a LinearLogits among its operands."""

import functools
import math
from typing import Any

import paddle
from paddle import Tensor

from ..._compat import private
from ..._compat.convert import cast, narrow, whole_number
from ..._compat.dtypes import FLOATS, dtype_of, promote
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode, is_traced_by_sot
from ..._core import backend, joint_gradient, shards
from ..._core.joint_gradient import Node
from ..._core.primitives import infinities, unless
from .. import arguments, chosen_classes, native, split_by_group
from ..call import RowCall, tensors_of
from ..linear_logits import LinearLogits, check_num_classes
from ..portable.in_tiles import FormOfRows, InTiles
from ..ranks import Alone, Ranks, Split
from ..snapshot import CHANGED, node_of_tensor
from . import backward
from .blocks import IGNORED, Task
from .forward import Forward
from .kernels import steps_of
from .rows import Rows, real_rows
from .sources import Product, Source, Whole
from .steps import Steps


def prepared(
    mode: Mode, function: str, given: tuple[Any, ...], axis: Any, ranks: Ranks | None
) -> tuple[Any, ...]:
    """Returns `given`, with each LinearLogits cut to this rank's classes."""
    heads = [x.head for x in given if isinstance(x, LinearLogits)]
    with split_by_group.refusing_together(function, ranks):
        arguments.check_linear_logits(function, given, axis)
        for x in given:
            if isinstance(x, LinearLogits) and x.snapshot:
                x.snapshot.check_history(function, x)
        if mode is not DYNAMIC and is_traced_by_sot():
            raise private.leaving_sot_graph(NotImplementedError("tiles need dynamic mode"))
    if ranks is None or all(x.num_classes is None for x in heads):
        for x in heads:
            check_num_classes(x, x.columns)
        return given

    asked = {"'num_classes'": [x.num_classes for x in heads]}
    _, of_ranks = split_by_group.agree(function, ranks, asked, [x.columns for x in heads])
    own = []
    for x, columns in zip(heads, of_ranks, strict=False):
        check_num_classes(x, sum(columns))
        left = (x.num_classes or sum(columns)) - sum(columns[: ranks.own])
        own.append(max(min(left, x.columns), 0))
    return tuple(x.cut_to(own.pop(0)) if isinstance(x, LinearLogits) else x for x in given)


def needs_whole_logits(mode: Mode, call: RowCall) -> bool:
    tensors = [each for x in call.tensors for each in tensors_of(x)]
    return mode is not DYNAMIC or shards.any_is_distributed(tensors)


def made_whole(mode: Mode, call: RowCall) -> RowCall:
    label, mask = (shards.whole(x) for x in (call.label, call.row_mask))
    is_real = _rows_that_count(
        arguments.with_plain_integers(call._replace(label=label, row_mask=mask))
    )
    operands = [
        x.made_whole(mode, call.function, is_real) if isinstance(x, LinearLogits) else x
        for x in call.operands
    ]
    return call._replace(operands=operands)


def _rows_that_count(call: RowCall) -> Tensor | None:
    """Returns bools that broadcast to the rows, with an axis in the place of the classes."""
    if call.label is None or 0 in call.label.shape or call.options.return_entropy:
        return call.row_mask
    labels = call.label.astype("int64")
    counts = (labels != whole_number(call.options.ignore_index, labels)).any(-1, keepdim=True)
    return counts if call.row_mask is None else call.row_mask & counts


def _checked_rows(call: RowCall) -> Rows:
    """Finds the rows to compute, and checks each LinearLogits in the same wait for the device."""
    changes = {}
    for x in call.operands:
        if isinstance(x, LinearLogits):
            if not x.snapshot:
                raise TypeError(
                    f"{call.function}(): a graph's LinearLogits is used in dynamic mode"
                )
            changes[x.snapshot] = x.snapshot.fingerprint.change()
    shape = list(paddle.broadcast_shape(call.operands[0].shape, call.operands[-1].shape))[:-1]
    is_real = _rows_that_count(call) if math.prod(shape) else None
    if is_real is not None:
        is_real = (
            is_real if is_real.size == math.prod(shape) else is_real.expand([*shape, 1])
        ).reshape([-1])
    rows, has_changed = real_rows(shape, is_real, list(changes.values()))
    if has_changed:
        raise RuntimeError(f"{call.function}(): {CHANGED}")
    return rows


def _source_of(x: Tensor | LinearLogits, dtype: str, steps: Steps) -> tuple[Source, Node | None]:
    if isinstance(x, LinearLogits):
        assert x.snapshot
        node = x.snapshot.node()
        return Product(x.head, x.snapshot.fingerprint, node.inbox if node else None, steps), node
    x = x if dtype_of(x) in FLOATS else cast(DYNAMIC, x, dtype)
    node = node_of_tensor(x)
    return Whole(x, node.inbox if node else None, steps), node


def results(call: RowCall, ranks: Ranks | None, form: FormOfRows) -> list[Tensor]:
    """Each result keeps the class axis."""
    tensors = [each for x in call.operands for each in tensors_of(x)]
    with split_by_group.refusing_together(call.function, ranks):
        call = arguments.with_plain_integers(call)
        rows = _checked_rows(call)
        is_native = backend.is_native_for(DYNAMIC, sorted(tensors, key=lambda x: x.stop_gradient))
    classes = call.operands[0].shape[-1]
    if ranks:
        split, is_native = split_by_group.begin_call(call, ranks, is_native)
    else:
        split = Split(Alone(), 0, classes, classes, 0, {})
        arguments.check_whole_rows(DYNAMIC, call, classes)

    steps = steps_of(is_native)
    sources, nodes = zip(
        *(_source_of(x, call.operand_dtype, steps) for x in call.operands), strict=True
    )
    wanted = [index for index, node in enumerate(nodes) if node]
    options = call.options._replace(ignore_index=IGNORED, has_row_mask=False)
    task = Task(
        call.without_tensors()._replace(split=split, options=options),
        list(sources),
        rows,
        classes,
        native.InTiles if is_native else functools.partial(InTiles, form, wanted),
    )
    value = joint_gradient.apply(
        _value(call, task), task, list(filter(None, nodes)), backward.serve
    )
    width = call.width
    columns = [value if width == value.shape[1] else value[:, :width]]
    columns += [value[:, -1:]] * call.options.return_entropy
    shaped = (x.reshape([*rows.shape, x.shape[1]]) for x in columns)
    found = [with_zeros_if_none_arrives(narrow(x, call.dtype)) for x in shaped]
    if call.k:
        assert task.labels is not None
        indices = rows.spread(task.labels, chosen_classes.DROPPED)
        # The task keeps its own labels, whatever the caller does to these.
        found.append(indices.clone().reshape([*rows.shape, call.k]))
    return found


def _of_computed_rows(x: Tensor, rows: Rows, padding: int) -> Tensor:
    return rows.taken(x.astype("int64").reshape([rows.total, x.shape[-1]]), padding)


def _value(call: RowCall, task: Task) -> Tensor:
    """Returns the results side by side, with a row for each row of the call."""
    assert task.call.split
    rows, place, is_no_class = task.rows, task.sources[0].tensor.place, None
    if call.excluded is not None:
        task.excluded = _of_computed_rows(call.excluded, rows, IGNORED).clone()
    if call.k or (call.label is not None and not call.label.size):
        # Any class stands for the highest until they are found, and IGNORED for no label at all.
        shape = [rows.computed, max(call.width, 1)]
        task.labels = paddle.full(shape, 0 if call.k else IGNORED, "int64", device=place)
    elif call.label is not None:
        labels = _of_computed_rows(call.label, rows, IGNORED)
        counts = labels != whole_number(call.options.ignore_index, labels)
        is_class = (
            counts & (labels >= 0) & (labels < whole_number(task.call.split.all_classes, labels))
        )
        task.labels = paddle.where(is_class, labels, paddle.full_like(labels, IGNORED))
        if call.options.return_entropy:
            entropy = paddle.ones_like(counts[:, :1])
            counts, is_class = (paddle.concat([x, entropy], -1) for x in (counts, is_class))
        task.counts, is_no_class = is_class, unless(counts, is_class)

    if not rows.computed:
        shape = [rows.total, max(call.width, 1) + call.options.return_entropy]
        return paddle.zeros(shape, promote(call.dtype, "float32"), device=place)
    value = Forward(task).run()
    if is_no_class is not None:
        value = paddle.where(task.counts, value, infinities(value, is_no_class, is_no_class))
    return rows.spread(value, 0.0)
