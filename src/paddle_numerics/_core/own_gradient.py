"""Functions with a gradient of our own, in dynamic mode, out of stock operators and hooks.

Paddle's PyLayer would do this, but crashes in a second backward pass. Here a subtraction joins
the operands, and its memory is given the value. It hands the incoming gradient back to each
operand, where a hook puts the true gradient in its place.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.autocast import without_autocast
from .._compat.convert import narrow, widen
from .._compat.dtypes import HALVES, dtype_of
from .._compat.hooks import add_hook, is_last_backward
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC
from .._compat.shapes import view_of
from .primitives import broadcast, number, ones_of_broadcast


class Function(Protocol):
    """A function at one point: float32 or float64 operands of one shape, with no history."""

    def value(self) -> Tensor: ...

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        """`spare` has the operand's shape, and nobody else needs its memory."""

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        """`gradient`, as a function of tensors that have their history."""


def _overwritten(fresh: Tensor, value: Tensor) -> Tensor:
    # The gradient of a subtraction reads neither its operands nor its result.
    paddle.assign(value, fresh.detach())
    return fresh


def with_value(recorded: Tensor, value: Tensor) -> Tensor:
    """`value`, with the derivatives of `recorded`."""
    return _overwritten(recorded - number(recorded, 0.0), value)


def in_place_of(view: Tensor, value: Tensor, gradient_of: Callable[[Tensor], Tensor]) -> Tensor:
    """`value`, with the history of a fresh `view` of an operand, which must have its dtype.

    `gradient_of` turns what arrives into the operand's gradient. Only with create_graph is it given
    a tensor that needs a gradient.
    """
    shape, dtype, place = list(value.shape), value.dtype, value.place
    private.share_contents(value, view)

    def hook(incoming: Tensor | None) -> Tensor:
        incoming = paddle.zeros(shape, dtype, device=place) if incoming is None else incoming
        with without_autocast(), paddle.enable_grad():
            return gradient_of(incoming.detach() if incoming.is_leaf else incoming)

    add_hook(view, hook)
    return view


def _same(x: Tensor) -> Tensor:
    return x


def _as_it_is_now(x: Tensor) -> Tensor:
    """The caller may later give its own object another history, even one that leads to our hook.

    A leaf gets no view, whose node would bear only one backward pass. `x[...]` is another object
    with the same gradient and flag.
    """
    return x[...] if x.is_leaf else view_of(x)


@contextlib.contextmanager
def unfrozen(operands: Sequence[Tensor]) -> Iterator[None]:
    """As with Paddle's own operators, the flags of the forward pass count."""
    frozen = [x for x in operands if x.stop_gradient]
    for x in frozen:
        x.stop_gradient = False
    try:
        yield
    finally:
        for x in frozen:
            x.stop_gradient = True


class _Hook:
    def __init__(
        self,
        gradient: Callable[[Tensor], Tensor],
        gradient_with_history: Callable[..., Tensor],
        operands: Sequence[Tensor],
        wanted: Sequence[int],
    ) -> None:
        self._wanted = wanted
        self._held = [(gradient, gradient_with_history, operands)]
        self._versions = [x.inplace_version for x in operands]

    def __call__(self, arrived: Tensor) -> Tensor:
        # A hook lives as long as the loss does, which may be kept for a log.
        gradient, gradient_with_history, operands = (
            self._held.pop() if is_last_backward() else self._held[0]
        )
        with without_autocast():
            if arrived.is_leaf:  # no create_graph
                return gradient(arrived.detach())
            if [x.inplace_version for x in operands] != self._versions:
                raise RuntimeError("an operand has been changed by an inplace operation")
            with unfrozen([operands[i] for i in self._wanted]):
                return gradient_with_history(arrived, *operands)


def own_copy(x: Tensor) -> Tensor:
    """Makes a copy that several functions of `x` share, as each would otherwise keep one."""
    return x * number(x, 1.0) if DYNAMIC.records(x) else x


def apply(
    function_at: Callable[..., Function],
    *operands: Tensor,
    arrange: Callable[[Tensor], Tensor] = _same,
    collapse: Callable[[Tensor], Tensor] = _same,
    gather: Callable[[Tensor], Tensor] | None = None,
    dtype: str | None = None,
    is_copy: bool = False,
) -> Tensor:
    """The function's value. `is_copy` says that the one operand comes from `own_copy`.

    For a function of rows, `arrange` swaps the class axis with the last, and `collapse` slices an
    operand down to the shape of the value. Or else `gather` picks the value's elements, and the
    function is given what arrives for whole rows. `dtype` is the result's, if not the operands'.
    """
    wanted = [i for i, x in enumerate(operands) if DYNAMIC.records(x)]
    dtype = dtype or dtype_of(operands[0])
    if not wanted:
        points = broadcast(*(arrange(widen(x.detach())) for x in operands))
        return narrow(arrange(function_at(*points).value()).contiguous(), dtype)

    # Copies, so that no later change can harm the gradient. For an operand that needs one, the
    # product also makes Paddle report such a change, as it does for its own operators.
    copies = [arrange(widen(x)) for x in operands]
    ones = ones_of_broadcast(*copies)
    if is_copy:
        copies = list(map(view_of, copies))
    elif ones is not None or arrange is _same or any(dtype_of(x) not in HALVES for x in operands):
        copies = [x * (number(x, 1.0) if ones is None else ones) for x in copies]
    function = function_at(*(x.detach() for x in copies))
    value = arrange(function.value())

    # What needs no gradient may be changed freely, and so is held as its copy.
    held = [_as_it_is_now(operands[i]) if i in wanted else x for i, x in enumerate(copies)]

    def hook(index: int, incoming_of: Callable[[Tensor], Tensor]) -> _Hook:
        def gradient(arrived: Tensor) -> Tensor:
            return function.gradient(index, incoming_of(arrived), arrived)

        def gradient_with_history(arrived: Tensor, *held: Tensor) -> Tensor:
            recorded = (arrange(widen(x)) if i in wanted else x for i, x in enumerate(held))
            return function.gradient_with_history(
                index, incoming_of(arrived), *broadcast(*recorded)
            )

        return _Hook(gradient, gradient_with_history, held, wanted)

    for index, incoming_of in zip(wanted, (collapse, lambda g: -collapse(g)), strict=False):
        add_hook(copies[index], hook(index, incoming_of))
    first, *second = (arrange((gather or collapse)(copies[i])) for i in wanted)
    joined = first - (second[0] if second else first.detach())
    result = narrow(_overwritten(joined, value), dtype)
    return result if result is joined else with_zeros_if_none_arrives(result)
