"""Labels, and their log-probabilities."""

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


class Labels:
    """Which labels count, and which of those name a class on this rank."""

    def __init__(self, call: RowCall) -> None:
        assert call.label is not None
        x, label, self._axis = call.operands[0], call.label.astype("int64"), call.axis
        length = x.shape[call.axis]
        classes = whole_number(length, label) if length >= 0 else paddle.shape(x)[call.axis]
        self.count = label != whole_number(call.options.ignore_index, label)
        self._places = label - whole_number(call.split.first_class, label) if call.split else label
        is_inside = (self._places >= whole_number(0, label)) & (
            self._places < classes.astype("int64")
        )
        self.are_here = is_inside & self.count
        self.are_elsewhere = unless(self.count, is_inside)

    def places_or(self, otherwise: int) -> Tensor:
        """With the class axis last."""
        places = paddle.where(
            self.are_here, self._places, paddle.full_like(self._places, otherwise)
        )
        return classes_last(places, self._axis)

    def nan_or_zero(self, like: Tensor) -> Tensor:
        """The result for a label that is no class, and for one that is ignored."""
        return infinities(like, self.are_elsewhere, self.are_elsewhere)


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    labels, axis = Labels(call), call.axis
    # Otherwise two gradients would each be rounded to a half type before they are added.
    if call.options.return_entropy or call.split:
        call = call._replace(operands=[widen(call.operands[0])])

    places = labels.places_or(0)
    wide = call._replace(dtype="float64" if call.dtype == "float64" else "float32")
    if places.shape[-1] == 0:
        picked = first_along(Entropy.apply(mode, wide), axis, 0)  # for its history
    elif mode is DYNAMIC:
        picked = (AtOwnLabels if call.split else LogSoftmax).apply(mode, wide, places=places)
    else:
        whole_rows = classes_last(widen(LogSoftmax.apply(mode, wide)), axis)
        picked = classes_last(paddle.take_along_axis(whole_rows, places, -1, broadcast=False), axis)
    if call.split:
        # The caller has checked the labels, and adds up the ranks' values.
        zeros = AtOtherLabels.apply(mode, wide) * paddle.ones_like(picked)
        otherwise = where(labels.are_elsewhere, zeros, 0.0)
    else:
        otherwise = labels.nan_or_zero(picked)
    picked = where(labels.are_here, picked, otherwise)
    entropy = [Entropy.apply(mode, call)] if call.options.return_entropy else []
    return [with_zeros_if_none_arrives(narrow(picked, call.dtype)), *entropy]
