"""Holds a device's kernels of rows to the documented bounds, row by row.

The truth is what the CPU gives for the same numbers in float64. The cases reach every kind of
launch that csrc/rows/cuda/schedule.cu has.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor

import paddle_numerics as pn

from .._compat.dtypes import FORMATS, HALVES, dtype_of
from .._declarations import OPERAND_COUNTS, RELATIVE_BOUNDS
from .._logits.ranks import Ranks
from .tensors import rounded, tensor_of, values_of

_KINDS_OF_ROWS = 8


class _Case(NamedTuple):
    title: str
    classes: int
    rows: int = _KINDS_OF_ROWS
    is_inner: bool = False  # the class axis comes first
    widens: bool = False  # half types give float32
    is_broadcast: bool = False
    is_split: bool = False
    order: int = 1
    labels: int = 3
    has_row_mask: bool = False
    target: str = "smoothed"  # of cross entropy; or "plain", or "soft"
    only: tuple[str, str] | None = None  # a function and a dtype, for a case that takes long


_CASES = [
    _Case("short rows", 5, rows=300, labels=1, has_row_mask=True, target="plain"),
    _Case("two threads for each row", 151, labels=1, widens=True, is_broadcast=True, target="soft"),
    _Case("saved summaries", 701, labels=40, target="soft"),
    _Case("a warp for each row", 2100, labels=1, target="plain"),
    _Case("a block for each stretch", 8301, widens=True, has_row_mask=True),
    _Case("an inner axis", 70, is_inner=True, has_row_mask=True, target="soft"),
    _Case("split classes", 600, is_split=True),
    _Case("second derivatives by threads", 6, order=2, target="soft"),
    _Case("second derivatives by some threads", 130, order=2, is_inner=True),
    _Case("second derivatives by blocks", 8193, rows=1, order=2),
    _Case("many rows side by side", 65, 2**14, True, only=("entropy_from_logits", "bfloat16")),
    _Case("labels that a block sorts", 701, labels=600, only=("log_prob_from_logits", "bfloat16")),
    _Case("spread rows", 24_600, only=("js_from_logits", "bfloat16")),
    _Case("spread rows", 24_600, only=("log_softmax", "float16")),
    _Case("spread rows", 24_600, only=("log_prob_from_logits", "float32")),
    _Case(
        "a row of several groups of tiles",
        2**19 + 2**13,
        1,
        is_split=True,
        only=("log_prob_from_logits", "float32"),
    ),
]


class _Mirror(Ranks):
    """Two ranks, of which the other holds the same logits as this one."""

    count, own, place, key = 2, 0, None, "mirror"

    def _joined(self, x: Tensor) -> Tensor:
        return paddle.concat([x, x])


def _logits(case: _Case, random: np.random.Generator) -> Any:
    """p and q. Each row is of one kind, and the kinds take turns."""
    p, noise = 2 * random.standard_normal((2, case.rows, case.classes), "f4")
    spread, flat, near, peaked, one_hot, masked, undefined, huge = (
        slice(kind, None, _KINDS_OF_ROWS) for kind in range(_KINDS_OF_ROWS)
    )
    # A gradient's bound is relative to its largest entry. So the first two kinds have large
    # entries at both ends and in between, or everywhere.
    p[spread, np.linspace(0, case.classes - 1, 5, dtype=int)] = 9 + np.log(case.classes)
    p[flat] /= 8
    noise[near] /= 1000
    p[peaked, -2] = 30
    p[one_hot, 1] = 200
    p[huge, :2] = 2.0**101  # which float32 leaves to float64
    p[masked, 2:-1] = -np.inf
    q = p + noise / 4
    q[one_hot, 1], q[masked, 2] = 3, 0
    q[huge, :3] = 2.0**101
    p[undefined, -1] = np.nan
    return [p, q]


def _labels(case: _Case, x: Any, random: np.random.Generator) -> Any:
    """The top class, the last class, repeated ones, and ignored ones."""
    labels = random.integers(0, case.classes * (1 + case.is_split), (case.rows, case.labels))
    labels[::3, 0], labels[::2, -1] = x[::3].argmax(-1), case.classes - 1
    labels[1::4, : 1 if case.is_inner else None] = -100
    labels[4::5, -1] = labels[4::5, 0]
    return labels.astype("i4" if case.widens else "i8")


def _called(
    name: str, case: _Case, operands: list[Tensor], integers: list[Tensor], dtype: str
) -> list[Tensor]:
    """The results, with the class axis kept."""
    (labels, row_mask), axis = integers, -1 - case.is_inner
    options: dict[str, Any] = {"axis": axis, "temperature": 0.7, "dtype": dtype}
    options |= {"group": _Mirror()} if case.is_split else {}
    if name == "log_softmax":
        return [pn.log_softmax(operands[0], **options)]
    options |= {"row_mask": row_mask} if case.has_row_mask else {}
    if name == "log_prob_from_logits":
        picked, entropy = pn.log_prob_from_logits(
            operands[0], labels, return_entropy=True, **options
        )
        return [picked, entropy.unsqueeze(axis)]
    if name != "cross_entropy_from_logits":
        return [getattr(pn, name)(*operands, keepdim=True, **options)]
    options |= {"label_smoothing": 0.1, "z_loss": 0.01} if case.target != "plain" else {}
    target = operands[1] if case.target == "soft" else labels[0] if case.is_inner else labels[:, 0]
    return [pn.cross_entropy_from_logits(operands[0], target, **options).unsqueeze(axis)]


def _results(name: str, case: _Case, arrays: list[Any], dtype: str, result_dtype: str) -> list[Any]:
    """The value, the gradients, and any second derivatives, with the classes last."""

    def placed(x: Any) -> Any:
        return x.T.copy() if case.is_inner else x

    *floats, weights, labels = arrays
    has_soft_labels = len(floats) > OPERAND_COUNTS[name]
    dtypes = [dtype, result_dtype if has_soft_labels else dtype]
    operands = [tensor_of(placed(x), each) for x, each in zip(floats, dtypes, strict=False)]
    if case.is_broadcast and not has_soft_labels:  # Paddle would sum that operand's gradient.
        operands[1:] = [q[:1].detach() for q in operands[1:]]
    wanted = [x for x in operands if not x.stop_gradient]
    integers = [paddle.to_tensor(x) for x in (placed(labels), np.arange(case.rows) % 4 != 2)]
    results = _called(name, case, operands, integers, result_dtype)

    lengths = [each.shape[-1 - case.is_inner] for each in results]
    incoming = [tensor_of(placed(weights[:, :length]), result_dtype) for length in lengths]
    found = paddle.grad(results, wanted, incoming, create_graph=case.order == 2)
    if case.order == 2:
        arriving = [tensor_of(placed(weights[:, ::step] - 1), dtype) for step in (1, -1)]
        found = paddle.grad(found, [*wanted, *incoming], arriving[: len(found)])
    return [(placed(values_of(x)), dtype_of(x)) for x in (*results, *found)]


def _allowed(size: Any, dtype: str, factor: int) -> Any:
    """The documented error. In float64, the CPU's own result may be as far off the other way."""
    size = np.maximum(size, FORMATS[dtype].min_normal)
    if dtype in HALVES:
        return _ulp(size, dtype)
    return size * RELATIVE_BOUNDS["native", dtype] * factor * (1 + (dtype == "float64"))


