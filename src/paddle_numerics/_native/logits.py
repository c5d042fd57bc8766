"""Calls the operator for the functions of logits: csrc/paddle/logits.h."""

import struct
from collections.abc import Sequence

import paddle
from paddle import Tensor

from .._compat import private
from .._compat.dtypes import FORMATS
from .._compat.mode import DYNAMIC, Mode
from .._row_options import RowOptions
from . import higher_orders

_IN_GRAPH, _DYNAMIC = "pn_logits", "pn_dynamic_logits"
# Saved models hold a function's place here, and each attribute's place below.
_FUNCTIONS = (
    "log_softmax",
    "entropy_from_logits",
    "kl_from_logits",
    "js_from_logits",
    "log_prob_from_logits",
)


def _attributes(function: str, options: RowOptions, wanted: Sequence[bool]) -> list[int]:
    """Paddle tells no kernel which gradients are wanted, and a graph cannot hold a double."""
    return [
        int(wanted[0]),
        int(any(wanted[1:])),
        _FUNCTIONS.index(function),
        options.axis,
        FORMATS[options.dtype].width,
        *struct.unpack("2q", struct.pack("2d", options.temperature, options.weight)),
        options.ignore_index,
        int(options.with_entropy),
    ]


def run(
    mode: Mode,
    function: str,
    operands: Sequence[Tensor],
    options: RowOptions,
    label: Tensor | None = None,
) -> Tensor:
    """The arguments must have been checked: Paddle crashes on bad ones."""
    wanted = [mode.records(x) for x in operands]
    # A saved graph may be trained with other flags, and sharding rules expect real gradients.
    for_every_gradient = _attributes(function, options, [True] * len(operands))
    if mode is not DYNAMIC:
        return _in_graph(operands, wanted, label, for_every_gradient)

    # Paddle itself would ignore no_grad.
    operands = [x if each else x.detach() for x, each in zip(operands, wanted, strict=True)]
    stand_in = operands[0].detach()
    if any(x is not None and x.is_dist() for x in (*operands, label)):
        inputs = _inputs(higher_orders.refusing_second(operands), label, stand_in)
        return private.run_operator(_DYNAMIC, *inputs, stand_in, for_every_gradient)[0]
    inputs, attributes = _inputs(operands, label, stand_in), _attributes(function, options, wanted)
    if not any(wanted):
        return private.run_operator(_DYNAMIC, *inputs, stand_in, attributes)[0]
    summaries = paddle.empty([0], "float64", device=stand_in.place)
    return higher_orders.run_refusing_third(_DYNAMIC, [*inputs, summaries], (attributes,))


def _inputs(operands: Sequence[Tensor], label: Tensor | None, stand_in: Tensor) -> list[Tensor]:
    return [
        operands[0],
        operands[1] if operands[1:] else stand_in,
        stand_in if label is None else label,
    ]


def _in_graph(
    operands: Sequence[Tensor], wanted: list[bool], label: Tensor | None, attributes: list[int]
) -> Tensor:
    operands = [
        higher_orders.once_differentiable(x) if each else x
        for x, each in zip(operands, wanted, strict=True)
    ]
    inputs = _inputs(operands, label, paddle.zeros([1], "float32"))
    result, summaries = private.run_operator(_IN_GRAPH, *inputs, attributes)
    summaries.stop_gradient = True
    if not paddle.is_grad_enabled() or all(x.stop_gradient for x in operands):
        result.stop_gradient = True
    return result
