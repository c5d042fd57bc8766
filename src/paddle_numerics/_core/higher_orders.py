"""Turns the derivatives that Paddle would silently drop for a custom operator into errors.

Those are the third in dynamic mode, and the second in a graph.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.autocast import without_autocast
from .._compat.convert import widen
from .._compat.hooks import add_hook
from .._compat.shapes import view_of

_ALIASES = {1: "pn_alias1", 2: "pn_alias2"}


def refusing_second_in_graph(x: Tensor) -> Tensor:
    """`x`, by way of an operator that a graph refuses to differentiate twice."""
    if x.dtype == paddle.float16:  # which a CPU graph cannot flatten
        return x.astype("float32").flatten(0, 0).astype("float16")
    return x.flatten(0, 0)


def hooked_view(x: Tensor, hook: Callable[[Tensor], None]) -> Tensor:
    view = view_of(x)
    add_hook(view, hook)
    return view


class _ThirdOrderGuard:
    """Paddle records no history for what a custom second-order kernel returns.

    `pn_alias` gives its inputs back, and with them a zero that depends on them, keeps no memory
    alive, and raises if it is differentiated twice. When a first gradient is taken with
    `create_graph`, we subtract from it the square of the zeros of the operands and of the incoming
    gradient. That changes neither it nor a second derivative, but every third one meets a zero
    twice. Unlike a stock view, an alias can be passed through again after a backward pass.

    The result's hook owns the guard. Whatever the guard refers to may refer back to it only weakly,
    as Python cannot collect a cycle through Paddle's graph.
    """

    __slots__ = ("__weakref__", "_incoming_zero", "_readers", "_unread", "_zero")

    def __init__(self, zero: Tensor, readers: int) -> None:
        self._zero = zero
        self._readers = readers
        self._unread = 0
        self._incoming_zero: Callable[[], Tensor | None] | None = None

    def at_result(self, incoming: Tensor | None) -> Tensor | None:
        self._unread = self._readers
        if incoming is None or incoming.stop_gradient:
            self._incoming_zero = None
            return None
        if incoming.is_leaf:  # as in any plain backward pass, which should not pay for an alias
            self._incoming_zero = lambda: _zero_of(incoming)
            return None
        # Its history may lead back to the result, so the new graph owns its zero, and we do not.
        with without_autocast():
            zero = _zero_of(incoming)
            self._incoming_zero = weakref.ref(zero)
            return hooked_view(incoming, lambda _, owned=zero: None)  # type: ignore[misc]

    def at_operand(self, gradient: Tensor | None) -> Tensor | None:
        if self._unread == 0:  # this comes from the second-order kernel
            return None
        self._unread -= 1
        incoming_zero = self._incoming_zero
        if self._unread == 0:
            self._incoming_zero = None
        if gradient is None or gradient.is_leaf:  # `grad_fn` would tell too, but reading it leaks
            return None
        with without_autocast():
            zero = widen(self._zero)
            if incoming_zero and (other := incoming_zero()) is not None:
                zero = zero + other
            guarded = (widen(gradient) - zero * zero).astype(gradient.dtype)
        add_hook(guarded, _with_its_history)
        return guarded


def _with_its_history(gradient: Tensor | None) -> Tensor | None:
    """What a later pass sends through an alias loses its history there, and gets it back here."""
    return None if gradient is None else _alias(gradient.detach())[0]


def _alias(*tensors: Tensor) -> list[Tensor]:
    results: list[Tensor] = private.run_operator(_ALIASES[len(tensors)], *tensors)
    return results


def _zero_of(x: Tensor) -> Tensor:
    return _alias(widen(x).reshape([-1])[:1].sum())[-1]


def run_refusing_third(
    name: str, operands: Sequence[Tensor], attributes: tuple[Any, ...]
) -> Tensor:
    *aliases, zero = _alias(*[x for x in operands if not x.stop_gradient])
    guard = _ThirdOrderGuard(zero, len(aliases))
    weak = weakref.ref(guard)

    def at_operand(gradient: Tensor | None) -> Tensor | None:
        alive = weak()
        return alive.at_operand(gradient) if alive else None

    for alias in aliases:
        add_hook(alias, at_operand, is_repeatable=True)
    inputs = [x if x.stop_gradient else aliases.pop(0) for x in operands]
    result = private.run_operator(name, *inputs, *attributes)[0]
    add_hook(result, guard.at_result, is_repeatable=True)
    return result
