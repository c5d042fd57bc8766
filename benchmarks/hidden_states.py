"""Losses of LinearLogits, beside our own dense call and a loss in chunks in PyTorch.

A step takes many seconds, so each is run only twice, in turns, and its lesser time counts.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import paddle
import torch
from torch.utils.checkpoint import checkpoint
from tqdm import tqdm

import paddle_numerics as pn
from tests.support.arrays import tensor
from tests.support.peak_memory import peak_of

from . import report
from .logit_formulas import WITH_LABEL
from .steps import CROSS_ENTROPY, FUNCTIONS
from .timing import Ratio

ROWS, FEATURES, CLASSES = 1024, 1024, 151_936
ROWS_OF_A_CHUNK, MOST_MIB = 256, 128
CASE, DISTILLATION = "from hidden states", "KL plus cross entropy"


class Case(NamedTuple):
    function: str
    aim: float | None = None
    trained: tuple[bool, bool] = (True, True)  # the hidden states, and the weight
    real_share: float = 1
    dtype: str = "float32"
    rows: int = ROWS
    classes: int = CLASSES


CASES = {
    CROSS_ENTROPY: Case(CROSS_ENTROPY, 1.4),
    "the same in bfloat16": Case(CROSS_ENTROPY, 1.4, dtype="bfloat16"),
    WITH_LABEL: Case(WITH_LABEL, 1.4),
    "cross entropy, frozen weight": Case(CROSS_ENTROPY, 1.2, (True, False)),
    "cross entropy, 4,096 classes": Case(CROSS_ENTROPY, 1.2, classes=4096),
    "cross entropy, no gradient": Case(CROSS_ENTROPY, 1.1, (False, False)),
    "cross entropy, three quarters ignored": Case(CROSS_ENTROPY, 0.45, real_share=0.25),
    "KL from a frozen teacher": Case("KL", 1.6),
    "the same plus cross entropy": Case(DISTILLATION, 1.9),
    "JS from a frozen teacher": Case("JS", 2.2),
}
# The dense call would not fit into memory.
LARGE = {
    "cross entropy, ten times the rows": Case(CROSS_ENTROPY, rows=10 * ROWS),
    "the same with ten times the classes, bfloat16": Case(
        CROSS_ENTROPY, dtype="bfloat16", classes=10 * CLASSES
    ),
}


@functools.cache
def _vocabulary() -> np.ndarray:
    weight = np.random.default_rng(0).standard_normal((FEATURES, CLASSES), "f4")
    return np.multiply(weight, 3 / FEATURES**0.5, out=weight)


def _tensors(case: Case) -> list[paddle.Tensor]:
    """The teacher's states, the student's, the weight, and the labels. The rows are peaked."""
    rng, weight = np.random.default_rng(1), _vocabulary()
    weight = weight[:, : case.classes]
    labels = rng.integers(weight.shape[1], size=case.rows)
    toward_label = weight[:, labels].T * rng.uniform(1.5, 3, (case.rows, 1))
    teacher = rng.standard_normal((case.rows, FEATURES)) + toward_label
    student = teacher + rng.standard_normal(teacher.shape) / 3
    labels[np.arange(case.rows) % 32 >= 32 * case.real_share] = -100
    whole = paddle.concat([tensor(weight, case.dtype)] * max(case.classes // CLASSES, 1), 1)
    tensors = [tensor(teacher, case.dtype), tensor(student, case.dtype), whole, tensor(labels)]
    for x, is_trained in zip(tensors[1:], case.trained, strict=False):
        x.stop_gradient = not is_trained
    return tensors


def _ours(case: Case, tensors: list[paddle.Tensor], *, is_dense: bool) -> None:
    teacher, hidden, weight, labels = tensors
    logits = [pn.LinearLogits(teacher, weight.detach()), pn.LinearLogits(hidden, weight)]
    if is_dense:
        has_teacher = case.function in ("KL", "JS", DISTILLATION)
        logits = [logits[0].dense() if has_teacher else None, logits[1].dense()]
    names = ["KL", CROSS_ENTROPY] if case.function == DISTILLATION else [case.function]
    loss = sum(FUNCTIONS[name](*logits, labels).sum() for name in names)
    del logits
    if any(case.trained):
        paddle.grad(loss, [x for x in (hidden, weight) if not x.stop_gradient])


def _in_torch(case: Case, arrays: list[torch.Tensor]) -> None:
    """Each chunk of rows is made again in the backward pass. Ignored rows are left out first."""

    def of_chunk(teacher: Any, hidden: Any, labels: Any) -> torch.Tensor:
        if case.function == CROSS_ENTROPY:
            return torch.nn.functional.cross_entropy(hidden @ weight, labels, reduction="sum")
        logs = (hidden @ weight).log_softmax(-1)
        if case.function == WITH_LABEL:
            return logs.gather(-1, labels[:, None]).sum() - (logs.exp() * logs).sum()
        other = (teacher @ weight.detach()).log_softmax(-1)
        if case.function == "KL":
            return (other.exp() * (other - logs)).sum()
        if case.function == DISTILLATION:
            return (other.exp() * (other - logs)).sum() - logs.gather(-1, labels[:, None]).sum()
        mixture = torch.logaddexp(logs, other)
        return sum((each.exp() * (each - mixture)).sum() for each in (logs, other)) / 2

    teacher, hidden, weight, labels = arrays
    chunks = (x[labels >= 0].split(ROWS_OF_A_CHUNK) for x in (teacher, hidden, labels))
    loss = sum(
        checkpoint(of_chunk, *each, use_reentrant=False) for each in zip(*chunks, strict=True)
    )
    if any(case.trained):
        torch.autograd.grad(loss, [x for x in (hidden, weight) if x.requires_grad])


def _seconds_and_mib(steps: list[Callable[[], None]], kept: int, rounds: int) -> Any:
    def once(step: Callable[[], None]) -> tuple[float, float]:
        start, peak = time.perf_counter(), peak_of(step)
        return time.perf_counter() - start, (peak - kept) / 2**20

    found = np.array([[once(step) for step in steps] for _ in range(rounds)])
    return found[..., 0].min(0), found[..., 1].max(0)


def _row(title: str, case: Case) -> tuple[list[str], str]:
    """The cells, and the verdicts."""
    tensors = _tensors(case)
    steps = [functools.partial(_ours, case, tensors, is_dense=False)]
    if case.aim:
        steps.append(functools.partial(_ours, case, tensors, is_dense=True))
    if case.aim and case.dtype == "float32":
        arrays = [torch.tensor(x.numpy(), requires_grad=not x.stop_gradient) for x in tensors]
        steps.append(functools.partial(_in_torch, case, arrays))
    gradients = sum(x.size * x.element_size() for x in tensors if not x.stop_gradient)
    seconds, mib = _seconds_and_mib(steps, gradients, 2 if case.aim else 1)
    blanks = [""] * (3 - len(steps))
    ratio = Ratio(title, seconds[0] / seconds[:2][-1], at_most=case.aim)
    cells = [title, *(f"{each:.3g}" for each in seconds), *blanks]
    cells += [
        f"{ratio.value:.2f}" if case.aim else "",
        *(f"{each:.0f}" for each in mib),
        *blanks,
    ]
    copy_of_hidden = case.rows * FEATURES * 4 // 2**20
    memory = Ratio(title, mib[0], at_most=MOST_MIB + copy_of_hidden)
    return cells, f"{ratio.verdict()} {memory.verdict()}"


def _top_k() -> Ratio:
    _, hidden, weight, labels = _tensors(Case(CROSS_ENTROPY, trained=(False, False)))
    steps = [
        lambda: pn.topk_from_logits(pn.LinearLogits(hidden, weight), 64),
        lambda: pn.log_prob_from_logits(pn.LinearLogits(hidden, weight), labels),
    ]
    seconds, _ = _seconds_and_mib(steps, 0, 2)
    return Ratio("the 64 highest classes", seconds[0] / seconds[1], at_most=1.5)


def _table(cases: dict[str, Case]) -> report.Table:
    header = [CASE, "ours, s", "dense, s", "PyTorch, s", "ours / dense"]
    header += ["ours, MiB", "dense, MiB", "PyTorch, MiB", "aims"]
    found = (_row(*each) for each in tqdm(cases.items(), "hidden states"))
    return report.Table(header, [[*cells, aims] for cells, aims in found])


def tables() -> list[report.Table]:
    top = _top_k()
    header = ["topk_from_logits", "time over that for a label", "aim"]
    return [_table(CASES), report.Table(header, [[top.name, f"{top.value:.2f}", top.verdict()]])]


def large_tables() -> list[report.Table]:
    return [_table(LARGE)]
