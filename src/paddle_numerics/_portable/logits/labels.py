"""The log-probabilities of labels."""

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, widen
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode
from ..._row_options import RowCall
from ..primitives import infinities, is_false, unless, where
from .one_operand import Entropy, LogSoftmax
from .row_form import classes_last


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    assert call.label is not None
    (x,), options, label = call.operands, call.options, call.label.astype("int64")
    axis = options.axis
    if options.with_entropy:  # or each result's gradient would be rounded before they are added
        x = widen(x)

    def whole(value: int) -> Tensor:
        return paddle.full_like(label, value)

    classes = whole(x.shape[axis]) if x.shape[axis] >= 0 else paddle.shape(x)[axis].astype("int64")
    # A graph rounds a large constant, but is given this one in two exact halves.
    high, low = divmod(options.ignore_index, 2**32)
    ignore_index = (
        whole(high) * whole(2**32) + whole(low)
        if abs(options.ignore_index) > 2**53
        else whole(options.ignore_index)
    )
    is_ignored = label == ignore_index
    if options.split:
        # The caller has checked the labels, and takes the result for another rank's from that rank.
        label = label - whole(options.split.first_class)
        is_ignored = is_ignored | (label < whole(0)) | (label >= classes)
    is_a_class = unless((label >= whole(0)) & (label < classes), is_ignored)
    places = classes_last(paddle.where(is_a_class, label, whole(0)), axis)

    wide = options._replace(dtype="float64" if options.dtype == "float64" else "float32")
    if label.shape[axis] == 0:
        picked = paddle.zeros_like(label, wide.dtype)
    elif mode is DYNAMIC:
        picked = LogSoftmax.apply(mode, [x], wide, places)
    else:
        whole_rows = classes_last(widen(LogSoftmax.apply(mode, [x], wide)), axis)
        picked = classes_last(paddle.take_along_axis(whole_rows, places, -1, broadcast=False), axis)
    is_bad = is_false(is_a_class | is_ignored)
    picked = where(is_a_class, picked, infinities(picked, is_bad, is_bad))
    entropy = [Entropy.apply(mode, [x], options)] if options.with_entropy else []
    return [with_zeros_if_none_arrives(narrow(picked, options.dtype)), *entropy]
