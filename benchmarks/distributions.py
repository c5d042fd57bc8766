"""The speed of log_prob with its gradients, beside PyTorch's with its validation off."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
import torch

import paddle_numerics as pn

from .elementwise import Race
from .libraries import OURS, TORCH
from .timing import measure

AIM = 1.25


def _cases(size: int) -> Iterator[tuple[str, dict[str, np.ndarray], np.ndarray]]:
    """Yields everyday parameters, with values that are drawn from them."""
    rng = np.random.default_rng(0)
    logits, (a, b) = rng.normal(0, 2, size), np.exp(rng.normal(1, 1, (2, size)))
    probs = 1 / (1 + np.exp(-logits))
    yield "Bernoulli", {"logits": logits}, rng.binomial(1, probs)
    yield "Bernoulli", {"probs": probs}, rng.binomial(1, probs)
    yield "Poisson", {"rate": a}, rng.poisson(a)
    yield (
        "NegativeBinomial",
        {"total_count": a, "logits": logits},
        rng.negative_binomial(a, 1 - probs),
    )
    yield "Beta", {"concentration1": a, "concentration0": b}, rng.beta(a, b).clip(1e-6, 1 - 1e-6)


def _in_paddle(family: str, parameters: dict[str, Any], value: Any) -> Callable[[], Any]:
    leaves = {
        key: paddle.to_tensor(x, "float32", stop_gradient=False) for key, x in parameters.items()
    }
    make, x = getattr(pn.distribution, family), paddle.to_tensor(value, "float32")
    return lambda: paddle.grad(make(**leaves).log_prob(x).sum(), list(leaves.values()))


def _in_torch(family: str, parameters: dict[str, Any], value: Any) -> Callable[[], Any]:
    leaves = {
        key: torch.tensor(x, dtype=torch.float32, requires_grad=True)
        for key, x in parameters.items()
    }
    make = functools.partial(getattr(torch.distributions, family), validate_args=False)
    x = torch.tensor(value, dtype=torch.float32)
    return lambda: torch.autograd.grad(make(**leaves).log_prob(x).sum(), list(leaves.values()))


def against_pytorch() -> Iterator[Race]:
    for size, title, aim in (2**20, "2^20", AIM), (64, "64", None):
        for family, *arrays in _cases(size):
            calls = {OURS.name: _in_paddle(family, *arrays), TORCH.name: _in_torch(family, *arrays)}
            form = next(iter(arrays[0])) if family == "Bernoulli" else "float32"
            name = f"{family}({form}), {title} elements"
            yield name, measure(calls, rounds=9), aim
