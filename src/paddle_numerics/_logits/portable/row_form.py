"""How a function of rows gets its derivatives: as in _elementwise/portable/form.py."""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar

import paddle
from paddle import Tensor

from ..._compat.convert import cast, detached, narrow, widen
from ..._compat.dtypes import dtype_of, format_of
from ..._compat.missing_gradient import with_zeros_if_none_arrives
from ..._compat.mode import DYNAMIC, Mode
from ..._compat.shapes import first_along
from ..._core import own_gradient
from ..._core.primitives import (
    amplified,
    each_class,
    elementwise,
    extended,
    infinities,
    is_nonzero,
    narrowed,
    negated,
    number,
    picked,
    plus_zero,
    where,
)
from ..call import RowCall
from ..options import RowOptions
from .pieces import InPieces, SplitInPieces
from .reductions import OverClasses, local_total


def classes_last(x: Tensor, axis: int) -> Tensor:
    """Swaps two axes, and so also undoes itself."""
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return x if axis == -1 else x.transpose(order)


def divided(x: Tensor, temperature: float) -> Tensor:
    return x if temperature == 1 else x / number(x, temperature)


def divided_if_small(x: Tensor, temperature: float) -> Tensor:
    """Where the quotient's size is above 10,000, it may be any such size, but is finite."""
    if temperature < 1:
        limit = number(x, 1e4 * temperature)
        x = paddle.minimum(paddle.maximum(x, negated(limit)), limit)
    return divided(x, temperature)


def change_of(x: Tensor, point: Tensor) -> Tensor:
    """In a graph: zeros that have the gradient of the finite elements of `x`."""
    finite = paddle.isfinite(point)
    return where(finite, x, 0.0) - where(finite, point, 0.0)


def zero_with_one_derivative(zero: Tensor) -> Tensor:
    """In a graph: `zero`. Paddle refuses to differentiate sinh twice, even in prim mode."""
    return paddle.sinh(zero)


def _with_classes_of(p: Tensor, q: Tensor) -> Tensor:
    """`q`; but a graph that finds other classes in it fails, where it would broadcast."""
    if -1 not in (p.shape[-1], q.shape[-1]):
        return q
    return q.reshape(paddle.concat([*[paddle.shape(q)[:-1]] * (q.ndim > 1), paddle.shape(p)[-1:]]))


def _suit_float32(options: RowOptions) -> bool:
    """float32 cannot hold every factor, or every logit over a temperature."""
    factors = (options.label_smoothing, options.z_loss)
    are_moderate = all(each == 0 or 2**-60 <= each <= 2**60 for each in factors)
    return are_moderate and 2**-20 <= options.temperature <= 2**20


def wide_enough(mode: Mode, call: RowCall) -> list[Tensor]:
    """The operands, in float64 if the result or the options need it."""
    if call.dtype == "float64" or not _suit_float32(call.options):
        return [cast(mode, x, "float64") for x in call.operands]
    return call.operands


def of_real_rows(result: Tensor, row_mask: Tensor) -> Tensor:
    """The other rows get a gradient of 0 here, which every form passes on whatever they hold."""
    wide = widen(result)
    masked = where(each_class(row_mask, wide), wide, 0.0)
    return with_zeros_if_none_arrives(narrow(masked, dtype_of(result)))


