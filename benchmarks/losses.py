"""Cross entropy and logsumexp beside PyTorch and JAX, and what a row mask saves."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import torch

import paddle_numerics as pn
from tests.support.arrays import array, tensor

from .elementwise import Race
from .libraries import JAX, OURS, TORCH
from .logit_formulas import LOGSUMEXP, SMOOTHED, SMOOTHING, SOFT, Z_LOSS, loss_formulas
from .logits import logits
from .rows import VOCABULARY
from .timing import Ratio, measure

_cross_entropy = functools.partial(
    pn.cross_entropy_from_logits, label_smoothing=SMOOTHING, z_loss=Z_LOSS
)
OUR_LOSSES: dict[str, Callable[..., paddle.Tensor]] = {
    SMOOTHED: _cross_entropy,
    SOFT: _cross_entropy,
    LOGSUMEXP: lambda x, _, **options: pn.logsumexp(x, -1, **options),
    "KL": lambda x, teacher, **options: pn.kl_from_logits(teacher, x, **options),
}


def operands_of(loss: str, dtype: str) -> list[np.ndarray]:
    """The logits, which alone get a gradient, and their target."""
    teacher, x = logits(VOCABULARY, dtype)
    if loss == SOFT:
        return [x, array(np.asarray(jax.nn.softmax(teacher.astype("f4"))), dtype)]
    return [x, teacher if loss == "KL" else teacher.astype("f4").argmax(-1)]


def ours(loss: str, x: np.ndarray, target: np.ndarray, **options: Any) -> Callable[[], Any]:
    leaf = tensor(x, grad=True)
    call = functools.partial(OUR_LOSSES[loss], leaf, tensor(target), **options)
    g = paddle.ones_like(call())
    return lambda: paddle.grad(call(), leaf, g)


def race(loss: str, x: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """PyTorch's time is the lesser of the formula's, and that with its own cross entropy."""
    leaf, given = TORCH.from_numpy(x).requires_grad_(), TORCH.from_numpy(target)
    g = torch.ones(len(x), dtype=leaf.dtype)
    in_torch = loss_formulas(torch.logsumexp, lambda x, at: x.gather(-1, at[:, None])[:, 0])[loss]

    def built_in(x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        each = torch.nn.functional.cross_entropy(
            x, target, reduction="none", label_smoothing=SMOOTHING
        )
        return each + Z_LOSS * x.logsumexp(-1) ** 2

    in_jax = loss_formulas(
        jax.nn.logsumexp, lambda x, at: jnp.take_along_axis(x, at[:, None], -1)[:, 0]
    )[loss]
    arrays = [jnp.asarray(each) for each in (x, target, np.ones(len(x), x.dtype))]

    @jax.jit
    def both_ways(x: Any, target: Any, g: Any) -> Any:
        value, backward = jax.vjp(lambda x: in_jax(x, target), x)
        return value, backward(g)

    calls = {
        OURS.name: ours(loss, x, target),
        TORCH.name: lambda: torch.autograd.grad(in_torch(leaf, given), leaf, g),
        JAX.name: lambda: jax.block_until_ready(both_ways(*arrays)),
    }
    if loss != LOGSUMEXP:
        calls["built in"] = lambda: torch.autograd.grad(built_in(leaf, given), leaf, g)
    seconds = measure(calls, rounds=7)
    seconds[TORCH.name] = min(seconds[TORCH.name], seconds.pop("built in", np.inf))
    return seconds


def against_peers() -> Iterator[Race]:
    for dtype in ("float32", "bfloat16"):
        for loss, aim in {SMOOTHED: 2.5, SOFT: 2, LOGSUMEXP: 2}.items():
            yield f"{loss} {dtype}", race(loss, *operands_of(loss, dtype)), aim


def padding() -> Iterator[Ratio]:
    """Each sequence of 32 tokens has 8 real ones."""
    is_real = tensor(np.arange(VOCABULARY[0]) % 32 < 8)
    for dtype in ("float32", "bfloat16"):
        for loss in (SMOOTHED, "KL"):
            call = functools.partial(ours, loss, *operands_of(loss, dtype))
            seconds = measure({"whole": call(), "masked": call(row_mask=is_real)}, rounds=7)
            yield Ratio(f"{loss} {dtype}", seconds["masked"] / seconds["whole"], at_most=0.6)
