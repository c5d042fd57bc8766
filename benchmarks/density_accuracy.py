"""The errors of log_prob, on the tests' hard points, beside four other libraries'."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.stats
import matplotlib.pyplot as plt
import numpy as np
import paddle
import scipy.stats
import torch

from paddle_numerics._declarations import DENSITY_BOUNDS
from tests.distribution.forms import FORMS, Form, truth, ulps

from . import report
from .libraries import JAX, OURS, PORTABLE, SCIPY, STOCK, TORCH, on_portable

POINTS = 3000
# One form of each distribution that all the libraries have.
CHOSEN = {x.family: x for x in FORMS if not {"logits", "log_rate", "mean"} & set(x.keywords)}


def _of_stats(stats: Any, convert: Callable[[np.ndarray], Any]) -> Callable[..., np.ndarray]:
    functions = {
        "Bernoulli": lambda p, k: stats.bernoulli.logpmf(k, p),
        "Binomial": lambda n, p, k: stats.binom.logpmf(k, n, p),
        "NegativeBinomial": lambda r, p, k: stats.nbinom.logpmf(k, r, 1 - p),
        "Poisson": lambda rate, k: stats.poisson.logpmf(k, rate),
        "Gamma": lambda a, rate, x: stats.gamma.logpdf(x, a, scale=1 / rate),
        "Beta": lambda a, b, x: stats.beta.logpdf(x, a, b),
    }
    return lambda form, arrays: np.asarray(functions[form.family](*map(convert, arrays)))


def _ours(form: Form, arrays: list[np.ndarray]) -> np.ndarray:
    *parameters, value = map(paddle.to_tensor, arrays)
    return form.make(*parameters).log_prob(value).numpy()


def _of_classes(module: Any, convert: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    def log_prob(form: Form, arrays: list[np.ndarray]) -> np.ndarray:
        *parameters, value = (convert(x.astype(arrays[-2].dtype)) for x in arrays)
        return vars(module)[form.family](*parameters, **options).log_prob(value).numpy()

    return log_prob


LIBRARIES = {
    OURS.name: _ours,
    PORTABLE.name: on_portable(_ours),
    TORCH.name: _of_classes(torch.distributions, torch.tensor, validate_args=False),
    JAX.name: _of_stats(jax.scipy.stats, jnp.asarray),
    SCIPY.name: _of_stats(scipy.stats, lambda x: x.astype("f8")),
    STOCK.name: _of_classes(paddle.distribution, paddle.to_tensor),
}


def errors_of(form: Form, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    """SciPy computes in float64, and its result is rounded."""
    pairs, found = truth(form.log_prob, arrays)[0], {}
    for name, log_prob in LIBRARIES.items():
        if name != STOCK.name or hasattr(paddle.distribution, form.family):
            with np.errstate(all="ignore"):
                found[name] = ulps(log_prob(form, arrays).astype(arrays[-2].dtype), pairs)
    return found


def sweep() -> tuple[report.Table, list[str]]:
    """Returns the table, and any broken bounds."""
    rows, broken = [], []
    for family in "Bernoulli", "Binomial", "Poisson", "NegativeBinomial", "Gamma", "Beta":
        for dtype, bound in DENSITY_BOUNDS.items():
            arrays = CHOSEN[family].arrays(dtype, POINTS)
            if family == "Bernoulli":  # SciPy and JAX take only 0 and 1.
                arrays[1] = arrays[1].round()
            worst = {name: x.max() for name, x in errors_of(CHOSEN[family], arrays).items()}
            cells = (report.ulps(worst[name], ".1f") if name in worst else "" for name in LIBRARIES)
            rows.append([f"{family} {dtype}", *cells])
            broken += [f"{family} {dtype}"] * int(
                max(worst[OURS.name], worst[PORTABLE.name]) > bound
            )
    return report.Table(["log_prob, largest error, ULP", *LIBRARIES], rows), broken


def plot() -> None:
    rng, rates = np.random.default_rng(0), np.geomspace(1, 1e8, 33)
    figure, grid = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for axes, dtype in zip(grid, DENSITY_BOUNDS, strict=True):
        rate = (rates[:, None] * rng.uniform(1, 1.5, (len(rates), 60))).ravel().astype(dtype)
        for name, errors in errors_of(CHOSEN["Poisson"], [rate, rng.poisson(rate)]).items():
            worst = errors.reshape(len(rates), -1).max(-1)
            axes.loglog(rates, worst, label=name, color=report.COLOURS[name])
        axes.set(title=f"Poisson log_prob in {dtype}", xlabel="rate", ylabel="largest error, ULP")
    axes.legend()
    figure.savefig(report.DOCS / "density_accuracy.png", dpi=90)
