"""What a step from hidden states asks of a GPU, counted from the real loop. It needs no card.

The tests' plug-in device plays the GPU. It counts, and skips the arithmetic of large tensors.
Usage: python -m tests.stand_in.machines -m benchmarks.device_steps [--write]
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import paddle

import paddle_numerics as pn
from paddle_numerics._compat import private
from paddle_numerics._logits.tiles.kernels import _Step, _Words
from tests.stand_in.bindings import meters

from . import report

ROWS, FEATURES, CLASSES = 8192, 4096, 151_936


class Case(NamedTuple):
    rows: int = ROWS
    classes: int = CLASSES
    softcap: float | None = None
    is_padded: bool = False
    is_frozen: bool = False
    teacher: str | None = None  # "head", or "slice" of a tensor


class Counts(NamedTuple):
    launches: int
    waits: int
    gib_moved: float  # outside the products
    mib_held: float  # above the inputs, their gradients, and one float32 copy of `hidden`


CASES = {
    "cross entropy": Case(),
    "with padding": Case(is_padded=True),
    "with a soft cap": Case(softcap=30.0),
    "with a frozen weight": Case(is_frozen=True),
    "plus KL from a frozen teacher": Case(is_padded=True, teacher="head"),
    "plus KL from a slice of a teacher's logits": Case(is_padded=True, teacher="slice"),
    "with padding, ten times the rows": Case(rows=10 * ROWS, is_padded=True),
    "ten times the classes": Case(classes=10 * CLASSES),
}


def _bytes_of(x: paddle.Tensor) -> int:
    return x.size * x.element_size()


def _moved_by(name: str, arguments: tuple[Any, ...], result: paddle.Tensor) -> int:
    """Counts the bytes that one of our own operators reads and writes."""
    x, second, third, *_ = arguments
    if name != "pn_tile":  # A step that only joins or merges is given a stand-in for the logits.
        return _bytes_of(x) + _bytes_of(second) * (second is not x) + _bytes_of(result)
    words = _Words(*arguments[-1])
    to, elements = second if second.size else result, words.rows * words.columns
    if words.step in (_Step.CHECKSUM, _Step.HIGHEST):
        return _bytes_of(x)
    if words.step == _Step.PICK:
        return _bytes_of(third) + 2 * _bytes_of(to)
    sizes = x.element_size() + to.element_size() * (2 if words.step == _Step.ADD else 1)
    return elements * sizes + _bytes_of(third)


@contextlib.contextmanager
def _counting() -> Iterator[None]:
    run_operator = private.run_operator

    def run(name: str, *arguments: Any) -> list[paddle.Tensor]:
        results = run_operator(name, *arguments)
        meters().bytes_moved += _moved_by(name, arguments, results[0])
        return results

    private.run_operator, meters().only_counts = run, 1
    try:
        yield
    finally:
        private.run_operator, meters().only_counts = run_operator, 0


def count(case: Case) -> Counts:
    with _counting(), pn.backend("native"):
        shapes = [[4, case.rows // 4, FEATURES], [FEATURES, case.classes]]
        hidden, weight, *of_teacher = (paddle.empty(each, "bfloat16") for each in shapes * 2)
        hidden.stop_gradient, weight.stop_gradient = False, case.is_frozen
        is_real = paddle.arange(case.rows).reshape([4, -1]) % 16 >= case.is_padded
        labels = is_real.astype("int64") * 107 - 100
        if case.teacher == "slice":
            teacher = paddle.empty([4, case.rows // 4 + 1, case.classes], "bfloat16")[:, :-1]

        now = meters()
        now.launches = now.waits = now.bytes_moved = 0
        before = now.peak_bytes = now.bytes_held
        logits = pn.LinearLogits(hidden, weight, softcap=case.softcap)
        loss = pn.cross_entropy_from_logits(logits, labels)
        if case.teacher:
            teacher = pn.LinearLogits(*of_teacher) if case.teacher == "head" else teacher
            loss = loss + pn.kl_from_logits(teacher, logits, dtype="float32", row_mask=is_real)
        loss.sum().backward()
        allowed = 3 * _bytes_of(hidden) + _bytes_of(weight) * (not case.is_frozen)
        held = now.peak_bytes - before - allowed
        return Counts(now.launches, now.waits, now.bytes_moved / 2**30, held / 2**20)


if __name__ == "__main__":
    header = ["", "launches", "waits", "GiB moved", "MiB held"]
    counts = {title: count(case) for title, case in CASES.items()}
    lines = [[title, *(f"{each:.0f}" for each in found)] for title, found in counts.items()]
    print(table := report.Table(header, lines))
    if "--write" in sys.argv:
        report.publish("performance.md", "device-steps", table)
