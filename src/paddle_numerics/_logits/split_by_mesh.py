"""The route of a call on distributed logits: by this rank's shards."""

from collections.abc import Callable

import paddle
from paddle import Tensor

from .._compat.devices import is_on_cpu, read
from .._core.shards import Cuts, Sharding
from . import arguments
from .call import RowCall
from .ranks import AlongMesh, Ranks


def results(
    call: RowCall, compute: Callable[[RowCall, Ranks | None], list[Tensor]]
) -> list[Tensor]:
    axis, label, mask = call.axis, call.named_classes, call.row_mask
    shape = list(paddle.broadcast_shape(call.operands[0].shape, call.operands[-1].shape))
    sharding = Sharding(call.function, call.tensors, shape)
    mesh, cuts = sharding.mesh, sharding.cuts
    of_rows: Cuts = [None if cut == axis else cut for cut in cuts]
    layouts = _layouts_of_results(call, cuts if not call.reduces else of_rows, shape)
    if not sharding.has_this_rank:
        dtypes = [call.dtype, "int64" if call.k else call.dtype]
        return [
            sharding.stand_in(*each, dtype) for each, dtype in zip(layouts, dtypes, strict=False)
        ]

    are_classes_shared = axis in cuts and mesh.shape[cuts.index(axis)] > 1
    if label is not None and (are_classes_shared or is_on_cpu(label)):
        # Every row's labels are checked, so that the whole mesh refuses a bad one.
        whole = [
            None if x is None else read(sharding.local(x, [None] * mesh.ndim))
            for x in (label, mask)
        ]
        arguments.check_classes(call, shape[axis], *whole)
    shards = call._replace(
        operands=[sharding.local(x, cuts) for x in call.operands],
        label=None if call.label is None else sharding.local(call.label, of_rows),
        excluded=None if call.excluded is None else sharding.local(call.excluded, of_rows),
        row_mask=None if mask is None else sharding.local(mask, of_rows),
    )
    place = shards.operands[0].place
    found = compute(
        shards, AlongMesh(mesh, cuts.index(axis), place) if are_classes_shared else None
    )
    return [sharding.distributed(x, *each) for x, each in zip(found, layouts, strict=True)]


def _layouts_of_results(
    call: RowCall, cuts: Cuts, shape: list[int]
) -> list[tuple[Cuts, list[int]]]:
    """The cuts and the shape of each. The given ones are those of a tensor with the class axis."""
    axis = call.axis
    before, (classes, *after) = shape[:axis], shape[axis:]
    if call.reduces:
        classes = call.width
    without_axis = [cut + 1 if cut is not None and cut < axis else cut for cut in cuts]
    return [
        (cuts, [*before, classes, *after]) if keeps else (without_axis, [*before, *after])
        for keeps in call.keeps_axis
    ]
