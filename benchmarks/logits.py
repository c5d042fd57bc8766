"""The functions of logits beside the same in PyTorch and JAX, written with their log_softmax."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import torch

import paddle_numerics as pn
from tests.arrays import array, tensor

from .elementwise import Race
from .libraries import JAX, OURS, TORCH
from .timing import Ratio, measure, peak_in_operands, speed_up_of_two_threads

VOCABULARY = (128, 50_257)
OUR_FUNCTIONS = {
    "KL": pn.kl_from_logits,
    "entropy": pn.entropy_from_logits,
    "JS": pn.js_from_logits,
    "log_softmax": pn.log_softmax,
}


def formulas(m: Any, log_softmax: Callable[..., Any], *, masked: bool) -> dict[str, Any]:
    """With masked classes, a peer needs a `where` to be right. Without, it is spared that."""

    def mean(logs: Any, terms: Any) -> Any:
        return (m.exp(logs) * (m.where(logs == -math.inf, 0, terms) if masked else terms)).sum(-1)

    def kl(p: Any, q: Any) -> Any:
        a, b = log_softmax(p, -1), log_softmax(q, -1)
        return mean(a, a - b)

    def entropy(x: Any) -> Any:
        logs = log_softmax(x, -1)
        return -mean(logs, logs)

    def js(p: Any, q: Any) -> Any:
        a, b = log_softmax(p, -1), log_softmax(q, -1)
        mixture = m.logaddexp(a, b) - math.log(2)
        return (mean(a, a - mixture) + mean(b, b - mixture)) / 2

    return {"KL": kl, "entropy": entropy, "JS": js, "log_softmax": lambda x: log_softmax(x, -1)}


def logits(
    shape: tuple[int, int], dtype: str = "float32", *, masked: bool = False
) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    p = rng.standard_normal(shape, "f4") * 3
    q = p + rng.standard_normal(shape, "f4")
    if masked:
        dropped = p < np.partition(p, -50)[:, -50:-49]
        p[dropped] = q[dropped] = -np.inf
    return [array(p, dtype), array(q, dtype)]


def ours(function: str, operands: list[np.ndarray]) -> Callable[[], Any]:
    call, tensors = OUR_FUNCTIONS[function], [tensor(x, grad=True) for x in operands]
    g = tensor(np.ones(call(*tensors).shape), operands[0].dtype.name)
    return lambda: paddle.grad(call(*tensors), tensors, g)


def race(function: str, operands: list[np.ndarray], *, masked: bool) -> dict[str, float]:
    in_torch = formulas(torch, torch.log_softmax, masked=masked)[function]
    tensors = [TORCH.from_numpy(x).requires_grad_() for x in operands]
    torch_g = torch.ones_like(in_torch(*tensors))

    in_jax = formulas(jnp, jax.nn.log_softmax, masked=masked)[function]
    arrays = [jnp.asarray(x) for x in operands]
    jax_g = jnp.ones_like(in_jax(*arrays))

    @jax.jit
    def both_ways(g: Any, *arrays: Any) -> Any:
        value, backward = jax.vjp(in_jax, *arrays)
        return value, backward(g)

    calls = {
        OURS.name: ours(function, operands),
        TORCH.name: lambda: torch.autograd.grad(in_torch(*tensors), tensors, torch_g),
        JAX.name: lambda: jax.block_until_ready(both_ways(jax_g, *arrays)),
    }
    return measure(calls, rounds=5)


def against_peers() -> Iterator[Race]:
    aims = {"KL": 2, "entropy": 2, "JS": 1.5, "log_softmax": 1}
    for dtype in ("float32", "bfloat16"):
        for masked in (False, True):
            operands = logits(VOCABULARY, dtype, masked=masked)
            for function, aim in aims.items():
                if not (masked and function == "log_softmax"):
                    chosen = operands[: 2 if function in ("KL", "JS") else 1]
                    name = f"{function} {dtype}" + ", all but 50 masked" * masked
                    yield name, race(function, chosen, masked=masked), aim
    yield "KL float32, 100,000 x 10", race("KL", logits((100_000, 10)), masked=False), 1.5


def threads() -> Iterator[Ratio]:
    speed_up = speed_up_of_two_threads(ours("KL", logits(VOCABULARY)))
    yield Ratio("KL, one thread / two", speed_up, at_least=1.6)


def growth_and_memory() -> Iterator[Ratio]:
    shapes = {"base": (12, 20_000), "classes": (12, 200_000), "rows": (120, 20_000)}
    for path in ("native", "portable"):
        with pn.backend(path):
            seconds = measure({name: ours("KL", logits(each)) for name, each in shapes.items()}, 3)
        for name in ("classes", "rows"):
            yield Ratio(f"{path} KL, ten times the {name} / base", seconds[name] / seconds["base"])
    operands = logits(shapes["rows"])
    with pn.backend("portable"):
        peak = peak_in_operands(ours("KL", operands), tensor(operands[0]))
    yield Ratio("portable KL, peak memory / an operand", peak, at_most=12)
