"""Turns a third derivative of a native operator, which Paddle would silently drop, into an error.

Paddle records no history for what a custom double-gradient kernel returns. So, when a first
gradient is taken with `create_graph`, we subtract from it the square of a zero that depends on the
operands and on the incoming gradient. That changes neither it nor a second derivative, but every
third derivative must then differentiate `pn_tripwire` twice, which raises.
"""

from collections.abc import Callable

from paddle import Tensor

from . import _paddle


def _tripwire(x: Tensor) -> Tensor:
    return _paddle.run_operator("pn_tripwire", x, list(x.shape))[0]


def call_guarded(operator: Callable[..., Tensor], operands: list[Tensor]) -> Tensor:
    # The hooks outlive the backward pass, so they hold these zeros and not the operands.
    zeros = [_tripwire(x) for x in operands if not x.stop_gradient]
    incoming: list[Tensor] = []

    def remember(gradient: Tensor) -> None:
        if gradient.grad_fn is not None or not gradient.stop_gradient:
            incoming[:] = [gradient]
            _paddle.after_backward(incoming.clear)

    def guard(gradient: Tensor) -> Tensor | None:
        if gradient.grad_fn is None:
            return None
        wires = [zero.astype("float32") for zero in (*zeros, *map(_tripwire, incoming))]
        zero = sum(wires[1:], wires[0])
        # CPU half types cannot be subtracted.
        wide = gradient.astype("float32") if gradient.element_size() == 2 else gradient
        return (wide - (zero * zero).astype(wide.dtype)).astype(gradient.dtype)

    # A view gives each hook this operator's share of the gradient and no other's.
    views = [x if x.stop_gradient else x.transpose(list(range(x.ndim))) for x in operands]
    for view in views:
        if not view.stop_gradient:
            view.register_hook(guard)
    result = operator(*views)
    result.register_hook(remember)
    return result
