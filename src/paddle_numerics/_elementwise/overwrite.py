"""Writes a result into the caller's tensor, for `out=` and the in-place forms."""

from collections.abc import Callable

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.convert import detached
from .._compat.mode import DYNAMIC, Mode


def on_copies(compute: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`compute`, for operands that are about to be overwritten. The gradient needs their values."""

    def compute_on_copies(mode: Mode, *operands: Tensor) -> Tensor:
        is_recorded = any(map(mode.records, operands))
        return compute(mode, *(x.clone() if is_recorded else x for x in operands))

    return compute_on_copies


def overwrite(mode: Mode, function: str, target: Tensor, result: Tensor) -> Tensor:
    if mode is not DYNAMIC:
        return _overwrite_in_graph(mode, function, target, result)
    # Not `target[...] = result`, which fails on float8, on rank 0 and on ranks above 6.
    paddle.assign(result, target)
    stale = result.stop_gradient and not target.is_leaf
    if stale and paddle.is_grad_enabled():  # or gradients would flow to the old value's sources
        target.detach_()
    return target


def _is_local(target: Tensor, result: Tensor) -> bool:
    """Whether only the caller needs `target` to stand for itself: not Paddle, or an outer block."""
    source = target.get_defining_op()
    return (
        source is not None
        and source.name() not in ("pd_op.data", "builtin.parameter")
        and source.get_parent_block() == result.get_defining_op().get_parent_block()
    )


def _overwrite_in_graph(mode: Mode, function: str, target: Tensor, result: Tensor) -> Tensor:
    # Saving drops an assignment, and differentiating passes its gradient to the old value too.
    if private.rebind and _is_local(target, result):
        private.rebind(target, result)
        return target
    if mode is Mode.ONNX or mode.records(target):
        error = NotImplementedError(
            f"{function}(): a graph cannot save or differentiate what is written to this 'out', "
            "which is an input, a parameter, or from outside a branch or loop. Leave 'out' out, "
            "and use the result"
        )
        raise private.leaving_sot_graph(error)
    paddle.assign(detached(result), target)
    return result if mode.records(result) else target
