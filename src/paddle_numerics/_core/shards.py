"""Takes distributed tensors apart into this rank's shards, and puts results together again.

No other code sees a distributed tensor. Many of Paddle's operators mishandle one whose shards are
uneven: they gather it, give it a wrong shape, or crash on a rank whose shard is empty.
"""

from collections.abc import Callable, Sequence
from typing import Any

import paddle
import paddle.distributed as dist
from paddle import Tensor

from .._compat import private
from .._compat.mode import DYNAMIC
from .._compat.shapes import view_of
from .own_gradient import in_place_of

# For each axis of a mesh: the axis that it cuts, counted from the end, or None.
Cuts = list[int | None]
Placements = list[dist.Placement]


def any_is_distributed(values: Sequence[Any]) -> bool:
    return any(isinstance(x, Tensor) and x.is_dist() for x in values)


def cuts_of(x: Tensor) -> Cuts:
    placements = x.placements if x.is_dist() else []
    return [each.get_dim() - x.ndim if each.is_shard() else None for each in placements]


class Sharding:
    """How one call is spread over a mesh. `shape` is that of the operands' broadcast."""

    def __init__(self, function: str, tensors: Sequence[Tensor], shape: Sequence[int]) -> None:
        first, *others = self._tensors = [x for x in tensors if x.is_dist()]
        # A tensor's mesh is freed with the tensor, and the backward pass may come later.
        mesh = first.process_mesh
        self.mesh = private.unlisted_mesh(mesh.shape, mesh.process_ids, mesh.dim_names)
        self.shape = list(shape)
        if any(x.process_mesh != mesh for x in others):
            raise ValueError(f"{function}(): the tensors are on different meshes; reshard one")
        self.has_this_rank = dist.get_rank() in self.mesh.process_ids
        # Each axis of the mesh cuts what the first tensor has it cut, unless that is broadcast.
        self.cuts: Cuts = [None] * self.mesh.ndim
        for x in self._tensors:
            for i, cut in enumerate(cuts_of(x)):
                if self.cuts[i] is None and cut not in self.cuts and self._spans(x, cut):
                    self.cuts[i] = cut

    def _spans(self, x: Tensor, cut: int | None) -> bool:
        return cut is not None and -cut <= x.ndim and x.shape[cut] == self.shape[cut]

    def local(self, x: Tensor, cuts: Cuts) -> Tensor:
        """This rank's shard of `x`. A tensor that is not distributed counts as replicated."""
        return self.local_as(x, [cut if self._spans(x, cut) else None for cut in cuts], cuts)

    def cuts_of(self, x: Tensor) -> Cuts:
        return cuts_of(x) or [None] * self.mesh.ndim

    def local_as(self, x: Tensor, own: Cuts, cuts: Cuts) -> Tensor:
        """Returns the shard of `x` under its `own` cuts, for work that is split by `cuts`."""
        placements = _placements(x.ndim, own)
        # What is broadcast along an axis that is cut gets a part of its gradient on each rank.
        of_gradient = [
            dist.Partial() if cut is not None and each.is_replicated() else each
            for cut, each in zip(cuts, placements, strict=True)
        ]
        return _local(x, self.mesh, placements, of_gradient)

    def distributed(self, local: Tensor, cuts: Cuts, shape: Sequence[int]) -> Tensor:
        placements = _placements(local.ndim, cuts)
        result = _distributed(local, self.mesh, placements, placements, list(shape), placements)
        if not DYNAMIC.records(result):
            return result
        # The caller's own hooks must see the gradient before ours takes it apart. A view would
        # spoil a gradient that is placed differently from the result.
        copy = result.clone()
        private.share_contents(result.detach(), copy)
        return copy

    def stand_in(self, cuts: Cuts, shape: Sequence[int], dtype: Any) -> Tensor:
        """Serves a rank outside the mesh, which has no numbers but needs shapes and history."""
        total = paddle.add_n([x.astype("float32").sum() for x in self._tensors])
        result = total.expand(list(shape)).astype(dtype)
        return dist.reshard(result, self.mesh, _placements(len(shape), cuts))


