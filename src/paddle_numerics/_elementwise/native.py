"""Calls a registered operator, and makes up for what Paddle leaves out for custom operators."""

from collections.abc import Sequence

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.mode import DYNAMIC, Mode
from .._core import higher_orders
from .._declarations import Elementwise
from . import direct

# Functions from this release on share pn_unary and pn_binary. csrc/paddle/adapter.cc says why.
_FIRST_NAMED = (0, 5, 0)


class Registered:
    """A registered operator. Its operands must have been checked: Paddle crashes on bad ones."""

    def __init__(self, name: str, declared: Elementwise) -> None:
        is_binary = len(declared.parameters) == 2
        is_named = tuple(map(int, declared.since.split("."))) >= _FIRST_NAMED
        shared = "pn_binary" if is_binary else "pn_unary"
        self._function, self._name = name, shared if is_named else f"pn_{name}"
        self._differentiable = declared.bounds is not None
        # Paddle does not tell a kernel which gradients are wanted, so attributes do.
        self._flag_count = 2 if self._differentiable and is_binary else 0
        self._last_attributes = (name,) * is_named
        self._none_wanted = (False,) * self._flag_count + self._last_attributes

    def __call__(self, mode: Mode, operands: Sequence[Tensor]) -> Tensor:
        return self.on_dense(operands) if mode is DYNAMIC else self._in_graph(mode, operands)

    def on_dense(self, operands: Sequence[Tensor]) -> Tensor:
        wanted = not operands[0].stop_gradient, not operands[-1].stop_gradient
        if (wanted[0] or wanted[1]) and self._differentiable and paddle.is_grad_enabled():
            attributes = wanted[: self._flag_count] + self._last_attributes
            return higher_orders.run_refusing_third(self._name, operands, attributes)
        result = direct.value(self._function, operands[0], operands[-1])
        if result is not None:
            return result
        if wanted[0] or wanted[1]:
            operands = [x.detach() for x in operands]  # Paddle itself would ignore no_grad
        return private.run_operator(self._name, *operands, *self._none_wanted)[0]

    def _in_graph(self, mode: Mode, operands: Sequence[Tensor]) -> Tensor:
        is_0d = all(x.ndim == 0 for x in operands)
        if self._differentiable:  # a custom gradient fails on a 0-D input
            operands = [x if x.ndim else x.reshape([1]) for x in operands]
            operands = [
                higher_orders.refusing_second_in_graph(x) if mode.records(x) else x
                for x in operands
            ]
        # A saved graph may be trained with other flags, so it computes every gradient.
        attributes = (True,) * self._flag_count + self._last_attributes
        result = private.run_operator(self._name, *operands, *attributes)[0]
        wanted = paddle.is_grad_enabled() and not all(x.stop_gradient for x in operands)
        if not (self._differentiable and wanted):
            result.stop_gradient = True
        return result.reshape([]) if is_0d and result.ndim else result
