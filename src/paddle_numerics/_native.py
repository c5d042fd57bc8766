"""Calls a registered operator, and makes up for what Paddle leaves out for custom operators."""

import paddle
from paddle import Tensor

from . import _paddle
from ._third_order import call_first_order, call_guarded


def _once_differentiable(x: Tensor) -> Tensor:
    """`x`. A graph refuses to differentiate this twice, where it would skip our operator."""
    if x.stop_gradient or _paddle.tracing_to_save():
        return x
    if x.dtype == paddle.float16:  # which a CPU graph cannot flatten
        return x.astype("float32").flatten(0, 0).astype("float16")
    return x.flatten(0, 0)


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
        if differentiable:  # a custom gradient fails on a 0-D input
            inputs = [x if x.ndim else x.reshape([1]) for x in operands]
            result = run([_once_differentiable(x) if any(wanted) else x for x in inputs], every)
        else:
            result = run(operands, every)
        if not any(wanted):
            result.stop_gradient = True
        return result if result.ndim == max(x.ndim for x in operands) else result.reshape([])
    if not any(wanted):
        return run([x if x.stop_gradient else x.detach() for x in operands], wanted)
    if any(x.is_dist() for x in operands):
        return call_first_order(lambda *views: run(list(views), every), operands)
    return call_guarded(lambda *views: run(list(views), wanted), operands)
