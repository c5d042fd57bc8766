"""The errors of the functions of logits, beside the same formulas in PyTorch and JAX."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import torch
from tqdm import tqdm

from paddle_numerics._declarations import RELATIVE_BOUNDS
from tests.logits import dense_rows
from tests.logits.losses import LOGSUMEXP, PLAIN
from tests.logits.table import LOGIT_ROWS, hard_pairs, relative_error
from tests.support.arrays import array, finfo

from . import report
from .libraries import JAX, OURS, PORTABLE, TORCH, on_portable
from .logit_formulas import WITH_LABEL, formulas
from .logits import OUR_FUNCTIONS
from .rows import VOCABULARY

PLOTTED_CLASSES = VOCABULARY[1]
OPERATORS = {
    **{name: LOGIT_ROWS[f.__name__] for name, f in OUR_FUNCTIONS.items() if name != WITH_LABEL},
    "cross entropy": PLAIN,
    "logsumexp": LOGSUMEXP,
}


def _of_peer(m: Any, special: Any) -> dict[str, Any]:
    return formulas(m, special.log_softmax, temperature=1, masked=True) | {
        "cross entropy": lambda x: -special.log_softmax(x, -1)[..., 0],
        "logsumexp": lambda x: special.logsumexp(x, -1),
    }


CONTESTANTS = [
    (OURS, OPERATORS),
    (PORTABLE, {name: on_portable(op.__call__) for name, op in OPERATORS.items()}),
    (TORCH, _of_peer(torch, torch)),
    (JAX, _of_peer(jnp, jax.nn)),
]


def errors_of(
    name: str, operands: list[np.ndarray], *, dense: bool = False
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The true values, and each library's relative errors."""
    op = OPERATORS[name]
    operands = operands[: op.arity]
    oracle = functools.partial(dense_rows.truth, op.name) if dense else op.oracle
    truth = oracle(operands, op.incoming(operands))[0]

    def error(library: Any, function: Callable[..., Any]) -> np.ndarray:
        result = library.to_numpy(function(*map(library.from_numpy, operands)))
        errors = relative_error(result.reshape(truth.shape), truth)
        if name != "logsumexp":
            return errors
        # It passes through 0, and so is measured by the highest logit if that is larger.
        with np.errstate(invalid="ignore"):
            top = abs(operands[0].max(-1)).reshape(truth.shape)
            return errors * np.fmin(abs(truth) / top, 1).astype("f8")

    return truth, {library.name: error(library, each[name]) for library, each in CONTESTANTS}


def sweep() -> tuple[report.Table, list[str]]:
    """The table, and any broken bounds."""
    rows, broken = [], []
    for name, dtype in tqdm(list(itertools.product(OPERATORS, ("float32", "float64"))), "logits"):
        worst = dict.fromkeys((library.name for library, _ in CONTESTANTS), 0.0)
        kinds = [(hard_pairs, each) for each in (2, 10, 10, 70, 1000, PLOTTED_CLASSES)]
        kinds += [(dense_rows.dense_pairs, PLOTTED_CLASSES)] * (
            name not in ("cross entropy", "logsumexp")
        )
        for seed, (make, classes) in enumerate(kinds):
            operands = [
                np.stack(each) for each in zip(*make(dtype, classes, seed).values(), strict=True)
            ]
            truth, errors = errors_of(name, operands, dense=make is not hard_pairs)
            normal = abs(truth) >= float(finfo(dtype).smallest_normal)
            worst = {key: max(worst[key], each[normal].max()) for key, each in errors.items()}
        rows.append(
            [
                f"{name} {dtype}",
                *(f"{e:.1e}" if e < 1 else "no digit right" for e in worst.values()),
            ]
        )
        for path, library in (("native", OURS), ("portable", PORTABLE)):
            if worst[library.name] > RELATIVE_BOUNDS[path, dtype]:
                broken.append(f"{name} {dtype}, {path}: {worst[library.name]}")
    return report.Table(["logits, largest relative error", *worst], rows), broken


def plot() -> None:
    rng, noises = np.random.default_rng(0), np.geomspace(2e-6, 3, 40)
    # The classes repeat 400 pairs of logits, which keeps the oracle quick.
    kinds = rng.integers(0, 400, PLOTTED_CLASSES)
    p = rng.normal(0, 3, (len(noises), 400))
    q = p + noises[:, None] * rng.normal(size=p.shape)
    truth, errors = errors_of("KL", [array(z[:, kinds], "float32") for z in (p, q)])
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for (name, each), marker in zip(errors.items(), "os^x", strict=True):
        axes.loglog(
            truth,
            np.maximum(each, 1e-9),
            marker,
            markersize=4,
            label=name,
            color=report.COLOURS[name],
        )
    axes.set(
        xlabel="The true KL", ylabel="Relative error", title=f"float32, {PLOTTED_CLASSES:,} classes"
    )
    axes.legend()
    figure.savefig(report.DOCS / "kl_accuracy.png", dpi=100)
