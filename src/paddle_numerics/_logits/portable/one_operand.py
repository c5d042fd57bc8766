"""log_softmax and the entropy."""

import functools
import math
from typing import ClassVar

import paddle
from paddle import Tensor

from ..._compat.dtypes import dtype_of, format_of
from ..._compat.mode import DYNAMIC
from ..._core import own_gradient
from ..._core.near_zero import log1p
from ..._core.primitives import (
    each_class,
    extended,
    infinities,
    is_nonzero,
    narrowed,
    negated,
    number,
    reciprocal,
    where,
)
from ..call import RowCall
from ..options import RowOptions
from .reductions import OverClasses, any_of, local_total, total
from .row_form import RowForm, change_of, zero_with_one_derivative
from .softmax import HEADROOM, Softmax, log_of_least, once_in_a_graph


class OneSoftmax(RowForm):
    """The sum of the weights is kept as 1 + rest, so that a nearly one-hot row loses nothing."""

    def __init__(self, call: RowCall, classes: OverClasses, x: Tensor) -> None:
        super().__init__(call, classes)
        (softmax,) = Softmax.of_each(classes, call.options.temperature, x)
        self._softmax, self.undefined, one = softmax, softmax.undefined, number(x, 1.0)
        highest_classes, others = classes.reduce(
            "sums",
            total(lambda: softmax.is_highest().astype(x.dtype)),
            total(lambda: where(softmax.is_highest(), 0.0, self._weights())),
        )
        self._ties, self._unit = highest_classes - one, number(x, math.exp(-HEADROOM))
        self._rest = others * self._unit + self._ties
        self._share = reciprocal(one + self._rest)
        self._log_sum = narrowed(log1p(extended(self._rest)), x)

    @once_in_a_graph
    def _weights(self) -> Tensor:
        return self._softmax.weights(number(self._softmax.top, HEADROOM))

    def _probabilities(self) -> Tensor:
        return self._weights() * (self._unit * self._share)

    def _wide_weights_of_others(self) -> Tensor:
        """The weights of the classes below the highest, in float64 and without headroom."""
        wide = self._softmax.extended()
        return where(wide.is_highest(), 0.0, wide.weights(number(wide.top, 0.0)))

    def _is_lone_highest(self) -> Tensor:
        """Finds a class that leads by a factor of 4, even in a tile that has rounded another way.

        A nearer one needs no formula of its own, as little cancels there.
        """
        is_near_top = self._softmax.half_logits() > number(self._rest, -math.log(2) / 2)
        return is_near_top & (self._rest < number(self._rest, 0.25))