def _ulp(size: Any, dtype: str) -> Any:
    return np.ldexp(1.0, np.frexp(size)[1] - 1 - FORMATS[dtype].fraction_bits)


def _largest(x: Any) -> Any:
    return np.abs(x).max(-1, keepdims=True)


def _faults(name: str, case: _Case, dtype: str, device: str) -> Iterator[str]:
    random, count = np.random.default_rng(case.classes), OPERAND_COUNTS[name]
    logits = [rounded(x, dtype) for x in _logits(case, random)[:count]]
    if case.is_broadcast:
        logits[1:] = [q[[2] * case.rows] for q in logits[1:]]
    if name == "cross_entropy_from_logits" and case.target == "soft":
        logits.append(random.integers(0, 4, logits[0].shape) / 64 * np.isfinite(logits[0]))
    # These are exact in every dtype, as are the soft labels.
    weights = random.integers(8, 64, (case.rows, max(case.classes, case.labels))) / 32
    arrays = [*logits, weights, _labels(case, logits[0], random)]
    paddle.set_device("cpu")
    # JS's bound needs the gradients of both operands, so the truth has one more than a broadcast.
    in_full = case._replace(is_broadcast=False)
    truths = [x for x, _ in _results(name, in_full, arrays, "float64", "float64")]
    paddle.set_device(device)
    found = _results(
        name, case, arrays, dtype, "float32" if case.widens and dtype in HALVES else dtype
    )

    values = 1 + (name == "log_prob_from_logits")
    for index, (own, own_dtype) in enumerate(found):
        true = truths[index]
        if index < values:
            allowed = _allowed(np.abs(true), own_dtype, 1)
        else:
            is_of_js = name == "js_from_logits" and index <= count
            of_row = np.hstack(truths[1:3]) if is_of_js else true
            allowed = _allowed(_largest(of_row), own_dtype, 10)
        if name == "logsumexp" and index == 0 and own_dtype not in HALVES:
            size = np.maximum(np.abs(true), np.abs(logits[0].max(-1, keepdims=True)) / 0.7)
            allowed = 4 * _ulp(size, own_dtype) * (1 + (own_dtype == "float64"))
        if name == "log_softmax" and index == 0 and own_dtype == "float32":
            allowed = np.minimum(allowed, 4 * _ulp(np.maximum(np.abs(true), 1), own_dtype))
        # A truth that overflows is met by infinity.
        is_met = own == rounded(true, own_dtype)
        is_wrong = ~((np.abs(own - true) <= allowed) & np.isfinite(true) | is_met)
        for row, place in np.argwhere(is_wrong & ~(np.isnan(own) & np.isnan(true)))[:1]:
            yield (
                f"a {'value' if index < values else 'derivative'} is {own[row, place]}, not "
                f"{true[row, place]}, in row {row} with {case.title}"
            )


def differences(name: str, dtype: str, device: str) -> Iterator[str]:
    for case in _CASES:
        if case.only in (None, (name, dtype)):
            yield from _faults(name, case, dtype, device)
