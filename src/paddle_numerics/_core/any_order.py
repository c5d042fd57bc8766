"""A quotient and a logarithm that dynamic mode can differentiate any number of times.

Paddle's `log` stops after the third derivative, and its division after the first.
"""

import paddle
from paddle import Tensor

from . import own_gradient


class _Divide:
    def __init__(self, a: Tensor, b: Tensor) -> None:
        self._operands = a, b

    def value(self) -> Tensor:
        return paddle.divide(*self._operands)

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        return self.gradient_with_history(index, incoming, *self._operands)

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        a, b = operands
        # In this order a small incoming gradient makes up for a small b before anything overflows.
        return -divide(divide(incoming, b) * a, b) if index else divide(incoming, b)


class _Log:
    def __init__(self, x: Tensor) -> None:
        self._x = x

    def value(self) -> Tensor:
        return paddle.log(self._x)

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        return incoming / self._x

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        return divide(incoming, *operands)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return own_gradient.apply(_Divide, a, b)


def log(x: Tensor) -> Tensor:
    return own_gradient.apply(_Log, x)
