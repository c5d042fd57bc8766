"""Makes all the logits of a LinearLogits: for `dense()`, in a graph, and of distributed tensors."""

import paddle
from paddle import Tensor

from .._compat.convert import narrow, widen
from .._compat.dtypes import dtype_of
from .._compat.mode import DYNAMIC, Mode
from .._core.shards import Cuts, Sharding
from .head import Head


def _of_own_rows(is_real: Tensor, hidden: Tensor) -> Tensor:
    """A row of `hidden` that is broadcast is real if any of its repeats is."""
    while is_real.ndim > hidden.ndim:
        is_real = is_real.any(0)
    for axis in range(-is_real.ndim, -1):
        if hidden.shape[axis] == 1 and is_real.shape[axis] != 1:
            is_real = is_real.any(axis, keepdim=True)
    return is_real


def logits(mode: Mode, head: Head, is_real: Tensor | None) -> Tensor:
    """A row that is not real becomes 0, as a NaN there would spoil the weight's whole gradient."""
    if is_real is not None:
        hidden = widen(head.hidden)
        is_real = _of_own_rows(is_real, hidden) & paddle.ones_like(hidden, "bool")
        # The CPU predictor may overwrite the first choice of a `where`, so that is not `hidden`.
        zeroed = paddle.where(paddle.logical_not(is_real), is_real.astype(hidden.dtype), hidden)
        head = head._replace(hidden=narrow(zeroed, dtype_of(head.hidden)))
    return head.logits(mode)


def distributed_logits(function: str, head: Head, is_real: Tensor | None) -> Tensor:
    """Each rank multiplies its own shards, since Paddle's product fails on uneven ones."""
    shape = [*head.hidden.shape[:-1], head.classes]
    sharding = Sharding(function, head.tensors, shape)
    class_axis = -2 if head.transpose_y else -1
    cuts: Cuts = []
    for of_hidden, of_weight in zip(*map(sharding.cuts_of, head[:2]), strict=True):
        cuts_classes = of_weight == class_axis and head.classes == head.columns
        cut = -1 if cuts_classes else None if of_hidden == -1 else of_hidden
        cuts.append(None if cut in cuts else cut)
    if not sharding.has_this_rank:
        return sharding.stand_in(cuts, shape, head.dtype)

    of_rows: Cuts = [None if cut == -1 else cut for cut in cuts]
    of_each: list[Cuts] = [
        of_rows,
        *([axis if cut == -1 else None for cut in cuts] for axis in (class_axis, -1)),
    ]
    shards = [
        sharding.local_as(x, own, cuts) for x, own in zip(head.tensors, of_each, strict=False)
    ]
    if is_real is not None:
        whole = _of_own_rows(is_real, head.hidden)
        is_real = sharding.local(whole.expand([*shape[:-1], 1]), of_rows)
    num_classes = None if -1 in cuts else head.num_classes
    own = logits(DYNAMIC, head.with_tensors(shards)._replace(num_classes=num_classes), is_real)
    return sharding.distributed(own, cuts, shape)