def elementwise(function: str, operands: list[Any], compute: Callable[..., Tensor]) -> Tensor:
    """`compute` of tensors and numbers, of which some are distributed."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    shape = paddle.broadcast_shape(tensors[0].shape, tensors[-1].shape)
    sharding = Sharding(function, tensors, shape)

    def each_tensor(convert: Callable[[Tensor], Tensor]) -> list[Any]:
        return [convert(x) if isinstance(x, Tensor) else x for x in operands]

    if not sharding.has_this_rank:
        example = compute(*each_tensor(_one_element_like))
        result = sharding.stand_in(sharding.cuts, shape, example.dtype)
        return result.detach() if example.stop_gradient else result
    result = compute(*each_tensor(lambda x: sharding.local(x, sharding.cuts)))
    return sharding.distributed(result, sharding.cuts, shape)


def whole(x: Tensor | None) -> Tensor | None:
    """Gathers distributed integers into a plain tensor. A rank outside the mesh gets None."""
    if x is None or not any_is_distributed([x]):
        return x
    sharding = Sharding("", [x], x.shape)
    return sharding.local(x, [None] * sharding.mesh.ndim) if sharding.has_this_rank else None


def with_memory(labels: Tensor) -> Tensor:
    """The same labels, fit for Paddle's operators even where this rank's shard is empty."""
    if not any_is_distributed([labels]) or all(private.local_shape(labels)):
        return labels
    return _made_of(_shard_of(labels), labels.process_mesh, labels.placements, list(labels.shape))


def _one_element_like(x: Tensor) -> Tensor:
    example = paddle.ones([1] * x.ndim).astype(x.dtype)
    example.stop_gradient = x.stop_gradient
    return example


def _placements(rank: int, cuts: Cuts) -> Placements:
    return [dist.Replicate() if cut is None else dist.Shard(rank + cut) for cut in cuts]


def _local(
    x: Tensor, mesh: dist.ProcessMesh, placements: Placements, of_gradient: Placements
) -> Tensor:
    # A gradient is placed as its tensor is. But it may stay a partial sum, as Paddle's own do.
    shape, target = list(x.shape), _placements(x.ndim, cuts_of(x))
    for i, own in enumerate(target):
        if own.is_replicated() and of_gradient[i].is_partial():
            target[i] = dist.Partial()
    return _converted(
        x,
        lambda x: _shard_of(_moved(x, mesh, placements)),
        lambda g: _distributed(g, mesh, of_gradient, placements, shape, target),
    )


def _distributed(
    local: Tensor,
    mesh: dist.ProcessMesh,
    placements: Placements,
    of_gradient: Placements,
    shape: list[int],
    target: Placements,
) -> Tensor:
    """With `target` as its placements in the end. With none, it is made a plain tensor."""

    def convert(local: Tensor) -> Tensor:
        whole = _made_of(local, mesh, placements, shape)
        moved = _moved(whole, mesh, target or [dist.Replicate()] * mesh.ndim)
        return moved if target else _shard_of(moved)

    return _converted(local, convert, lambda g: _local(g, mesh, of_gradient, placements))


def _converted(
    x: Tensor, convert: Callable[[Tensor], Tensor], convert_gradient: Callable[[Tensor], Tensor]
) -> Tensor:
    """`convert(x)`, with gradients of any order. Paddle's own conversions drop the second."""
    value = convert(x.detach())
    return in_place_of(_view(x), value, convert_gradient) if DYNAMIC.records(x) else value


def _view(x: Tensor) -> Tensor:
    """Paddle's views spoil uneven shards and complete partial sums, so those are copied."""
    pairs = zip(x.placements, x.process_mesh.shape, strict=True) if x.is_dist() else []
    are_even = all(
        each.is_replicated() or (each.is_shard() and x.shape[each.get_dim()] % ranks == 0)
        for each, ranks in pairs
    )
    return view_of(x) if are_even else x.clone()


def _made_of(
    local: Tensor, mesh: dist.ProcessMesh, placements: Placements, shape: list[int]
) -> Tensor:
    local = local.contiguous() if local.size else _empty(local.shape, local.dtype)
    return paddle.Tensor(
        local, dims=shape, process_mesh=mesh, placements=placements, place=local.place
    )


def _shard_of(x: Tensor) -> Tensor:
    shape = private.local_shape(x)
    return private.local_value(x) if all(shape) else _empty(shape, x.dtype)


def _empty(shape: Sequence[int], dtype: Any) -> Tensor:
    """An empty tensor that has memory. Paddle takes a shard without any for another rank's."""
    result = paddle.zeros([1], dtype)
    private.set_shape(result.get_tensor(), list(shape))
    return result


def _moved(x: Tensor, mesh: dist.ProcessMesh, placements: Placements) -> Tensor:
    """`reshard`, by the two kinds of step that Paddle gets right for uneven shards."""
    shape = list(x.shape)
    if not x.is_dist():
        x = _made_of(x, mesh, [dist.Replicate()] * mesh.ndim, shape)
    gathered = [
        each if each == wanted else dist.Replicate()
        for each, wanted in zip(x.placements, placements, strict=True)
    ]
    for step in (gathered, placements):
        if x.placements != step:
            x = dist.reshard(_made_of(_shard_of(x), mesh, x.placements, shape), mesh, step)
    return _made_of(_shard_of(x), mesh, placements, shape)
