"""The route of a call whose classes are split across ranks.

Every call starts with a roll call, in which the ranks tell each other what they have been given.
From then on they decide everything alike, so that none is left waiting in a collective.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.distributed.communication.group import Group

from .._compat import private, quiet
from .._compat.convert import cast, narrow, whole_number, widen
from .._compat.devices import is_capturing
from .._compat.dtypes import dtype_of
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode
from .._compat.shapes import first_along
from .._core import backend, shards
from .._core.higher_orders import hooked_view
from .._core.operands import describe_type
from .._core.own_gradient import with_value
from . import arguments
from .call import RowCall
from .head import Head
from .linear_logits import LinearLogits
from .ranks import NO_SECOND_DERIVATIVES, OfGroup, Ranks, Split

_REFUSALS = (TypeError, ValueError, RuntimeError)
_PRIME = 2**31 - 1
_NOTHING_TO_DO = contextlib.nullcontext()


def ranks_of(mode: Mode, function: str, group: Any) -> Ranks | None:
    """None if nothing is split. The check at first use passes ranks of its own making."""
    if group is None or isinstance(group, Ranks):
        return group
    if not isinstance(group, Group):
        raise TypeError(
            f"{function}(): 'group' must be a paddle.distributed group, not {describe_type(group)}"
        )
    if group.rank < 0:  # `is_member` is also false for the only rank of a group
        raise ValueError(f"{function}(): this rank is not in 'group', which has {group.ranks}")
    if group.nranks == 1:
        return None
    if mode is not DYNAMIC:
        error = NotImplementedError(f"{function}(): 'group' works in dynamic mode only")
        raise private.leaving_sot_graph(error)
    return OfGroup(group)


def refusing_together(
    function: str, ranks: Ranks | None
) -> contextlib.AbstractContextManager[None]:
    """Around the checks of the arguments: what this rank refuses there, the others refuse too."""
    return _telling_of_errors(function, ranks) if ranks else _NOTHING_TO_DO


@contextlib.contextmanager
def _telling_of_errors(function: str, ranks: Ranks) -> Iterator[None]:
    if is_capturing():
        raise RuntimeError(f"{function}(): a call with 'group' cannot be captured in a CUDA graph")
    try:
        yield
    except Exception as error:
        agree(function, ranks, error)


def agree(
    function: str,
    ranks: Ranks,
    given: dict[str, Any] | Exception,
    numbers: Sequence[int] = (),
    on_device: Tensor | None = None,
) -> tuple[int, list[list[int]]]:
    """As `Ranks.begin_call`, if all ranks are `given` the same. Otherwise all of them raise."""
    digest = hashlib.blake2b(repr(given).encode(), digest_size=7).digest()
    own = -1 if isinstance(given, Exception) else int.from_bytes(digest, "big")
    number, (digests, *answers) = ranks.begin_call(function, [own, *numbers], on_device)
    if len(set(digests)) == 1 and digests[0] >= 0:
        return number, answers

    if isinstance(given, Exception):
        kind = next((each for each in _REFUSALS if isinstance(given, each)), RuntimeError)
        ranks.gathered_objects(kind(str(given)))
        raise given
    of_ranks = ranks.gathered_objects(given)
    for rank, other in enumerate(of_ranks):
        if isinstance(other, Exception):
            raise type(other)(f"{other} (on rank {rank} of the group)")
    first = of_ranks[0]
    rank, name = next(
        (rank, name)
        for name in first
        for rank, other in enumerate(of_ranks)
        if other.get(name) != first[name]
    )
    raise ValueError(
        f"{function}(): the ranks of the group differ in {name}: rank 0 has {first[name]}, "
        f"and rank {rank} has {of_ranks[rank].get(name)}"
    )


def _wanted_of(x: Tensor | LinearLogits) -> list[bool]:
    if not isinstance(x, LinearLogits):
        return [not x.stop_gradient and paddle.is_grad_enabled()]
    assert x.snapshot
    return [each and paddle.is_grad_enabled() for each in x.snapshot.wanted]


def _of_head(head: Head) -> dict[str, Any]:
    """Besides changing the result, these decide how the rows are cut into blocks."""
    return {
        "the 'softcap'": head.softcap,
        "the number of features": head.hidden.shape[-1],
        "the dtypes": [*map(dtype_of, head.tensors), head.product_dtype],
        "the 'transpose_y'": head.transpose_y,
    }


def _what_must_agree(call: RowCall) -> dict[str, Any]:
    def but_for_classes(x: Tensor) -> list[int | str]:
        shape: list[int | str] = list(x.shape)
        shape[call.axis] = "classes"
        return shape

    of_heads = [_of_head(x.head) for x in call.operands if isinstance(x, LinearLogits)]
    named = call.named_classes
    options = {"axis": call.axis, "dtype": call.dtype, "k": call.k, **call.options._asdict()}
    return {
        "the function": call.function,
        **{f"'{name}'": value for name, value in options.items()},
        "the shapes of the logits": [but_for_classes(x) for x in call.operands],
        "the dtype of the logits": list(map(dtype_of, call.operands)),
        "which logits need a gradient": list(map(_wanted_of, call.operands)),
        **{
            f"{what} of a LinearLogits": [own[what] for own in of_heads]
            for what in (of_heads[0] if of_heads else ())
        },
        "the shape of the row mask": None if call.row_mask is None else list(call.row_mask.shape),
        "the shape of the labels": None if named is None else list(named.shape),
    }


def _checksum(x: Tensor) -> Tensor:
    """Each place has its own weight, so that no shift or swap of the integers keeps the sum."""
    x = x.astype("int64").reshape([-1])
    weights = paddle.ones_like(x).cumsum()
    for _ in range(2):
        weights = (weights * 48_271 + 11) % _PRIME
        weights = weights * weights % _PRIME
    return (x % _PRIME * (weights + 1) % _PRIME).sum()


def _summary_of_integers(call: RowCall) -> Tensor | None:
    """A checksum of the labels and the row mask, and the lowest and highest label that counts.

    It is computed on their device, and travels with the roll call.
    """
    mask = call.row_mask if call.row_mask is not None and call.row_mask.size else None
    named = call.named_classes
    if named is None or not named.size:
        return (
            None if mask is None else paddle.stack([_checksum(mask), *[whole_number(0, mask)] * 2])
        )
    labels = named.astype("int64")
    counts = labels != whole_number(call.options.ignore_index, labels)
    counts = counts if mask is None else counts & mask
    labels = paddle.where(counts, labels, paddle.zeros_like(labels))
    checksum = _checksum(2 * labels + counts.astype("int64"))
    checksum = checksum if mask is None else checksum + _checksum(mask)
    return paddle.stack([checksum, quiet.lowest(labels), quiet.highest(labels)])


def _refusing_second(operands: Sequence[Tensor]) -> list[Tensor]:
    """Refuses second derivatives of split classes, which would need exchanges of their own."""

    def refuse(gradient: Tensor) -> None:
        if not gradient.is_leaf:
            raise NotImplementedError(NO_SECOND_DERIVATIVES)

    return [x if x.stop_gradient else hooked_view(x, refuse) for x in operands]


def _from_their_owners(picked: Tensor, ranks: Ranks) -> Tensor:
    """Each rank has the right gradient for every label, but the value 0 for another rank's."""
    wide = widen(picked)
    values = ranks.gathered(wide.detach().reshape([-1])).sum(0).reshape(wide.shape)
    return with_zeros_if_none_arrives(narrow(with_value(wide, values), dtype_of(picked)))