class RowForm(abc.ABC):
    """A function at one point: operands of one shape, with no history, and their classes last."""

    # The name of the function, if its gradient sums what arrives on all ranks.
    SUMMING: ClassVar[str | None] = None
    undefined: Tensor  # the rows that hold NaN or +inf, or only -inf
    infinite: Tensor | None = None  # the rows whose value is infinite, once that has been computed

    def __init__(self, call: RowCall, classes: OverClasses, *_operands: Tensor) -> None:
        self._call, self._options, self._classes = call, call.options, classes

    @abc.abstractmethod
    def _value(self) -> Tensor:
        """Called once, before any gradient. Undefined rows may hold anything, here and below."""

    @abc.abstractmethod
    def slope(self, index: int) -> Tensor:
        """The derivative with respect to an operand over the temperature."""

    @abc.abstractmethod
    def _slope_with_history(self, index: int, *operands: Tensor) -> Tensor:
        """In dynamic mode: any tensor whose derivatives are those of `slope`."""

    @staticmethod
    def collapse(x: Tensor) -> Tensor:
        first = first_along(x, -1, 1)
        # A graph that does not know the number of classes does not know that this is one of them.
        return first if first.shape[-1] == 1 else local_total(first)

    @classmethod
    def results(cls, mode: Mode, call: RowCall) -> list[Tensor]:
        return [cls.apply(mode, call)]

    @classmethod
    def apply(
        cls,
        mode: Mode,
        call: RowCall,
        *,
        places: Tensor | None = None,
        labels: Tensor | None = None,
        is_copy: bool = False,
    ) -> Tensor:
        """The value, with the class axis kept. Dynamic mode can take it at `places` alone.

        Any `labels` are handed to the form after the operands.
        """
        operands, extras = wide_enough(mode, call), [] if labels is None else [labels]
        arrange, at = (
            functools.partial(classes_last, axis=call.axis),
            functools.partial(cls, call.without_tensors()),
        )
        if mode is DYNAMIC:
            in_pieces: Callable[..., InPieces] = InPieces
            if call.split:
                wanted = [i for i, x in enumerate(operands) if mode.records(x)]
                in_pieces = functools.partial(
                    SplitInPieces, split=call.split, wanted=wanted, summing=cls.SUMMING
                )
            return own_gradient.apply(
                lambda *points: in_pieces(at, places, *points, *extras),
                *operands,
                arrange=arrange,
                collapse=cls.collapse,
                gather=None if places is None else functools.partial(picked, places=places),
                dtype=call.dtype,
                is_copy=is_copy,
            )
        tensors = [arrange(widen(x)) for x in operands]
        tensors[1:] = [_with_classes_of(tensors[0], q) for q in tensors[1:]]
        form = functools.partial(cls._in_graph, mode, lambda *given: at(*given, *extras))
        return narrow(arrange(elementwise(mode, form, *tensors, collapse=cls.collapse)), call.dtype)

    def _divided(self, x: Tensor) -> Tensor:
        return divided(x, self._options.temperature)

    def _temperature_of(self, index: int) -> float:
        """What an operand is divided by."""
        return self._options.temperature

    def _divided_with_history(self, x: Tensor, index: int = 0) -> Tensor:
        """Paddle's division has only one derivative."""
        temperature = self._temperature_of(index)
        return x if temperature == 1 else x * number(x, min(1 / temperature, format_of(x).max))

    def value(self) -> Tensor:
        value = self._value()
        not_a_number = infinities(value, self.undefined, self.undefined)
        return where(each_class(self.undefined, value), 0.0, value) - not_a_number

    def _is_irregular(self) -> Tensor:
        return self.undefined if self.infinite is None else self.undefined | self.infinite

    def _regular_slope(self, index: int) -> Tensor:
        slope = divided(self.slope(index), self._temperature_of(index))
        return where(each_class(self._is_irregular(), slope), 0.0, slope)

    def gradient(self, index: int, incoming: Tensor) -> Tensor:
        gets_nan = self.undefined & is_nonzero(incoming)
        return self._regular_slope(index) * (incoming + infinities(incoming, gets_nan, gets_nan))

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        irregular = each_class(self._is_irregular(), operands[0])
        # float64 has room for the probabilities that a second derivative may consist of.
        regular = [extended(where(irregular, 0.0, x)) for x in operands]
        recorded = self._divided_with_history(self._slope_with_history(index, *regular), index)
        slope = own_gradient.with_value(narrowed(recorded, incoming), self._regular_slope(index))
        return own_gradient.with_value(incoming * slope, self.gradient(index, incoming.detach()))

    def _tangent(self, index: int, x: Tensor, point: Tensor) -> Tensor:
        """In a graph: zeros, with the gradient of the value toward `x`."""
        zero = local_total(change_of(x, point) * self._regular_slope(index))
        return zero_with_one_derivative(zero) + local_total(self._nan_gradients(x))

    def _nan_gradients(self, x: Tensor) -> Tensor:
        """In a graph: zeros, but in undefined rows, where any gradient but 0 comes back as NaN."""
        undefined = each_class(self.undefined, x)
        return amplified(where(undefined, x, 0.0) * number(x, 0.0), undefined)

    @staticmethod
    def _in_graph(mode: Mode, at: "Callable[..., RowForm]", *operands: Tensor) -> Tensor:
        points = [detached(x) for x in operands]
        form = at(OverClasses(), *points)
        value = form.value()
        for index, (x, point) in enumerate(zip(operands, points, strict=True)):
            if mode.records(x):
                value = plus_zero(value, form._tangent(index, x, point))
        return value
