"""The weights of a softmax. Paddle's own softmax clips, and its exp never gives an exact 0."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import paddle
from paddle import Tensor

from ..._compat.dtypes import format_of
from ..._core.primitives import extended, number, where
from .reductions import OverClasses, Reduction, any_of, highest
from .row_form import divided_if_small

# Weights are multiplied by e to this power, so that those of very improbable classes stay normal.
HEADROOM = 20.0

_Method = TypeVar("_Method", bound=Callable[..., Any])


def once_in_a_graph(method: _Method) -> _Method:
    """Dynamic mode computes a large tensor anew, to save memory. That would only bloat a graph."""

    @functools.wraps(method)
    def wrapper(self: object, *tensors: Tensor) -> Any:
        if paddle.in_dynamic_mode():
            return method(self, *tensors)
        known, key = vars(self).setdefault("_known", {}), (method, *map(id, tensors))
        if key not in known:
            known[key] = method(self, *tensors), tensors  # which keeps their ids in use
        return known[key][0]

    return cast("_Method", wrapper)


def log_of_least(like: Tensor) -> float:
    """Below this, Paddle's exp is not to be trusted."""
    return math.log(format_of(like).min_normal) + 1


def _exp_or_zero(x: Tensor) -> Tensor:
    return where(x < number(x, log_of_least(x)), 0.0, paddle.exp(x))


class Softmax:
    def __init__(self, x: Tensor, top: Tensor, has_nan: Tensor, temperature: float) -> None:
        self.logits, self.top, self._temperature = x, top, temperature
        self.has_nan, self.undefined = has_nan, has_nan | paddle.isinf(top)

    @staticmethod
    def of_each(classes: OverClasses, temperature: float, *operands: Tensor) -> list["Softmax"]:
        def reductions(x: Tensor) -> list[Reduction]:
            return [highest(lambda: x), any_of(lambda: paddle.isnan(x))]

        found = iter(classes.reduce("tops", *(each for x in operands for each in reductions(x))))
        return [Softmax(x, next(found), next(found), temperature) for x in operands]

    def extended(self) -> "Softmax":
        return Softmax(extended(self.logits), extended(self.top), self.has_nan, self._temperature)

    def is_highest(self) -> Tensor:
        return self.logits >= self.top

    def half_gaps(self) -> Tensor:
        """Half of each logit less the highest. The whole difference may overflow."""
        half = number(self.top, 0.5)
        return self.logits * half - self.top * half

    @once_in_a_graph
    def half_logits(self) -> Tensor:
        """Those gaps over the temperature, where the weight is not negligible."""
        return divided_if_small(self.half_gaps(), self._temperature)

    def is_negligible(self) -> Tensor:
        """Where even the root of a weight is 0."""
        return self.half_logits() < number(self.top, log_of_least(self.top) - HEADROOM / 2)

    @once_in_a_graph
    def root(self, headroom: Tensor) -> Tensor:
        """The square root of each weight. It may matter where the weight would underflow."""
        return _exp_or_zero(self.half_logits() + headroom * number(headroom, 0.5))

    @once_in_a_graph
    def weights(self, headroom: Tensor) -> Tensor:
        root = self.root(headroom)
        return root * root
