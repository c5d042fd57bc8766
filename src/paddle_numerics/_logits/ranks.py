"""The ranks that share the classes of a row, and the one collective that they use.

A collective meets whichever collective the other ranks reach next. Each rank's autograd chooses
its own order, so that may belong to another call. So before a pass exchanges anything, the ranks
check that they are in the same call. That roll call has one size, and names the call and the pass.
"""

import abc
import collections
import enum
import pickle
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.distributed as dist
from paddle import Tensor
from paddle.distributed.communication.group import Group

from .._compat import private, stack
from .._compat.devices import device_of, is_on_cpu, read

NO_SECOND_DERIVATIVES = (
    "For classes that are split across ranks, paddle_numerics has first gradients only: "
    "no create_graph."
)

_CURE = (
    "A backward pass follows each rank's own graph, so compute the loss by the same steps on every "
    "rank. A term that only some ranks need can have a weight of 0 on the others"
)
_ROLL_CALL_LENGTH = 8

# For each set of ranks, how many calls they have begun together.
_calls_begun: collections.Counter[Hashable] = collections.Counter()


class _Pass(enum.IntEnum):
    FORWARD = 0
    RECOMPUTATION = 1
    BACKWARD = 2


class Ranks(abc.ABC):
    count: int
    own: int  # where this rank comes among them
    place: Any  # from which they can send
    key: Hashable  # the same for every call that these ranks make together

    @abc.abstractmethod
    def _joined(self, x: Tensor) -> Tensor:
        """Every rank's `x`, end to end."""

    def gathered(self, x: Tensor) -> Tensor:
        """Every rank's `x`, along a new first axis. A roll call must have come first.

        Each rank then reduces the same numbers in the same order, and so gets the same bits. What
        gloo's own maximum makes of a NaN depends on the rank that holds it.
        """
        if not x.size:  # or gloo divides by zero
            return paddle.empty([self.count, *x.shape], x.dtype, device=x.place)
        return self._joined(x.detach().unsqueeze(0).contiguous())

    def summed(self, x: Tensor) -> Tensor:
        """Over the ranks, in float32 or float64. It may overwrite `x`."""
        return self.gathered(x).sum(0)

    def gathered_objects(self, own: Any) -> list[Any]:
        message = pickle.dumps(own)
        longest = read(self.gathered(paddle.to_tensor([len(message)], "int64", self.place))).max()
        padded = paddle.to_tensor(np.frombuffer(message.ljust(longest), "u1"), place=self.place)
        return [pickle.loads(each.tobytes()) for each in read(self.gathered(padded))]

    def begin_call(
        self, function: str, numbers: Sequence[int], on_device: Tensor | None = None
    ) -> tuple[int, list[list[int]]]:
        """The number of this call, and for each of the given numbers a list with every rank's."""
        number = _calls_begun[self.key] + 1
        first_number = stack.as_first_run(("first call", self.key), number)
        which = _Pass.FORWARD if first_number == number else _Pass.RECOMPUTATION
        answers = self._roll_call(function, [which, first_number, *numbers], on_device)
        _calls_begun[self.key] = number
        return number, answers

    def begin_backward(self, function: str, calls: Sequence[int], is_spoilt: bool = False) -> bool:
        """Starts one pass for some calls. Returns whether it is spoilt on any rank."""
        numbers = [_Pass.BACKWARD, calls[0], hash(tuple(calls)), is_spoilt]
        of_calls, are_spoilt, *_ = self._roll_call(function, numbers, None)
        if len(set(of_calls)) > 1:
            raise RuntimeError(
                f"{function}(): the ranks of the group are out of step: their losses use different "
                f"calls on one LinearLogits. {_CURE}"
            )
        return any(are_spoilt)

    def _roll_call(
        self, function: str, numbers: list[int], on_device: Tensor | None
    ) -> list[list[int]]:
        padding = _ROLL_CALL_LENGTH - len(numbers) - (0 if on_device is None else on_device.size)
        own = paddle.to_tensor([*map(int, numbers), *[0] * padding], "int64", self.place)
        if on_device is not None:
            own = paddle.concat([own, on_device.to(own.place)])
        passes, calls, *answers = read(self.gathered(own)).T.tolist()
        occasions = [
            f"the {_Pass(which).name.lower()} pass of call {call}"
            for which, call in zip(passes, calls, strict=True)
        ]
        if other := next((i for i, each in enumerate(occasions) if each != occasions[0]), 0):
            raise RuntimeError(
                f"{function}(): the ranks of the group are out of step: rank 0 is in "
                f"{occasions[0]}, and rank {other} is in {occasions[other]}. {_CURE}"
            )
        return list(answers)


class OfGroup(Ranks):
    def __init__(self, group: Group) -> None:
        self._group = group
        self.count, self.own, self.key = group.nranks, group.rank, group.id
        self._is_gloo = group.backend.lower() == "gloo"
        self.place = "cpu" if self._is_gloo else None

    def _to_send(self, x: Tensor) -> Tensor:
        """gloo would take a device's pointer for the host's."""
        return paddle.to_tensor(read(x), place="cpu") if self._is_gloo and not is_on_cpu(x) else x

    def _joined(self, x: Tensor) -> Tensor:
        own = self._to_send(x)
        result = paddle.empty([self.count, *x.shape[1:]], x.dtype, device=own.place)
        # gloo has no streams. Elsewhere the exchange is queued behind the caller's own work.
        dist.stream.all_gather(result, own, self._group, use_calc_stream=not self._is_gloo)
        return result if own is x else result.to(device_of(x))

    def summed(self, x: Tensor) -> Tensor:
        """Makes no copy for each rank, as `x` may be as large as the hidden states."""
        if not x.size:
            return x
        total = self._to_send(x)
        dist.stream.all_reduce(total, group=self._group, use_calc_stream=not self._is_gloo)
        return x if total is x else total.to(device_of(x))


class AlongMesh(Ranks):
    """This rank and its neighbours along one axis of a mesh.

    They talk by `reshard`, which needs no group. Every rank of the job must take part in making a
    group, and with gloo, two groups that are made at once mix up their addresses and time out.
    """

    def __init__(self, mesh: dist.ProcessMesh, axis: int, place: Any) -> None:
        grid = np.moveaxis(np.reshape(mesh.process_ids, mesh.shape), axis, -1)
        *across, own = np.argwhere(grid == dist.get_rank())[0]
        self.count, self.own, self.place = mesh.shape[axis], int(own), place
        self.key = line = tuple(grid[tuple(across)].tolist())
        self._line = private.unlisted_mesh([self.count], list(line), ["classes"])

    def _joined(self, x: Tensor) -> Tensor:
        shards = private.from_local(x, self._line, [dist.Shard(0)])
        return private.local_value(dist.reshard(shards, self._line, [dist.Replicate()]))


class Alone(Ranks):
    """Stands for the ranks where rows come a tile at a time, and no other rank shares them."""

    count, own, place, key = 1, 0, None, None

    def _joined(self, x: Tensor) -> Tensor:
        return x

    def summed(self, x: Tensor) -> Tensor:
        return x

    def begin_backward(self, function: str, calls: Sequence[int], is_spoilt: bool = False) -> bool:
        return is_spoilt


class Split(NamedTuple):
    ranks: Ranks
    first_class: int  # of the slice or the tile at hand
    all_classes: int
    longest: int  # the most classes that one rank has
    call_number: int
    known_stages: dict[str, list[Tensor]]  # what the portable path has reduced over all ranks
