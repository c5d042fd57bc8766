"""The speed of the elementwise functions."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
import scipy.special
import torch

import paddle_numerics as pn
from paddle_numerics._declarations import OPERAND_COUNTS
from tests.support.arrays import tensor

from .libraries import OURS, PEERS, STOCK, TORCH
from .timing import Ratio, inputs, measure, peak_in_operands, speed_up_of_two_threads

# Function, dtype, log2 of the size, and the aim for the fastest peer's time over ours.
CASES = [
    ("xlogy", "float32", 20, 1.5),
    ("xlogy", "float64", 20, 3),
    ("xlogy", "float16", 20, 2.25),
    ("xlogy", "bfloat16", 20, 2.25),
    ("xlog1py", "float32", 20, 1.6),
    ("entr", "float32", 20, 1.4),
    ("rel_entr", "float32", 20, 1.75),
    ("rel_entr", "float64", 20, 4),
    ("kl_div", "float32", 20, 1.5),
    ("softplus", "float32", 20, None),
    ("binary_cross_entropy_from_logits", "float32", 20, None),
    ("log_beta", "float32", 20, None),
    ("nextafter", "float32", 20, 0.95),
    ("nextafter", "float64", 20, 0.95),
    ("nextafter", "bfloat16", 20, 2),
    ("signbit", "float32", 20, 0.9),
    ("xlogy", "float32", 24, 2),
    ("nextafter", "float32", 24, 2),
]

# A case's name, each library's seconds, and the aim.
Race = tuple[str, dict[str, float], float | None]


def stock_xlogy(x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
    return STOCK.functions["xlogy"](x, y)


def with_backward(function: Callable[..., Any], operands: list[np.ndarray]) -> Callable[[], Any]:
    tensors, g = [tensor(x, grad=True) for x in operands], tensor(operands[-1])
    return lambda: paddle.grad(function(*tensors), tensors, g)


def against_peers() -> Iterator[Race]:
    for function, dtype, log2_size, aim in CASES:
        operands = inputs(2**log2_size, dtype)
        if function == "binary_cross_entropy_from_logits":  # The targets must be at most 1.
            operands.reverse()
        arity = OPERAND_COUNTS[function]
        calls = {each.name: each.bind(function, operands[:arity]) for each in (OURS, STOCK, *PEERS)}
        calls["paddle.add"] = STOCK.bind("add", operands)
        name = f"{function} {dtype}" + f", 2^{log2_size}" * (log2_size != 20)
        yield name, measure({name: call for name, call in calls.items() if call}), aim

    operands = inputs(2**20)
    theirs, g = (
        [TORCH.from_numpy(x).requires_grad_() for x in operands],
        TORCH.from_numpy(operands[1]),
    )
    calls = {
        OURS.name: with_backward(pn.xlogy, operands),
        STOCK.name: with_backward(stock_xlogy, operands),
        TORCH.name: lambda: torch.autograd.grad(torch.xlogy(*theirs), theirs, g),
    }
    yield "xlogy float32, forward and backward", measure(calls), 6


def bound(function: Callable[..., Any], *operands: Any) -> Callable[[], Any]:
    return functools.partial(
        function, *(tensor(x) if isinstance(x, np.ndarray) else x for x in operands)
    )


def threads() -> Iterator[Ratio]:
    large, small = (bound(pn.xlogy, *inputs(2**log2_size, "float64")) for log2_size in (20, 10))
    yield Ratio("float64 xlogy", speed_up_of_two_threads(large), at_least=1.6)
    yield Ratio("the same on 2^10 elements", speed_up_of_two_threads(small))


def patterns() -> Iterator[Ratio]:
    x, y = (z.reshape(1024, 1024) for z in inputs(2**20))
    keep = np.random.default_rng(1).random(x.shape) < 0.5
    cases = {
        "plain": (x, y),
        "half of the pairs at (0, 0)": (x * keep, y * keep),
        "a row broadcast": (x, y[0]),
        "a column broadcast": (x, y[:, :1]),
        "a Python number for other": (x, 0.3),
        "a Python number for x": (0.3, y),
    }
    seconds = measure({name: bound(pn.xlogy, *operands) for name, operands in cases.items()})
    plain = seconds.pop("plain")
    for name, each in seconds.items():
        yield Ratio(f"xlogy with {name}", each / plain, at_most=1.5)

    # About a fifth of these are subnormal, and as many have underflowed to 0.
    rng = np.random.default_rng(2)
    logits = rng.normal(0, 20, (32, 2**15))
    tiny = [
        scipy.special.softmax(z, 1).astype("f4")
        for z in (logits, logits + rng.normal(size=logits.shape))
    ]
    seconds = measure({"plain": bound(pn.rel_entr, x, y), "tiny": bound(pn.rel_entr, *tiny)})
    name = "rel_entr on softmaxes full of tiny and subnormal numbers"
    yield Ratio(name, seconds["tiny"] / seconds["plain"], at_most=2)


def overheads() -> Iterator[Ratio]:
    one = inputs(1)
    calls = {name: OURS.bind(name, one) for name in ("xlogy", "nextafter")}
    seconds = measure(
        calls | {"signbit": OURS.bind("signbit", one[:1]), "add": STOCK.bind("add", one)}
    )
    add = seconds.pop("add")
    for name, each in seconds.items():
        yield Ratio(f"one-element {name}, beside paddle.add", each / add, at_most=4)

    x, y = (tensor(z, grad=True) for z in inputs(8))
    seconds = measure(
        {
            "ours": lambda: pn.xlogy(x, y).sum().backward(),
            "stock": lambda: (x * paddle.log(y)).sum().backward(),
        }
    )
    yield Ratio(
        "8-element xlogy, forward and backward, beside x * log(y)",
        seconds["ours"] / seconds["stock"],
        at_most=3,
    )
    with paddle.no_grad():
        seconds = measure({"ours": lambda: pn.xlogy(x, y), "stock": lambda: x * paddle.log(y)})
    yield Ratio("the same under no_grad", seconds["ours"] / seconds["stock"], at_most=2.5)


def growth() -> Iterator[Ratio]:
    small = inputs(10**7)
    calls = {
        "small": bound(pn.xlogy, *small),
        "large": bound(pn.xlogy, *(np.tile(x, 10) for x in small)),
    }
    seconds = measure(calls, rounds=5)
    yield Ratio("xlogy, from 10^7 elements to 10^8", seconds["large"] / seconds["small"])


def portable() -> Iterator[Ratio]:
    def by_hand(x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
        masked = x == 0
        log = paddle.log(paddle.where(masked, paddle.ones_like(y), y))
        return paddle.where(masked, paddle.zeros_like(x), x * log)

    aims = {"xlogy": (2.25, 12), "entr": (1.75, 10), "rel_entr": (4, 16), "kl_div": (5, 16)}
    operands = inputs(2**21)
    calls = {
        name: with_backward(getattr(pn, name), operands[: OPERAND_COUNTS[name]]) for name in aims
    }
    with pn.backend("portable"):
        seconds = measure(calls | {"by hand": with_backward(by_hand, operands)}, rounds=9)
        peaks = {name: peak_in_operands(call, tensor(operands[0])) for name, call in calls.items()}
    for name, (time, memory) in aims.items():
        yield Ratio(
            f"`{name}`",
            seconds[name] / seconds["by hand"],
            at_most=time,
        )
        yield Ratio(f"`{name}`", peaks[name], at_most=memory, is_of_memory=True)
