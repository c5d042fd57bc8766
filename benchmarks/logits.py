"""The functions of logits beside the same in PyTorch and JAX, written with their log_softmax."""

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
from .logit_formulas import OPERAND_COUNTS, TEMPERATURE, WITH_LABEL, formulas
from .rows import PEAKED, VOCABULARY, pair_of
from .timing import Ratio, measure, peak_in_operands, speed_up_of_two_threads


def label_and_entropy(x: paddle.Tensor, **options: Any) -> paddle.Tensor:
    label = paddle.zeros(x.shape[:-1], "int64")
    picked, entropy = pn.log_prob_from_logits(x, label, return_entropy=True, **options)
    return picked + entropy


OUR_FUNCTIONS = {
    "KL": pn.kl_from_logits,
    "entropy": pn.entropy_from_logits,
    "JS": pn.js_from_logits,
    "log_softmax": pn.log_softmax,
    WITH_LABEL: label_and_entropy,
}


def logits(
    shape: tuple[int, ...], dtype: str = "float32", *, masked: bool = False
) -> list[np.ndarray]:
    p, q = pair_of(PEAKED, shape)
    if masked:
        dropped = p < np.partition(p, -50)[:, -50:-49]
        p[dropped] = q[dropped] = -np.inf
    return [array(p, dtype), array(q, dtype)]


def ours(function: str, operands: list[np.ndarray], axis: int = -1) -> Callable[[], Any]:
    tensors = [tensor(x, grad=True) for x in operands]
    call = functools.partial(OUR_FUNCTIONS[function], *tensors, axis=axis, temperature=TEMPERATURE)
    g = paddle.ones_like(call())
    return lambda: paddle.grad(call(), tensors, g)


def race(
    function: str, operands: list[np.ndarray], axis: int = -1, *, masked: bool = False
) -> dict[str, float]:
    operands, options = operands[: OPERAND_COUNTS[function]], {"axis": axis, "masked": masked}
    places = np.zeros((len(operands[0]), 1), "int64")
    labels = torch.from_numpy(places)
    in_torch = formulas(
        torch, torch.log_softmax, lambda logs: logs.gather(-1, labels)[:, 0], **options
    )[function]
    tensors = [TORCH.from_numpy(x).requires_grad_() for x in operands]
    torch_g = torch.ones_like(in_torch(*tensors))

    in_jax = formulas(
        jnp, jax.nn.log_softmax, lambda logs: jnp.take_along_axis(logs, places, -1)[:, 0], **options
    )[function]
    arrays = [jnp.asarray(x) for x in operands]
    jax_g = jnp.ones_like(in_jax(*arrays))

    @jax.jit
    def both_ways(g: Any, *arrays: Any) -> Any:
        value, backward = jax.vjp(in_jax, *arrays)
        return value, backward(g)

    calls = {
        OURS.name: ours(function, operands, axis),
        TORCH.name: lambda: torch.autograd.grad(in_torch(*tensors), tensors, torch_g),
        JAX.name: lambda: jax.block_until_ready(both_ways(jax_g, *arrays)),
    }
    return measure(calls, rounds=5)


def against_peers() -> Iterator[Race]:
    aims = {"KL": 2.5, WITH_LABEL: 2.5, "entropy": 2, "JS": 2, "log_softmax": 1}
    for dtype in ("float32", "bfloat16"):
        operands = logits(VOCABULARY, dtype)
        for function, aim in aims.items():
            yield f"{function} {dtype}", race(function, operands), aim
        operands = logits(VOCABULARY, dtype, masked=True)
        for function in ("KL", "entropy", "JS"):
            yield (
                f"{function} {dtype}, all but 50 masked",
                race(function, operands, masked=True),
                aims[function],
            )
    for shape, aim in [
        ((100_000, 10), 1.25),
        ((500_000, 2), 1),
        ((8, 2, 256, 256), 1),
        ((2, 150, 64, 64), 1),
    ]:
        cases = [(each, "float32") for each in ("KL", "entropy", "log_softmax")]
        for function, dtype in cases + [("log_softmax", "bfloat16")] * (len(shape) > 2):
            name = f"{function} {dtype}, {' x '.join(f'{extent:,}' for extent in shape)}"
            yield name, race(function, logits(shape, dtype), 1), aim


def threads() -> Iterator[Ratio]:
    speed_up = speed_up_of_two_threads(ours("KL", logits(VOCABULARY)))
    yield Ratio("KL", speed_up, at_least=1.6)


def growth() -> Iterator[Ratio]:
    shapes = {"base": (12, 20_000), "classes": (12, 200_000), "rows": (120, 20_000)}
    for path in ("native", "portable"):
        with pn.backend(path):
            seconds = measure({name: ours("KL", logits(each)) for name, each in shapes.items()}, 3)
        for name in ("classes", "rows"):
            yield Ratio(f"{path} KL, ten times the {name}", seconds[name] / seconds["base"])


def portable_memory() -> Iterator[Ratio]:
    operands = logits(VOCABULARY)
    for function in ("KL", "JS", WITH_LABEL):
        *fixed, x = (tensor(each) for each in operands[: OPERAND_COUNTS[function]])
        x.stop_gradient = False

        def both_ways(function: str = function, fixed: Any = fixed, x: Any = x) -> Any:
            return paddle.grad(OUR_FUNCTIONS[function](*fixed, x, temperature=TEMPERATURE), x)

        with pn.backend("portable"):
            peak = peak_in_operands(both_ways, x)
        yield Ratio(f"{function}, one gradient", round(peak, 2), at_most=4, is_of_memory=True)
