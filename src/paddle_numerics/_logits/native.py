"""Calls the operators for the functions of logits: csrc/paddle/logits.h."""

import struct
from collections.abc import Sequence

import paddle
from paddle import Tensor

from .._compat import private, quiet
from .._compat.autocast import without_autocast
from .._compat.convert import narrow, widen
from .._compat.dtypes import FORMATS, HALVES
from .._compat.hooks import add_hook, is_last_backward
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode
from .._compat.shapes import MOST_AXES_TO_SLICE, view_of
from .._core import higher_orders
from .call import RowCall
from .ranks import Split

_IN_GRAPH, _DYNAMIC, _PARTS = "pn_logits", "pn_dynamic_logits", "pn_row_parts"
# Saved models hold a function's place here, and each option's place below.
_FUNCTIONS = (
    "log_softmax",
    "entropy_from_logits",
    "kl_from_logits",
    "js_from_logits",
    "log_prob_from_logits",
)
# The reductions of a row in float32, and those of a row that is then computed again in float64.
_MOST_ROUNDS = dict.fromkeys(_FUNCTIONS, 1 + 1) | {"kl_from_logits": 1 + 3, "js_from_logits": 2 + 3}


def _encoded(call: RowCall, wanted: Sequence[bool]) -> list[int]:
    """Paddle tells no kernel which gradients are wanted, and a graph cannot hold a double."""
    options = call.options
    return [
        int(wanted[0]),
        int(any(wanted[1:])),
        _FUNCTIONS.index(call.function),
        options.axis,
        FORMATS[options.dtype].width,
        *struct.unpack("2q", struct.pack("2d", options.temperature, options.weight)),
        options.ignore_index,
        int(options.with_entropy),
    ]


def _encoded_split(split: Split, rounds_done: int = 0, order: int = 0) -> list[int]:
    return [split.ranks.count, split.first_class, split.all_classes, rounds_done, order]


def _inputs(operands: Sequence[Tensor], label: Tensor | None, stand_in: Tensor) -> list[Tensor]:
    return [
        operands[0],
        operands[1] if operands[1:] else stand_in,
        stand_in if label is None else label,
    ]


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    """The arguments must have been checked: Paddle crashes on bad ones."""
    result = _in_dynamic_mode(call) if mode is DYNAMIC else _in_graph(mode, call)
    if call.label is None or not call.options.with_entropy:
        return [result]
    # The entropy follows the labels' log-probabilities.
    axis, dtype = call.options.axis, call.options.dtype
    if call.label.shape[axis] == 0:
        return [paddle.zeros_like(call.label, dtype), result]
    if mode is DYNAMIC and dtype not in HALVES:
        return list(quiet.split(result, [-1, 1], axis))
    if mode is DYNAMIC:  # The CPU cannot differentiate the split of a half type twice.
        parts = quiet.split(widen(result), [-1, 1], axis)
        return [with_zeros_if_none_arrives(narrow(each, dtype)) for each in parts]
    # The predictor's oneDNN cannot split at an extent that it does not know.
    wide = result.astype("float32") if dtype == "float16" else result
    if wide.ndim > MOST_AXES_TO_SLICE:
        parts = list(quiet.split(wide, [-1, 1], axis))
    else:
        ends = [(0, -1), (-1, 2**31 - 1)]
        parts = [paddle.slice(wide, [axis % wide.ndim], [start], [end]) for start, end in ends]
    return parts if wide is result else [narrow(each, "float16") for each in parts]


def _in_dynamic_mode(call: RowCall) -> Tensor:
    wanted = [DYNAMIC.records(x) for x in call.operands]
    # Paddle itself would ignore no_grad.
    operands = [x if each else x.detach() for x, each in zip(call.operands, wanted, strict=True)]
    stand_in = operands[0].detach()
    inputs, options = _inputs(operands, call.label, stand_in), _encoded(call, wanted)
    if not any(wanted) and not call.options.split:
        return private.run_operator(_DYNAMIC, *inputs, stand_in, options, [])[0]
    inputs.append(paddle.empty([0], "float64", device=stand_in.place))  # for the summaries
    if call.options.split:
        return _of_split_rows(call.function, call.options.split, inputs, options)
    return higher_orders.run_refusing_third(_DYNAMIC, inputs, (options, []))


def _run_rounds(
    split: Split,
    inputs: list[Tensor],
    options: list[int],
    most: int,
    incoming: Tensor | None = None,
) -> None:
    """Until the summaries, the last of `inputs`, hold all that the rows need of the other ranks.

    Asking a GPU whether any row needs another round would mean waiting, so it runs the `most`.
    """
    of_all_ranks, order = inputs[0], int(incoming is not None)
    g = inputs[0] if incoming is None else incoming.detach()
    for done in range(most + 1):
        (parts,) = private.run_operator(
            _PARTS, *inputs, g, of_all_ranks, options, _encoded_split(split, done, order)
        )
        if done == most or (split.ranks.are_on_host and not parts.numpy()[:, 0].any()):
            return
        of_all_ranks = split.ranks.gathered(parts)


def _of_split_rows(function: str, split: Split, inputs: list[Tensor], options: list[int]) -> Tensor:
    held = [[x.detach() for x in inputs]]
    _run_rounds(split, held[0], options, _MOST_ROUNDS[function])
    (result,) = private.run_operator(_DYNAMIC, *inputs, options, _encoded_split(split))
    if function != "log_softmax" or result.stop_gradient:
        return result

    def sum_over_ranks(incoming: Tensor | None) -> None:
        # A hook lives as long as the loss does, which may be kept for a log.
        if held:
            kept = held.pop() if is_last_backward() else held[0]
            with without_autocast():
                g = (
                    paddle.zeros(shape, dtype, device=kept[0].place)
                    if incoming is None
                    else incoming
                )
                split.ranks.begin_backward(function, split.call_number)
                _run_rounds(split, kept, options, _MOST_ROUNDS[function], g)

    shape, dtype = result.shape, result.dtype
    add_hook(result, sum_over_ranks)
    # The caller's own hooks, which may change the gradient, must come before ours.
    return view_of(result)


def _in_graph(mode: Mode, call: RowCall) -> Tensor:
    operands = [
        higher_orders.refusing_second_in_graph(x) if mode.records(x) else x for x in call.operands
    ]
    inputs = _inputs(operands, call.label, paddle.zeros([1], "float32"))
    # A saved graph may be trained with other flags.
    options = _encoded(call, [True] * len(operands))
    result, summaries = private.run_operator(_IN_GRAPH, *inputs, options)
    summaries.stop_gradient = True
    if not paddle.is_grad_enabled() or all(x.stop_gradient for x in operands):
        result.stop_gradient = True
    return result
