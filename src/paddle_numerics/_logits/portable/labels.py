"""Labels, and their log-probabilities."""

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, whole_number, widen
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode
from ..._compat.shapes import first_along
from ..._core.own_gradient import own_copy
from ..._core.primitives import added_at, infinities, picked, unless, where
from ..call import RowCall
from ..ranks import NO_SECOND_DERIVATIVES
from .one_operand import AtOtherLabels, AtOwnLabels, Entropy, LogSoftmax
from .reductions import OverClasses, local_total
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


class AtLabels:
    """Returns a tile's log-probabilities of the labels and any entropy, side by side.

    `places` has -1 for a label that is not in the tile, whose value is then of no meaning.
    """

    def __init__(self, call: RowCall, classes: OverClasses, x: Tensor, places: Tensor) -> None:
        self._x, self._are_here = x, places >= 0
        self._places = paddle.where(self._are_here, places, paddle.zeros_like(places))
        self._own, self._others = AtOwnLabels(call, classes, x), AtOtherLabels(call, classes, x)
        self._entropy = [Entropy(call, classes, x)] if call.options.return_entropy else []

    def value(self) -> Tensor:
        at_labels = picked(self._own.value(), self._places)
        return paddle.concat([at_labels, *(each.value() for each in self._entropy)], -1)

    def slope(self, index: int) -> Tensor:
        return self._own.slope(index)

    def gradient(self, index: int, incoming: Tensor) -> Tensor:
        at_labels = incoming[:, : self._places.shape[1]]
        here = where(self._are_here, at_labels, 0.0)
        at_classes = added_at(self._x.shape[-1], self._places, here)
        elsewhere = local_total(where(self._are_here, 0.0, at_labels))
        gradient = self._own.gradient(0, at_classes) + self._others.gradient(0, elsewhere)
        return sum((each.gradient(0, incoming[:, -1:]) for each in self._entropy), gradient)

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        raise NotImplementedError(NO_SECOND_DERIVATIVES)


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    labels, axis = Labels(call), call.axis
    # Otherwise two gradients would each be rounded to a half type before they are added.
    has_two_forms = call.options.return_entropy or bool(call.split)
    if has_two_forms:
        x = widen(call.operands[0])
        call = call._replace(operands=[own_copy(x) if mode is DYNAMIC else x])

    places = labels.places_or(0)
    wide = call._replace(dtype="float64" if call.dtype == "float64" else "float32")
    if places.shape[-1] == 0:
        at_labels = first_along(Entropy.apply(mode, wide), axis, 0)  # for its history
    elif mode is DYNAMIC:
        at_labels = (AtOwnLabels if call.split else LogSoftmax).apply(
            mode, wide, places=places, is_copy=has_two_forms
        )
    else:
        whole_rows = classes_last(widen(LogSoftmax.apply(mode, wide)), axis)
        at_labels = classes_last(picked(whole_rows, places), axis)
    if call.split:
        # The caller has checked the labels, and adds up the ranks' values.
        zeros = AtOtherLabels.apply(mode, wide, is_copy=True) * paddle.ones_like(at_labels)
        otherwise = where(labels.are_elsewhere, zeros, 0.0)
    else:
        otherwise = labels.nan_or_zero(at_labels)
    at_labels = where(labels.are_here, at_labels, otherwise)
    entropy = [Entropy.apply(mode, call, is_copy=True)] if call.options.return_entropy else []
    return [with_zeros_if_none_arrives(narrow(at_labels, call.dtype)), *entropy]
