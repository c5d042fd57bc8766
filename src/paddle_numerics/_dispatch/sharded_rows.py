"""The route of distributed tensors that are sharded on their class axis: by their local slices."""

from collections.abc import Callable

import paddle
import paddle.distributed as dist
from paddle import Tensor

from .._compat import private
from .._ranks import AlongMesh, Ranks
from .._row_options import RowCall
from . import row_arguments

# For each axis of a mesh: the axis that it cuts, counted from the end, or None.
Cuts = list[int | None]
Compute = Callable[[RowCall, Ranks | None], list[Tensor]]


def _cuts_of(x: Tensor) -> Cuts:
    placements = x.placements if x.is_dist() else []
    return [each.get_dim() - x.ndim if each.is_shard() else None for each in placements]


def _placements(x: Tensor, cuts: Cuts) -> list[dist.Placement]:
    return [dist.Replicate() if cut is None else dist.Shard(x.ndim + cut) for cut in cuts]


def _tensors_of(call: RowCall) -> list[Tensor]:
    return call.operands if call.label is None else [*call.operands, call.label]


def has_sharded_classes(call: RowCall) -> bool:
    return any(x.is_dist() and call.options.axis in _cuts_of(x) for x in _tensors_of(call))


def _local(x: Tensor, mesh: dist.ProcessMesh, cuts: Cuts, shape: list[int]) -> Tensor:
    """`shape` is that of the broadcast."""
    placements, of_gradient = [], []
    for cut in cuts:
        if cut is not None and -cut <= x.ndim and x.shape[cut] == shape[cut]:
            placements.append(dist.Shard(x.ndim + cut))
            of_gradient.append(placements[-1])
        else:
            placements.append(dist.Replicate())
            # What is broadcast along rows that are cut gets a part of its gradient on each rank.
            of_gradient.append(dist.Replicate() if cut is None else dist.Partial())
    if not x.is_dist():
        x = private.from_local(x, mesh, [dist.Replicate()] * mesh.ndim)
    if x.placements != placements:
        x = dist.reshard(x, mesh, placements)
    return private.to_local(x, mesh, of_gradient)


def _distributed(local: Tensor, mesh: dist.ProcessMesh, cuts: Cuts, shape: list[int]) -> Tensor:
    placements = _placements(local, cuts)
    result = private.from_local(local, mesh, placements)
    if list(result.shape) != shape:  # Paddle takes all shards to be as large as this one
        whole = paddle.Tensor(
            local.detach(), dims=shape, process_mesh=mesh, placements=placements, place=local.place
        )
        private.share_contents(whole, result)
    return result


def _with_whole_rows(x: Tensor, axis: int) -> Tensor:
    if axis not in (cuts := _cuts_of(x)):
        return x
    placements = [
        dist.Replicate() if cut == axis else each
        for cut, each in zip(cuts, x.placements, strict=True)
    ]
    return dist.reshard(x, x.process_mesh, placements)


def _of_whole_rows(
    call: RowCall, compute: Compute, mesh: dist.ProcessMesh, cuts: Cuts
) -> list[Tensor]:
    """For a rank that has all the classes, or is outside the mesh and has none: nothing travels.

    The results are still placed by `cuts`, as the stages of a pipeline must agree on that.
    """
    axis = call.options.axis
    label = None if call.label is None else _with_whole_rows(call.label, axis)
    operands = [_with_whole_rows(x, axis) for x in call.operands]
    found = compute(call._replace(operands=operands, label=label), None)
    return [
        x if _cuts_of(x) == cuts else dist.reshard(x, mesh, _placements(x, cuts)) for x in found
    ]


def results(call: RowCall, compute: Compute) -> list[Tensor]:
    axis = call.options.axis
    leader = next(x for x in _tensors_of(call) if axis in _cuts_of(x))
    mesh, across = leader.process_mesh, _cuts_of(leader).index(axis)
    of_rows = [None if cut == axis else cut for cut in _cuts_of(leader)]
    of_classes = [*of_rows[:across], axis, *of_rows[across + 1 :]]
    keeps_classes = call.function == "log_softmax"
    if mesh.shape[across] == 1 or dist.get_rank() not in mesh.process_ids:
        return _of_whole_rows(call, compute, mesh, of_classes if keeps_classes else of_rows)

    shape = list(paddle.broadcast_shape(call.operands[0].shape, call.operands[-1].shape))

    slices = call._replace(
        operands=[_local(x, mesh, of_classes, shape) for x in call.operands],
        label=None if call.label is None else _local(call.label, mesh, of_rows, shape),
    )
    if call.label is not None:  # every row's, so that the whole mesh refuses a bad one
        labels = _local(call.label, mesh, [None] * mesh.ndim, shape).numpy()
        row_arguments.check_classes(call, shape[axis], labels)
    found = compute(slices, AlongMesh(mesh, across, leader.place))
    if keeps_classes:
        return [_distributed(found[0], mesh, of_classes, shape)]
    before, after = shape[:axis], shape[axis:][1:]
    return [_distributed(x, mesh, of_rows, [*before, x.shape[axis], *after]) for x in found]
