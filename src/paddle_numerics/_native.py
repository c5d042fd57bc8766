"""Calls a registered operator, and makes up for what Paddle leaves out for custom operators."""

import paddle
from paddle import Tensor

from . import _paddle
from ._third_order import call_guarded


def call(name: str, operands: list[Tensor], *, differentiable: bool) -> Tensor:
    """The operands must have passed `_operands.prepare`: Paddle crashes on bad ones."""

    def run(tensors: list[Tensor], needs_gradient: list[bool]) -> Tensor:
        attributes = needs_gradient if differentiable and len(tensors) == 2 else []
        return _paddle.run_operator(f"pn_{name}", *tensors, *attributes)[0]

    # Paddle itself would ignore no_grad.
    recording = differentiable and paddle.is_grad_enabled()
    wanted = [recording and not x.stop_gradient for x in operands]
    # A saved graph may be trained with other flags, and sharding rules expect real gradients.
    every = [True] * len(operands)

    if not paddle.in_dynamic_mode():
        # Flattening one axis changes no shape but a 0-D one, on which a custom gradient fails. And
        # a graph refuses to differentiate it twice, where it would silently skip our operator.
        flattened = [
            x.flatten(0, 0) if needed or (differentiable and not x.ndim) else x
            for x, needed in zip(operands, wanted, strict=True)
        ]
        result = run(flattened, every)
        if not any(wanted):
            result.stop_gradient = True
        return result if result.ndim == max(x.ndim for x in operands) else result.reshape([])
    if not any(wanted):
        return run([x if x.stop_gradient else x.detach() for x in operands], wanted)
    if any(x.is_dist() for x in operands):
        return run(operands, every)
    return call_guarded(lambda *views: run(list(views), wanted), operands)
