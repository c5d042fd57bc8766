"""The ranks that share the classes of a row, and the one collective by which they talk."""

import abc
import pickle
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.distributed as dist
from paddle import Tensor
from paddle.distributed.communication.group import Group

from ._compat import private


class Ranks(abc.ABC):
    count: int
    own: int  # where this rank comes among them
    place: Any  # from which they can send

    @abc.abstractmethod
    def _joined(self, x: Tensor) -> Tensor:
        """Every rank's `x`, end to end."""

    def gathered(self, x: Tensor) -> Tensor:
        """Every rank's `x`, along a new first axis.

        Each rank then reduces the same numbers in the same order, and so gets the same bits. What
        gloo's own maximum makes of a NaN depends on the rank that holds it.
        """
        if not x.size:  # or gloo divides by zero
            return paddle.empty([self.count, *x.shape], x.dtype, device=x.place)
        return self._joined(x.detach().unsqueeze(0).contiguous())

    def gathered_numbers(self, own: list[int]) -> list[list[int]]:
        return list(self.gathered(paddle.to_tensor(own, "int64", self.place)).tolist())

    def gathered_objects(self, own: Any) -> list[Any]:
        message = pickle.dumps(own)
        (longest,) = max(self.gathered_numbers([len(message)]))
        padded = paddle.to_tensor(np.frombuffer(message.ljust(longest), "u1"), place=self.place)
        return [pickle.loads(each.tobytes()) for each in self.gathered(padded).numpy()]


class OfGroup(Ranks):
    def __init__(self, group: Group) -> None:
        self._group = group
        self.count, self.own = group.nranks, group.rank
        self.place = "cpu" if group.backend.lower() == "gloo" else None

    def _joined(self, x: Tensor) -> Tensor:
        result = paddle.empty([self.count, *x.shape[1:]], x.dtype, device=x.place)
        dist.stream.all_gather(result, x, self._group)
        return result


class AlongMesh(Ranks):
    """This rank and its neighbours along one axis of a mesh.

    They talk by `reshard`, which needs no group. Every rank of the job must take part in making a
    group, and with gloo, two groups that are made at once mix up their addresses and time out.
    """

    def __init__(self, mesh: dist.ProcessMesh, axis: int, place: Any) -> None:
        grid = np.moveaxis(np.reshape(mesh.process_ids, mesh.shape), axis, -1)
        *across, own = np.argwhere(grid == dist.get_rank())[0]
        self.count, self.own, self.place = mesh.shape[axis], int(own), place
        self._line = private.unlisted_mesh([self.count], grid[tuple(across)].tolist(), ["classes"])

    def _joined(self, x: Tensor) -> Tensor:
        shards = private.from_local(x, self._line, [dist.Shard(0)])
        whole = dist.reshard(shards, self._line, [dist.Replicate()])
        return private.to_local(whole, self._line, whole.placements)


class Split(NamedTuple):
    ranks: Ranks
    lengths: tuple[int, ...]  # of each rank's slice of the classes

    @property
    def all_classes(self) -> int:
        return sum(self.lengths)

    @property
    def first_class(self) -> int:
        """An empty slice is given a masked class, which comes after all that a label may name."""
        own = self.ranks.own
        return sum(self.lengths[:own]) if self.lengths[own] else self.all_classes
