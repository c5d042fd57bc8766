"""Calls the operators for the functions of logits: csrc/paddle/logits.h."""

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence

import paddle
from paddle import Tensor

from .._compat import private, quiet
from .._compat.convert import narrow, widen
from .._compat.devices import is_capturing, is_on_cpu, read
from .._compat.dtypes import FORMATS, dtype_of
from .._compat.hooks import is_last_backward
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode
from .._compat.shapes import MOST_AXES_TO_SLICE, view_of
from .._core import higher_orders, own_gradient
from .._declarations import OF_LOGITS
from .call import RowCall
from .ranks import NO_SECOND_DERIVATIVES, Split

_IN_GRAPH, _DYNAMIC, _PARTS = "pn_logits", "pn_dynamic_logits", "pn_row_parts"
_FUNCTIONS = list(OF_LOGITS)
_SHORTEST_SAVED_ROW = 512  # as in csrc/paddle/rows.h
_MOST_LABELS_TO_GATHER = 8
_SUMMARY_LENGTH = 24  # as in csrc/pn_kernels.h
_MOST_PARTS = 8  # of tiles, before they are joined to keep their memory small


class _Step(enum.IntEnum):
    """What pn_row_parts is to do."""

    ROUND_OF_VALUE = 0
    ROUND_OF_GRADIENT = 1
    JOIN = 2
    GRADIENT = 3
    UNROUNDED_GRADIENT = 4


def _encoded(call: RowCall, wanted: Sequence[bool]) -> list[int]:
    """The operator's attribute. Paddle itself tells no kernel which gradients are wanted."""
    function = _FUNCTIONS.index(call.declared.kernel or call.function)
    header = [wanted[0], any(wanted[1:]), function, call.axis]
    return [*map(int, header), FORMATS[call.dtype].width, *call.options.words()]


def _encoded_split(split: Split, rounds_done: int = 0, step: int = 0) -> list[int]:
    return [split.ranks.count, split.first_class, split.all_classes, rounds_done, int(step)]


def _inputs(call: RowCall, operands: Sequence[Tensor], stand_in: Tensor) -> list[Tensor]:
    """A row mask takes the place of the labels, or else that of the second operand."""
    mask = stand_in if call.row_mask is None else call.row_mask
    if call.label is not None:
        return [operands[0], mask, call.label]
    return [operands[0], operands[1] if operands[1:] else stand_in, mask]


def results(mode: Mode, call: RowCall) -> list[Tensor]:
    """The arguments must have been checked: Paddle crashes on bad ones."""
    result = in_dynamic_mode(call) if mode is DYNAMIC else _in_graph(mode, call)
    if call.label is None or not call.options.return_entropy:
        return [result]
    # The entropy follows the labels' log-probabilities.
    axis, dtype = call.axis, call.dtype
    if call.label.shape[axis] == 0:
        return [paddle.zeros_like(call.label, dtype), result]
    if mode is DYNAMIC:  # The CPU cannot differentiate the split of a half type twice.
        parts = _apart_from_last(widen(result), axis)
        return [with_zeros_if_none_arrives(narrow(each, dtype)) for each in parts]
    # The predictor's oneDNN cannot split at an extent that it does not know.
    wide = result.astype("float32") if dtype == "float16" else result
    if wide.ndim > MOST_AXES_TO_SLICE:
        parts = list(quiet.split(wide, [-1, 1], axis))
    else:
        ends = [(0, -1), (-1, 2**31 - 1)]
        parts = [paddle.slice(wide, [axis % wide.ndim], [start], [end]) for start, end in ends]
    return parts if wide is result else [narrow(each, "float16") for each in parts]