class LogSoftmax(OneSoftmax):
    """Its result is a whole row, so it has gradients of its own in place of slopes."""

    SUMMING: ClassVar[str | None] = "log_softmax"

    def __init__(self, call: RowCall, classes: OverClasses, x: Tensor) -> None:
        super().__init__(call, classes, x)
        # The headroom costs digits, which a log-sum near 1 would show.
        (others,) = classes.reduce("sum without headroom", total(self._wide_weights_of_others))
        log_sum = narrowed(log1p(others + self._ties.astype(others.dtype)), x)
        self._log_sum = where(self._rest > number(x, 1e-3), log_sum, self._log_sum)

    @staticmethod
    def collapse(x: Tensor) -> Tensor:
        return x

    def _value(self) -> Tensor:
        if self._options.temperature <= 1:
            return self._divided(self._softmax.logits - self._softmax.top) - self._log_sum
        half = self._divided(self._softmax.half_gaps())
        return (half + half) - self._log_sum

    def slope(self, index: int) -> Tensor:
        """The derivative of the log-sum, which is the softmax."""
        return self._probabilities()

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        return softmax_with_history(self._options, *operands)[0]

    def gradient(self, index: int, incoming: Tensor) -> Tensor:
        # For a lone highest class, g - P sum(g) in a form that does not cancel as P nears 1.
        lone = self._is_lone_highest()
        at_others, at_all, has_arrived = (self._classes if self.SUMMING else OverClasses()).reduce(
            "incoming",
            total(lambda: where(lone, 0.0, incoming)),
            total(lambda: incoming),
            any_of(lambda: is_nonzero(incoming)),
        )
        at_highest = (incoming * self._rest - at_others) * self._share
        result = where(lone, at_highest, incoming - self.slope(0) * at_all)
        gets_nan = self.undefined & has_arrived
        return where(each_class(self.undefined, result), 0.0, self._divided(result)) + infinities(
            result, gets_nan, gets_nan
        )

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        undefined = each_class(self.undefined, incoming)
        probabilities = self._slope_with_history(0, where(undefined, 0.0, operands[0]))
        recorded = self._divided_with_history(incoming - probabilities * local_total(incoming))
        return own_gradient.with_value(recorded, self.gradient(0, incoming.detach()))

    def _tangent(self, index: int, x: Tensor, point: Tensor) -> Tensor:
        # Relative to a lone highest class, whose gradient is then minus the sum of the others'.
        lone, change = self._is_lone_highest(), extended(change_of(x, point))
        relative = where(lone, 0.0, change - local_total(where(lone, change, 0.0)))
        mean = narrowed(local_total(relative * extended(self._regular_slope(0))), x)
        zero = narrowed(self._divided(relative) - extended(zero_with_one_derivative(mean)), x)
        # A masked class keeps its own gradient, and its result is -inf already.
        masked = self._divided(where(point < number(x, -format_of(x).max), x, 0.0))
        nan_gradients = self._nan_gradients(x)
        return zero + masked + nan_gradients + local_total(nan_gradients)


class AtOwnLabels(LogSoftmax):
    """Gives split classes the gradient that is due to the labels on this rank."""

    SUMMING = None


class AtOtherLabels(OneSoftmax):
    """Is 0, and gives split classes the gradient that is due to a label on another rank."""

    def _value(self) -> Tensor:
        return paddle.zeros_like(self._rest)

    def slope(self, index: int) -> Tensor:
        return negated(self._probabilities())

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        return negated(softmax_with_history(self._options, *operands)[0])


def log_softmax_with_history(options: RowOptions, x: Tensor) -> Tensor:
    return LogSoftmax.apply(
        DYNAMIC, RowCall("log_softmax", [x], dtype_of(x), -1, dtype_of(x), options)
    )


def softmax_with_history(options: RowOptions, x: Tensor) -> tuple[Tensor, Tensor]:
    """In dynamic mode: probabilities, and logarithms that are 0 where those are."""
    log = log_softmax_with_history(options, x)
    negligible = log.detach() < number(x, log_of_least(x))
    finite = where(negligible, 0.0, log)
    return where(negligible, 0.0, paddle.exp(finite)), finite


def deviations_with_history(probabilities: Tensor, terms: Tensor) -> Tensor:
    """P (terms - their mean), about any class that has most of P, so that nothing cancels there."""
    leads = probabilities.detach() > number(probabilities, 0.75)
    relative = where(leads, 0.0, terms - local_total(where(leads, terms, 0.0)))
    return probabilities * (relative - local_total(probabilities * relative))


class Entropy(OneSoftmax):
    def _weights_and_logits(self) -> tuple[Tensor, Tensor]:
        weights = self._weights()
        half = where(is_nonzero(weights), self._softmax.half_logits(), 0.0)
        return weights, half + half

    @functools.cached_property
    def _mean(self) -> Tensor:
        """The mean logit under the softmax, less the highest logit."""
        terms = total(lambda: paddle.multiply(*self._weights_and_logits()))
        return self._classes.reduce("mean logit", terms)[0] * (self._unit * self._share)

    def _value(self) -> Tensor:
        return self._log_sum - self._mean

    def slope(self, index: int) -> Tensor:
        weights, logits = self._weights_and_logits()
        return weights * (self._mean - logits) * (self._unit * self._share)

    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        probabilities, log = softmax_with_history(self._options, *operands)
        return deviations_with_history(probabilities, negated(log))