def begin_call(call: RowCall, ranks: Ranks, is_native: bool) -> tuple[Split, bool]:
    """The roll call. It tells where this rank's classes lie, and whether all ranks are native."""
    length = call.operands[0].shape[call.axis]
    number, (lengths, are_native, checksums, lowest, highest) = agree(
        call.function,
        ranks,
        _what_must_agree(call),
        [length, is_native],
        _summary_of_integers(call),
    )
    if len(set(zip(checksums, lowest, highest, strict=True))) > 1:
        raise ValueError(
            f"{call.function}(): the ranks of the group differ in the labels or the row mask. Both "
            "must be the same on every rank, and labels count over all classes"
        )
    has_labels = call.named_classes is not None and call.named_classes.size > 0
    extremes = np.array([lowest[0], highest[0]]) if has_labels else None
    arguments.check_classes(call, sum(lengths), extremes)
    # An empty slice is given a masked class, which comes after all that a label may name.
    first_class = sum(lengths[: ranks.own] if length else lengths)
    split = Split(ranks, first_class, sum(lengths), max(lengths), number, {})
    return split, backend.is_native_together(are_native)


def results(
    call: RowCall, ranks: Ranks, on_path: Callable[[Mode, RowCall, bool], list[Tensor]]
) -> list[Tensor]:
    function, axis = call.function, call.axis
    with _telling_of_errors(function, ranks):
        if shards.any_is_distributed(call.tensors):
            raise TypeError(
                f"{function}(): a distributed tensor knows its own ranks; leave 'group' out"
            )
        call = arguments.promoted(DYNAMIC, call)
        is_native = backend.is_native_for(DYNAMIC, call.operands)
    split, is_native = begin_call(call, ranks, is_native)
    length, has_labels = (
        call.operands[0].shape[axis],
        call.k > 0 or (call.label is not None and call.label.size > 0),
    )
    if split.all_classes == 0 and not call.reduces:
        return [cast(DYNAMIC, call.operands[0], call.dtype).clone()]

    operands = [each if DYNAMIC.records(each) else each.detach() for each in call.operands]
    call = call._replace(operands=_refusing_second(operands), split=split)
    if length == 0:
        call = arguments.with_a_masked_class(call)
    first, *rest = on_path(DYNAMIC, call, is_native)
    if not call.reduces and length == 0:
        first = narrow(first_along(widen(first), axis, 0), dtype_of(first))
    return [_from_their_owners(first, ranks) if has_labels else first, *rest]
