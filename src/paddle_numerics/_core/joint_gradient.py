"""Values whose gradients, toward operands of any shapes, come from one computation.

As in own_gradient.py, hooks do what a PyLayer would. Each operand gets a view, whose contents are
then replaced by a single zero, so nothing of the operand's size is read or allocated. The zeros
are added to each value. On the way back, each value leaves its incoming gradient in the operands'
inbox. Autograd reaches the views last, and a hook on each puts the operand's gradient in the place
of the zero's.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.autocast import without_autocast
from .._compat.convert import narrow, widen
from .._compat.dtypes import dtype_of
from .._compat.hooks import add_hook, is_last_backward, notes_of_pass
from .own_gradient import unfrozen, with_value

Gradients = list[Tensor | None]
# It takes tasks with their incoming gradients, and yields gradients for some of their inboxes.
Serve = Callable[[Sequence[tuple[Any, Tensor]]], Iterable[Mapping["Inbox", Gradients]]]
_MOST_AXES_TO_UNSQUEEZE = 7


@dataclass
class _Arrival:
    serve: Serve
    work: tuple[Any, Tensor] | None  # the task and its incoming gradient, until they are served


@dataclass
class _Mail:
    """What one backward pass has brought to an inbox."""

    arrivals: list[_Arrival] = field(default_factory=list)
    gradients: dict[int, Tensor] = field(default_factory=dict)

    def add(self, gradients: Gradients) -> None:
        for index, x in enumerate(gradients):
            if x is not None and (earlier := self.gradients.get(index)) is not None:
                x = narrow(widen(earlier) + widen(x), dtype_of(x))
            if x is not None:
                self.gradients[index] = x


class Inbox:
    """The side of a Node that its hooks see. It must not lead to any tensor with a history."""

    def __init__(self, wanted: Sequence[bool], refusal: str) -> None:
        self.wanted, self._refusal, self.is_spent = wanted, refusal, False

    def mail(self) -> _Mail:
        mail: _Mail = notes_of_pass().setdefault(self, _Mail())
        return mail

    def at_operand(self, index: int, shape: list[int], arrived: Tensor | None) -> Tensor | None:
        """The first to be called computes all the gradients."""
        if arrived is not None and not arrived.is_leaf:
            raise NotImplementedError(self._refusal)
        self.is_spent |= is_last_backward()
        mail = self.mail()
        with without_autocast(), paddle.no_grad():
            if work := [each.work for each in mail.arrivals if each.work]:
                for each in mail.arrivals:
                    each.work = None
                for found in mail.arrivals[0].serve(work):
                    for inbox, gradients in found.items():
                        inbox.mail().add(gradients)
            gradient = mail.gradients.pop(index, None)
            # Paddle ignores a hook that returns an empty tensor.
            return None if gradient is None or not gradient.size else gradient.reshape(shape)


class Node:
    """One place in autograd's graph for some operands, which any number of values may share."""

    def __init__(self, operands: Sequence[Tensor], wanted: Sequence[bool], refusal: str) -> None:
        self.inbox = Inbox(wanted, refusal)
        chosen = [index for index, each in enumerate(wanted) if each]
        with unfrozen([operands[index] for index in chosen]):
            zeros = [self._zero_for(operands[index], index).astype("float32") for index in chosen]
        # `stack` fails under no_grad_vars. And a lone view must not be the sum: on a custom device,
        # Paddle gives a history to the gradients that it adds up.
        self.zero = functools.reduce(paddle.add, zeros, paddle.zeros_like(zeros[0]))

    def _zero_for(self, x: Tensor, index: int) -> Tensor:
        if not x.size:
            view = widen(x).sum()
        else:  # Without stride kernels, a transpose would copy.
            view = x.unsqueeze(0) if x.ndim <= _MOST_AXES_TO_UNSQUEEZE else x.reshape([-1])
        add_hook(view, functools.partial(self.inbox.at_operand, index, list(view.shape)))
        if x.size:
            private.share_contents(paddle.zeros([], x.dtype, device=x.place), view)
        return view


def apply(value: Tensor, task: Any, nodes: Sequence[Node], serve: Serve) -> Tensor:
    """Returns `value`, which is in float32 or float64, with the history of the nodes."""
    if not nodes:
        return value
    held, inboxes = [task], [each.inbox for each in nodes]

    def at_value(incoming: Tensor) -> None:
        if not held:
            raise RuntimeError("a second backward pass needs retain_graph=True in the first")
        # A hook lives as long as the loss does, which may be kept for a log.
        arrival = _Arrival(
            serve, (held.pop() if is_last_backward() else held[0], incoming.detach())
        )
        for inbox in set(inboxes):
            inbox.mail().arrivals.append(arrival)

    zero = functools.reduce(paddle.add, [each.zero for each in nodes]).astype(value.dtype)
    # A square has a gradient with a history under create_graph, whatever arrives.
    result = with_value(zero * zero + paddle.zeros_like(value), value)
    add_hook(result, at_value)
    return result
