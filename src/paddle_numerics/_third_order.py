"""Turns a third derivative of a native operator, which Paddle would silently drop, into an error.

Paddle records no history for what a custom double-gradient kernel returns. So, when a first
gradient is taken with `create_graph`, we subtract from it the square of a zero that depends on the
operands and on the incoming gradient. That changes neither it nor a second derivative, but every
third derivative must then differentiate `pn_tripwire` twice, which raises.
"""

from collections.abc import Callable

from paddle import Tensor

from . import _paddle
from ._portable.primitives import widen


def _tripwire(x: Tensor) -> Tensor:
    return _paddle.run_operator("pn_tripwire", x, list(x.shape))[0]


def _watched(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Tensor:
    """A view of `x`, so that `hook` sees this operator's share of the gradient and no other's."""
    if x.stop_gradient:
        return x
    view = x.transpose(list(range(x.ndim)))
    view.register_hook(hook)
    return view


def _refuse_history(gradient: Tensor) -> None:
    if not gradient.is_leaf:
        raise NotImplementedError(
            "On a distributed tensor, paddle_numerics has first gradients only: no create_graph."
        )


def call_first_order(operator: Callable[..., Tensor], operands: list[Tensor]) -> Tensor:
    """For distributed tensors, which a tripwire would gather onto every rank."""
    return operator(*(_watched(x, _refuse_history) for x in operands))


def call_guarded(operator: Callable[..., Tensor], operands: list[Tensor]) -> Tensor:
    # The hooks outlive the backward pass, so they hold these zeros and not the operands.
    zeros = [_tripwire(x) for x in operands if not x.stop_gradient]
    incoming: list[Tensor] = []

    def remember(gradient: Tensor) -> None:
        incoming[:] = [gradient]
        _paddle.after_backward(incoming.clear)

    def guard(gradient: Tensor) -> Tensor | None:
        if gradient.is_leaf:  # no create_graph; reading `grad_fn` would tell too, but leaks
            return None
        wires = [zero.astype("float32") for zero in (*zeros, *map(_tripwire, incoming))]
        zero = sum(wires[1:], wires[0])
        wide = widen(gradient)
        return (wide - (zero * zero).astype(wide.dtype)).astype(gradient.dtype)

    result = operator(*(_watched(x, guard) for x in operands))
    result.register_hook(remember)
    return result