def _apart_from_last(x: Tensor, axis: int) -> list[Tensor]:
    """Paddle's CPU split makes a call for each row, which costs as much as a hundred classes."""
    last = x.shape[axis] - 1
    if last > _MOST_LABELS_TO_GATHER or not is_on_cpu(x) or not x.size:
        return list(quiet.split(x, [-1, 1], axis))
    places = (paddle.arange(*ends, device=x.place) for ends in ((0, last), (last, last + 1)))
    return [x.gather(each, axis % x.ndim) for each in places]


def in_dynamic_mode(call: RowCall) -> Tensor:
    """A label may lack the class axis, and then the result lacks it too."""
    wanted = [DYNAMIC.records(x) for x in call.operands]
    # Paddle itself would ignore no_grad.
    operands = [x if each else x.detach() for x, each in zip(call.operands, wanted, strict=True)]
    stand_in = operands[0].detach()
    inputs, options = _inputs(call, operands, stand_in), _encoded(call, wanted)
    if not any(wanted) and not call.split:
        return private.run_operator(_DYNAMIC, *inputs, stand_in, options, [])[0]
    # An empty tensor asks for summaries. The kernel would keep none of short rows.
    is_small = not call.split and stand_in.shape[call.axis] < _SHORTEST_SAVED_ROW
    inputs.append(stand_in if is_small else paddle.empty([0], "float64", device=stand_in.place))
    if call.split:
        return _of_split_rows(call.without_tensors(), call.split, inputs, options)
    return higher_orders.run_refusing_third(_DYNAMIC, inputs, (options, []))


def _run_rounds(
    call: RowCall, split: Split, inputs: list[Tensor], options: list[int], g: Tensor | None = None
) -> None:
    """Runs them until the summaries, the last of `inputs`, hold all that the rows need."""
    of_all_ranks = inputs[0]
    incoming, step = (
        (inputs[0], _Step.ROUND_OF_VALUE) if g is None else (g, _Step.ROUND_OF_GRADIENT)
    )
    for done in itertools.count():
        (parts,) = private.run_operator(
            _PARTS, *inputs, incoming, of_all_ranks, options, _encoded_split(split, done, step)
        )
        if not _needs_another_round(call, parts, done):
            return
        of_all_ranks = split.ranks.gathered(parts)


def _needs_another_round(call: RowCall, parts: Tensor, done: int) -> bool:
    if not parts.size or (done and not read(parts[:, 0].astype("bool").any())):
        return False
    if done >= call.declared.most_rounds:
        raise RuntimeError(
            f"{call.function}(): a row needs more than the {done} rounds that this function "
            "declares. This is a fault of paddle-numerics; please report it"
        )
    return True


def _of_split_rows(call: RowCall, split: Split, inputs: list[Tensor], options: list[int]) -> Tensor:
    x, held = inputs[0], [[each.detach() for each in inputs]]
    _run_rounds(call, split, held[0], options)
    if call.reduces or x.stop_gradient:
        return private.run_operator(_DYNAMIC, *inputs, options, _encoded_split(split))[0]

    def gradient_of(g: Tensor) -> Tensor:
        """log_softmax's gradient needs the sum of `g` over all ranks."""
        if not g.stop_gradient:
            raise NotImplementedError(NO_SECOND_DERIVATIVES)
        if not held:
            raise RuntimeError("a second backward pass needs retain_graph=True in the first")
        # A hook lives as long as the loss does, which may be kept for a log.
        kept = held.pop() if is_last_backward() else held[0]
        if kept[0].inplace_version != version:
            raise RuntimeError("the logits have been changed by an inplace operation")
        split.ranks.begin_backward(call.function, [split.call_number])
        _run_rounds(call, split, kept, options, g)
        last = _encoded_split(split, step=_Step.GRADIENT)
        (gradient,) = private.run_operator(_PARTS, *kept, g, g, options, last)
        return gradient.astype(g.dtype)  # A hook may not change the dtype.

    version = held[0][0].inplace_version
    (value,) = private.run_operator(_DYNAMIC, *held[0], options, _encoded_split(split))
    link = view_of(x) if x.dtype == value.dtype else x.astype(value.dtype)
    # The caller's own hooks, which may change the gradient, must come before ours.
    return view_of(own_gradient.in_place_of(link, value, gradient_of))


