"""The log-probabilities of labels."""

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, whole_number, widen
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode
from ..._compat.shapes import first_along
from ..._core.primitives import infinities, unless, where
from ..call import RowCall
from .one_operand import AtOtherLabels, AtOwnLabels, Entropy, LogSoftmax
from .row_form import classes_last


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    assert call.label is not None
    (x,), options, label = call.operands, call.options, call.label.astype("int64")
    axis = call.axis
    # Otherwise two gradients would each be rounded to a half type before they are added.
    if options.return_entropy or call.split:
        x = widen(x)

    def whole(value: int) -> Tensor:
        return whole_number(value, label)

    classes = whole(x.shape[axis]) if x.shape[axis] >= 0 else paddle.shape(x)[axis].astype("int64")
    counts = label != whole(options.ignore_index)
    if call.split:
        label = label - whole(call.split.first_class)
    is_a_class = (label >= whole(0)) & (label < classes) & counts
    is_elsewhere = unless(counts, is_a_class)
    places = classes_last(paddle.where(is_a_class, label, paddle.zeros_like(label)), axis)

    call = call._replace(operands=[x])
    wide = call._replace(dtype="float64" if call.dtype == "float64" else "float32")
    if label.shape[axis] == 0:
        picked = first_along(Entropy.apply(mode, wide), axis, 0)  # for its history
    elif mode is DYNAMIC:
        picked = (AtOwnLabels if call.split else LogSoftmax).apply(mode, wide, places)
    else:
        whole_rows = classes_last(widen(LogSoftmax.apply(mode, wide)), axis)
        picked = classes_last(paddle.take_along_axis(whole_rows, places, -1, broadcast=False), axis)
    if call.split:
        # The caller has checked the labels, and takes the value for another rank's from that rank.
        zeros = AtOtherLabels.apply(mode, wide) * paddle.ones_like(picked)
        otherwise = where(is_elsewhere, zeros, 0.0)
    else:
        otherwise = infinities(picked, is_elsewhere, is_elsewhere)
    picked = where(is_a_class, picked, otherwise)
    entropy = [Entropy.apply(mode, call)] if options.return_entropy else []
    return [with_zeros_if_none_arrives(narrow(picked, call.dtype)), *entropy]
