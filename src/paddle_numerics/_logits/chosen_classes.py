"""The classes that a call chooses before its function runs: the highest, or all but some."""

import math

import paddle
from paddle import Tensor

from .._compat import quiet
from .._compat.convert import constant, detached, narrow, whole_number, widen
from .._compat.devices import is_on_cpu
from .._compat.dtypes import dtype_of
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode
from .._compat.shapes import view_of
from .._core import own_gradient
from .._core.primitives import added_at, each_class, infinities, is_nonzero
from .call import RowCall
from .highest import highest, in_order
from .portable.row_form import classes_last
from .ranks import Ranks
from .tiles.kernels import steps_of
from .tiles.matrix import Matrix

DROPPED = -100  # the index in a row that the mask drops


def _pieces(rows: int, x: Tensor) -> list[slice]:
    """Cuts the rows of `x`, so that a temporary for each logit stays small."""
    step = max((1 << 20 if is_on_cpu(x) else 1 << 24) // max(x.shape[-1], 1), 1)
    return [slice(first, first + step) for first in range(0, rows, step)]


def _reshaped_as_rows(matrix: Tensor, like: Tensor) -> Tensor:
    """Gives a matrix the leading axes of `like`, which a graph may not know yet."""
    if -1 not in like.shape[:-1]:
        return matrix.reshape([*like.shape[:-1], matrix.shape[-1]])
    shaped = matrix.reshape(paddle.concat([paddle.shape(like)[:-1], paddle.shape(matrix)[-1:]]))
    return shaped.reshape([*[0] * (like.ndim - 1), matrix.shape[-1]])


def of_all_ranks(found: list[Tensor], ranks: Ranks | None) -> tuple[Tensor, Tensor]:
    """Joins the ranks' highest logits and their classes, and puts them in order."""
    rows, k = found[0].shape
    if ranks and ranks.count > 1:
        found = [ranks.gathered(x).transpose([1, 0, 2]).reshape([rows, -1]) for x in found]
    return in_order(found[0], found[1], k)


def with_highest_as_labels(mode: Mode, call: RowCall, is_native: bool) -> RowCall:
    assert call.k
    x = classes_last(detached(call.operands[0]), call.axis)
    if mode is not DYNAMIC:
        x = widen(x)
        classes = in_order(*highest(x.unsqueeze(0).flatten(0, -2), call.k), call.k)[1]
    elif not math.prod(x.shape[:-1]):
        classes = paddle.zeros([0, call.k], "int64", device=x.place)
    else:
        steps, matrix, parts = steps_of(is_native), Matrix.of(x), []
        is_whole = is_native and matrix.is_dense
        for rows in [slice(None)] if is_whole else _pieces(len(matrix.rows), x):
            tile = steps.part(matrix.block(rows), dtype_of(x))
            found = steps.nothing_highest(len(tile), call.k, dtype_of(x), x.place)
            parts.append(
                steps.keep_highest(found, tile, call.split.first_class if call.split else 0)
            )
        found = [paddle.concat(list(each)) for each in zip(*parts, strict=True)]
        classes = of_all_ranks(found, call.split and call.split.ranks)[1]
    classes = classes_last(_reshaped_as_rows(classes, x), call.axis)
    if call.row_mask is not None:
        classes = paddle.where(
            each_class(call.row_mask, classes), classes, paddle.full_like(classes, DROPPED)
        )
    classes.stop_gradient = True
    return call._replace(label=classes)


def mask_of(call: RowCall) -> Tensor:
    """Returns bools in the shape of the logits, which are true at the excluded classes."""
    assert call.excluded is not None
    x, places = (
        classes_last(each, call.axis) for each in (call.operands[0], call.excluded.astype("int64"))
    )
    length = (
        whole_number(x.shape[-1], places)
        if x.shape[-1] >= 0
        else paddle.shape(x)[-1].astype("int64")
    )
    places = places - whole_number(call.split.first_class if call.split else 0, places)
    are_here = (places >= whole_number(0, places)) & (places < length)
    places, ones = (
        paddle.where(are_here, places, paddle.zeros_like(places)),
        are_here.astype("int32"),
    )
    if not paddle.in_dynamic_mode():
        places = places.unsqueeze(0).flatten(0, -2)
        starts = paddle.ones_like(places).cumsum(0) * length - length
        index, zeros = (places + starts).reshape([-1, 1]), paddle.zeros_like(x, "int32").flatten()
        counts = paddle.scatter_nd_add(zeros, index, ones.flatten()).reshape(paddle.shape(x))
        return classes_last(is_nonzero(counts), call.axis)
    places, ones = (each.reshape([-1, places.shape[-1]]) for each in (places, ones))
    parts = [
        is_nonzero(added_at(x.shape[-1], places[rows], ones[rows]))
        for rows in _pieces(len(places), x)
    ]
    return classes_last(paddle.concat(parts).reshape(x.shape), call.axis)


def _filled(x: Tensor, mask: Tensor, value: float) -> Tensor:
    """In dynamic mode: masked_fill, with derivatives of any order."""
    filled = x.detach().masked_fill(mask, constant(value, dtype_of(x), x))
    if not DYNAMIC.records(x):
        return filled
    return view_of(own_gradient.in_place_of(view_of(x), filled, lambda g: _filled(g, mask, 0.0)))


def without_excluded(mode: Mode, call: RowCall, mask: Tensor | None = None) -> RowCall:
    """Copies the logits once, with -inf at the excluded classes."""
    x = call.operands[0]
    if call.excluded is None or 0 in (*call.excluded.shape, *x.shape):
        return call._replace(excluded=None)
    mask = mask_of(call) if mask is None else mask
    if mode is DYNAMIC:
        x = _filled(x, mask, -math.inf)
    else:
        wide = widen(x)
        # The CPU predictor may overwrite this with the result. Another call shares it only if it
        # has the same mask, and then reads only the classes that are still -inf.
        masked = infinities(wide, paddle.zeros_like(mask), mask)
        x = narrow(paddle.where(mask, masked, wide), dtype_of(x))
    return call._replace(operands=[x], excluded=None)


def refusing_unknown_classes(mode: Mode, call: RowCall, result: Tensor) -> Tensor:
    """Gives NaN to a row that excludes what is no class, where that could not be checked."""
    assert call.excluded is not None
    if call.split or 0 in call.excluded.shape or (mode is DYNAMIC and is_on_cpu(result)):
        return result
    excluded, classes = call.excluded.astype("int64"), call.operands[0].shape[call.axis]
    limit = (
        whole_number(classes, excluded)
        if classes >= 0
        else paddle.shape(call.operands[0])[call.axis]
    )
    is_bad = quiet.highest(excluded, call.axis, keepdim=True) >= limit.astype("int64")
    is_bad, wide = (
        is_bad if call.row_mask is None else is_bad & call.row_mask.astype("bool"),
        widen(result),
    )
    refused = paddle.where(is_bad, infinities(wide, is_bad, is_bad), wide)
    return with_zeros_if_none_arrives(narrow(refused, dtype_of(result)))