def _in_graph(mode: Mode, call: RowCall) -> Tensor:
    operands = [
        higher_orders.refusing_second_in_graph(x) if mode.records(x) else x for x in call.operands
    ]
    inputs = _inputs(call, operands, paddle.zeros([1], "float32"))
    # A saved graph may be trained with other flags.
    options = _encoded(call, [True] * len(operands))
    result, summaries = private.run_operator(_IN_GRAPH, *inputs, options)
    summaries.stop_gradient = True
    if not paddle.is_grad_enabled() or all(x.stop_gradient for x in operands):
        result.stop_gradient = True
    return result


class InTiles:
    """A block of rows whose classes come a tile at a time. Each round takes a pass."""

    def __init__(self, known: dict[str, list[Tensor]]) -> None:
        self.known = known
        self._room: Tensor | None = None  # for the summaries, and for what the rounds merge

    def _parts(self, call: RowCall, done: int, gathered: Tensor | None, step: int) -> Tensor:
        assert call.split
        x, split = call.operands[0], _encoded_split(call.split, done, step)
        split[0] = 1 if gathered is None else len(gathered)
        inputs = [
            *_inputs(call, call.operands, x),
            self._room,
            x,
            x if gathered is None else gathered,
        ]
        return private.run_operator(_PARTS, *inputs, _encoded(call, [False]), split)[0]

    def _joined(self, stand_in: RowCall, done: int, parts: list[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        return self._parts(stand_in, done, paddle.stack(parts), _Step.JOIN)

    def summarise(
        self, tiles: Callable[[], Iterator[RowCall]], stand_in: RowCall, *, is_cheap: bool
    ) -> None:
        assert stand_in.split
        x = stand_in.operands[0]
        self._room = paddle.empty([0], "float64", device=x.place)  # The kernel enlarges it.
        asks = not is_capturing() and (is_on_cpu(x) or not is_cheap)
        for done in range(stand_in.declared.most_rounds):
            parts: list[Tensor] = []
            for tile in tiles():
                if len(parts) == _MOST_PARTS:
                    parts = [self._joined(stand_in, done, parts)]
                parts.append(self._parts(tile, done, None, _Step.ROUND_OF_VALUE))
                del tile
            of_ranks = stand_in.split.ranks.gathered(self._joined(stand_in, done, parts))
            unfinished = self._parts(stand_in, done + 1, of_ranks, _Step.ROUND_OF_VALUE)
            if asks and not _needs_another_round(stand_in, unfinished, done + 1):
                return

    def value(self, labelled: RowCall) -> Tensor:
        assert labelled.split
        assert self._room is not None
        x = labelled.operands[0]
        inputs = [*_inputs(labelled, labelled.operands, x), self._room]
        attributes = _encoded(labelled, [False]), _encoded_split(labelled.split)
        (value,) = private.run_operator(_DYNAMIC, *inputs, *attributes)
        summaries = self._room[: len(x) * _SUMMARY_LENGTH].reshape([len(x), _SUMMARY_LENGTH])
        self.known, self._room = {"summaries": [summaries.clone()]}, None
        return value

    def gradient(self, tile: RowCall, index: int, incoming: Tensor) -> Tensor:
        """A CPU multiplies a half type in float32, so there the gradient is not rounded."""
        x, tile = tile.operands[0], tile._replace(dtype=dtype_of(incoming))
        assert tile.split
        step = _Step.UNROUNDED_GRADIENT if is_on_cpu(x) else _Step.GRADIENT
        inputs = [*_inputs(tile, tile.operands, x), *self.known["summaries"], incoming, incoming]
        attributes = _encoded(tile, [index == 0, index == 1]), _encoded_split(tile.split, step=step)
        return private.run_operator(_PARTS, *inputs, *attributes)[0]
