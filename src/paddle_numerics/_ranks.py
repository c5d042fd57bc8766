"""The ranks that share the classes of a row, and the one collective by which they talk."""

from typing import NamedTuple

import paddle
from paddle import Tensor
from paddle.distributed.communication.group import Group


def gathered(group: Group, x: Tensor) -> Tensor:
    """Every rank's `x`, along a new first axis.

    Each rank then reduces the same numbers in the same order, and so gets the same bits. What
    gloo's own maximum makes of a NaN depends on the rank that holds it.
    """
    result = paddle.empty([group.nranks, *x.shape], x.dtype, device=x.place)
    if x.size:  # or gloo divides by zero
        own = x.detach().unsqueeze(0).contiguous()
        paddle.distributed.stream.all_gather(result, own, group)
    return result


class Split(NamedTuple):
    group: Group
    lengths: tuple[int, ...]  # of each rank's slice of the classes

    @property
    def all_classes(self) -> int:
        return sum(self.lengths)

    @property
    def first_class(self) -> int:
        """An empty slice is given a masked class, which comes after all that a label may name."""
        rank = self.group.rank
        return sum(self.lengths[:rank]) if self.lengths[rank] else self.all_classes
