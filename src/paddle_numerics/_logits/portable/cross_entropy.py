"""Cross entropy. csrc/rows/math/cross_entropy.h has the formulas, with the same names."""

import paddle
from paddle import Tensor

from ..._compat.convert import narrow, widen
from ..._compat.dtypes import format_of
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import Mode
from ..._core.own_gradient import with_value
from ..._core.primitives import (
    amplified,
    each_class,
    infinities,
    is_false,
    is_nonzero,
    is_zero,
    negated,
    number,
    where,
)
from ..call import RowCall
from ..highest import class_numbers
from .labels import Labels
from .logsumexp import LogSumExp
from .one_operand import OneSoftmax, log_softmax_with_history, softmax_with_history
from .reductions import OverClasses, any_of, local_total, total
from .row_form import change_of, zero_with_one_derivative
from .softmax import once_in_a_graph

# The gaps are summed at this scale, so that masks at the lowest number do not overflow.
_GAP_SCALE = 2.0**-32


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    if call.label is None:
        return [CrossEntropy.apply(mode, call)]
    labels = Labels(call)
    loss = widen(CrossEntropy.apply(mode, call, labels=labels.places_or(-1)))
    if call.split:  # The caller adds up the ranks' values.
        own = where(labels.are_here, loss.detach(), 0.0)
        loss = with_value(where(labels.count, loss, 0.0), own)
    else:
        loss = where(labels.are_here, loss, labels.nan_or_zero(loss))
    return [with_zeros_if_none_arrives(narrow(loss, call.dtype))]


class CrossEntropy(OneSoftmax):
    """`target` has the soft labels, or for each row the place of its class on this rank."""

    def __init__(self, call: RowCall, classes: OverClasses, x: Tensor, target: Tensor) -> None:
        super().__init__(call, classes, x)
        self._target, self._labels_share = target, number(x, 1 - call.options.label_smoothing)
        softmax, zero = self._softmax, number(x, 0.0)
        count, self._gaps, self._moment, at_top, others, *flags = classes.reduce(
            "weights",
            total(lambda: is_false(self._is_masked()).astype(x.dtype)),
            total(lambda: self._half_gaps() * number(x, _GAP_SCALE)),
            total(lambda: self._half_gaps() * self._weights_of_labels()),
            total(lambda: where(softmax.is_highest(), self._weights_of_labels(), 0.0)),
            total(lambda: where(softmax.is_highest(), 0.0, self._weights_of_labels())),
            any_of(lambda: self._is_masked() & (self._weights_of_labels() > zero)),
            any_of(lambda: self._is_masked() & (self._weights_of_labels() < zero)),
        )
        self._signs_of_infinite_terms = flags
        count = paddle.maximum(count, paddle.ones_like(count))
        self._uniform = paddle.ones_like(count) * number(x, call.options.label_smoothing) / count
        self._at_top = at_top + self._uniform
        self._others = others + self._uniform * (count - number(x, 1.0))
        self._total = self._at_top + self._others
        self.undefined = self.undefined | is_false(paddle.isfinite(self._total))

    @once_in_a_graph
    def _is_masked(self) -> Tensor:
        x = self._softmax.logits
        return x < number(x, -format_of(x).max)

    @once_in_a_graph
    def _half_gaps(self) -> Tensor:
        return where(self._is_masked(), 0.0, self._softmax.half_gaps())

    @once_in_a_graph
    def _weights_of_labels(self) -> Tensor:
        x, target = self._softmax.logits, self._target
        if not self._options.has_soft_labels:
            if not paddle.in_dynamic_mode():  # A saved graph has given x another shape.
                target = target.reshape(paddle.shape(self._softmax.top))
            target = (class_numbers(x) == target).astype(x.dtype)
        return target * self._labels_share

    def _class_weights(self) -> Tensor:
        smoothing = is_false(self._is_masked()).astype(self._uniform.dtype) * self._uniform
        return self._weights_of_labels() + smoothing

    def _logsumexp(self) -> Tensor:
        # The predictor divides in place, even where the dividend is still needed. A half is fresh.
        half = self._divided(self._softmax.top * number(self._log_sum, 0.5))
        return (half + half) + self._log_sum

    def _z_slope(self) -> Tensor:
        """Finite where the logsumexp overflows, as a probability of 0 multiplies it."""
        top = self._softmax.top
        factor, limit = number(top, 2 * self._options.z_loss), number(top, format_of(top).max)
        slope = self._divided(top * factor) + self._log_sum * factor
        return paddle.minimum(paddle.maximum(slope, negated(limit)), limit)

    def _value(self) -> Tensor:
        z_loss, unscaled = self._options.z_loss, number(self._gaps, 1 / _GAP_SCALE)
        half = self._divided(self._moment + self._gaps * (self._uniform * unscaled))
        loss = self._total * self._log_sum - (half + half)
        if z_loss:
            loss = loss + self._logsumexp() * number(loss, z_loss) * self._logsumexp()
        return loss + infinities(loss, *self._signs_of_infinite_terms)

    def _temperature_of(self, index: int) -> float:
        return 1.0 if index else self._options.temperature

    def _is_unused(self) -> Tensor:
        """Where a soft label's gradient is 0 by convention, as in xlogy."""
        return self._is_masked() & is_zero(self._weights_of_labels())

    def slope(self, index: int) -> Tensor:
        if index == 1:
            half = self._divided(self._softmax.half_gaps() * self._labels_share)
            return where(self._is_unused(), 0.0, self._log_sum * self._labels_share - (half + half))
        z_slope = self._z_slope() if self._options.z_loss else paddle.zeros_like(self._total)
        at_top = (z_slope + (self._others - self._at_top * self._rest)) * self._share
        slope = self._probabilities() * (self._total + z_slope) - self._class_weights()
        return where(self._is_lone_highest(), at_top * paddle.ones_like(slope), slope)

    def gradient(self, index: int, incoming: Tensor) -> Tensor:
        gradient = super().gradient(index, incoming)
        # A soft label's slope may be infinite.
        return where(each_class(is_zero(incoming), gradient), 0.0, gradient) if index else gradient

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        x, options = operands[0], self._options
        share = number(x, 1 - options.label_smoothing)
        if index == 1:
            return where(self._is_unused(), 0.0, log_softmax_with_history(options, x)) * negated(
                share
            )
        weights = None
        if options.has_soft_labels:
            weights = where(self._is_unused(), 0.0, operands[1]) * share
        factor = number(x, options.label_smoothing) + (
            share if weights is None else local_total(weights)
        )
        if options.z_loss:
            factor = factor + LogSumExp.with_history(options, x) * number(x, 2 * options.z_loss)
        slope = softmax_with_history(options, x)[0] * factor
        return slope if weights is None else slope - weights

    def _tangent(self, index: int, x: Tensor, point: Tensor) -> Tensor:
        slope = self._regular_slope(index)
        is_steep = paddle.isinf(slope)
        zero = amplified(change_of(x, point) * where(is_steep, 1.0, slope), is_steep)
        zero = zero_with_one_derivative(local_total(zero)) + local_total(self._nan_gradients(x))
        if index == 1:
            return zero
        # A masked class with a weight has a gradient too, and has made the value infinite already.
        return zero + local_total(where(self._is_masked() & is_nonzero(slope), x, 0.0) * slope)
