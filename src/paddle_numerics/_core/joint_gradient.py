"""A value whose gradients, toward operands of any shapes, come from one computation.

As in own_gradient.py, hooks do what a PyLayer would. Each operand gets a view, whose contents are
then replaced by a single zero, so nothing of the operand's size is read or allocated. The zeros
are added to the value. On the way back, a hook on each puts the operand's gradient in the place of
the zero's.
"""

import functools
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.autocast import without_autocast
from .._compat.convert import widen
from .._compat.hooks import add_hook, is_last_backward
from .._compat.mode import DYNAMIC
from .own_gradient import with_value

# It takes the incoming gradient, and for each operand whether its gradient is wanted.
Gradients = Callable[[Tensor, Sequence[bool]], Sequence[Tensor | None]]


class _Backward:
    def __init__(self, gradients: Gradients, operands: Sequence[Tensor], refusal: str) -> None:
        self._refusal, self._versions = refusal, [x.inplace_version for x in operands]
        self._wanted = [DYNAMIC.records(x) for x in operands]
        self._held = [(gradients, [x.detach() for x in operands])]
        self._pass: list[tuple[Gradients, Tensor]] = []
        self._found: dict[int, Tensor | None] = {}

    def at_value(self, incoming: Tensor) -> None:
        if not self._held:
            raise RuntimeError("a second backward pass needs retain_graph=True in the first")
        # A hook lives as long as the loss does, which may be kept for a log.
        gradients, operands = self._held.pop() if is_last_backward() else self._held[0]
        if [x.inplace_version for x in operands] != self._versions:
            raise RuntimeError("an operand has been changed by an inplace operation")
        self._pass = [(gradients, incoming.detach())]

    def at_operand(self, index: int, arrived: Tensor) -> Tensor | None:
        """The first to be called computes all the gradients."""
        if not arrived.is_leaf:
            raise NotImplementedError(self._refusal)
        if self._pass:
            gradients, incoming = self._pass.pop()
            with without_autocast(), paddle.no_grad():
                self._found = dict(enumerate(gradients(incoming, self._wanted)))
        gradient = self._found.pop(index)
        assert gradient is not None
        return gradient.unsqueeze(0) if gradient.size else None


def _zero_for(x: Tensor) -> Tensor:
    """Its gradient, but for a first axis, goes to `x` as it is."""
    if not x.size:  # Paddle ignores a hook that returns an empty tensor.
        return widen(x).sum()
    view = x.unsqueeze(0)  # Without stride kernels, a transpose would copy.
    private.share_contents(paddle.zeros([], x.dtype, device=x.place), view)
    return view


def apply(value: Tensor, gradients: Gradients, operands: Sequence[Tensor], refusal: str) -> Tensor:
    """`value` is in float32 or float64. `refusal` is the error for create_graph."""
    backward, zeros = _Backward(gradients, operands, refusal), []
    for index, x in enumerate(operands):
        if DYNAMIC.records(x):
            view = _zero_for(x)
            add_hook(view, functools.partial(backward.at_operand, index))
            zeros.append(view.astype(value.dtype))
    if not zeros:
        return value
    zero = paddle.stack(zeros).sum()
    # A square has a gradient with a history under create_graph, whatever arrives.
    result = with_value(zero * zero + paddle.zeros_like(value), value)
    add_hook(result, backward.at_value)
    return result
