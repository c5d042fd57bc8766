"""The CUDA kernels of rows, forward plus backward, beside a copy and the peers. It needs no Paddle.

Each figure is a share of the copy's bandwidth, counting one read of each operand forward, and one
read of each and one write backward. Only the last operand, the student's, gets a gradient. The
rows are peaked, as a trained model's are; `--rows` chooses another kind, and `--shape` short rows.
"""

import argparse
import functools
import importlib.util
import re
from collections.abc import Callable
from typing import Any

from .cuda import Work, measure, memory_of  # before JAX, which it sets up

# isort: split
import jax
import jax.numpy as jnp
import torch

from .c_interface import SUMMARY_LENGTH, Library
from .logit_formulas import (
    LOGSUMEXP,
    OPERAND_COUNTS,
    SMOOTHED,
    SMOOTHING,
    TEMPERATURE,
    WITH_LABEL,
    Z_LOSS,
    formulas,
    loss_formulas,
)
from .rows import HARD, PEAKED, PLAIN, Kind, pair_of

OPERATORS = {
    "KL": "kl_from_logits",
    "entropy": "entropy_from_logits",
    WITH_LABEL: "log_prob_from_logits",
    "JS": "js_from_logits",
    "log_softmax": "log_softmax",
    SMOOTHED: "cross_entropy_from_logits",
    LOGSUMEXP: "logsumexp",
}
AIMS = {"KL": 0.8, "entropy": 0.8, WITH_LABEL: 0.8}
COLUMNS = ("ours", "PyTorch", "compiled", "JAX", "Liger")
KINDS = {"peaked": PEAKED, "plain": PLAIN, **HARD}

Tensors = list[torch.Tensor]


def ours(library: Library, name: str, operands: Tensors, labels: torch.Tensor) -> Work:
    x = operands[-1]
    rows, has_labels = len(x), name == WITH_LABEL
    value = (
        torch.empty_like(x)
        if name == "log_softmax"
        else x.new_empty((rows, 1 + has_labels * labels.shape[1]), dtype=torch.float32)
    )
    gradient = torch.empty_like(x)
    bind = functools.partial(
        library.bind_rows,
        OPERATORS[name],
        labels=memory_of(labels) if name in (WITH_LABEL, SMOOTHED) else None,
        summaries=memory_of(x.new_empty(rows * SUMMARY_LENGTH, dtype=torch.float64)),
        return_entropy=has_labels,
        temperature=TEMPERATURE,
        **({"label_smoothing": SMOOTHING, "z_loss": Z_LOSS} if name == SMOOTHED else {}),
    )
    inputs = [memory_of(each) for each in (operands[0], x, torch.ones_like(value))]
    forward = bind(inputs[:2], [memory_of(value)])
    backward = bind(inputs, [*[None] * (len(operands) - 1), memory_of(gradient)])
    stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else 0

    def work() -> torch.Tensor:
        forward(stream), backward(stream)
        return gradient

    return work


def in_torch(function: Callable[..., torch.Tensor], operands: Tensors) -> Work:
    *fixed, x = operands
    leaf = x.detach().requires_grad_()
    g = torch.ones_like(function(*fixed, leaf))
    return lambda: torch.autograd.grad(function(*fixed, leaf), leaf, g)[0]


def formula_of(name: str, m: Any, special: Any, at_labels: Callable[[Any], Any]) -> Any:
    """`m` is a library, and `special` is its module that has log_softmax and logsumexp."""
    if loss := loss_formulas(special.logsumexp, lambda x, _: at_labels(x)).get(name):
        return lambda x: loss(x / TEMPERATURE, None)
    return formulas(m, special.log_softmax, at_labels)[name]


def torch_formula(name: str, labels: torch.Tensor) -> Callable[..., torch.Tensor]:
    """In float32, as a half type's would be no loss to train with."""
    formula = formula_of(name, torch, torch, lambda logs: logs.gather(-1, labels).sum(-1))

    def function(*operands: torch.Tensor) -> torch.Tensor:
        result = formula(*(x.float() for x in operands))
        return result.to(operands[0].dtype) if name == "log_softmax" else result

    return function


def in_jax(name: str, operands: Tensors, labels: torch.Tensor) -> Work:
    places, *arrays = (jnp.from_dlpack(each.clone()) for each in (labels.int(), *operands))
    formula = formula_of(
        name, jnp, jax.nn, lambda logs: jnp.take_along_axis(logs, places, -1).sum(-1)
    )

    def function(*operands: Any) -> Any:
        result = formula(*(x.astype("float32") for x in operands))
        return result.astype(operands[0].dtype) if name == "log_softmax" else result

    @jax.jit
    def both_ways(g: Any, *operands: Any) -> Any:
        value, backward = jax.vjp(functools.partial(function, *operands[:-1]), operands[-1])
        return value, backward(g)

    return functools.partial(both_ways, jnp.ones_like(function(*arrays)), *arrays)


def in_liger(name: str, operands: Tensors) -> Work:
    """Its divergences take log-probabilities."""
    from liger_kernel.transformers import LigerJSD, LigerKLDIVLoss

    loss = LigerKLDIVLoss(reduction="sum", log_target=True) if name == "KL" else LigerJSD()

    def function(p: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
        return loss(*(torch.log_softmax(x.float() / TEMPERATURE, -1) for x in (q, p)))

    return in_torch(function, operands)


def race(library: Library, name: str, operands: Tensors, options: argparse.Namespace) -> str:
    x = operands[-1]
    count = options.labels if name == WITH_LABEL else 1
    labels = torch.randint(x.shape[1], (len(x), count), device=x.device)
    function = torch_formula(name, labels)
    works = {
        "copy": functools.partial(torch.empty_like(x).copy_, x),
        "ours": ours(library, name, operands, labels),
        "PyTorch": in_torch(function, operands),
    }
    peers = {"JAX": lambda: in_jax(name, operands, labels)}
    if name in ("KL", "JS") and importlib.util.find_spec("liger_kernel"):
        peers["Liger"] = lambda: in_liger(name, operands)
    if options.compiled:
        torch.compiler.reset()
        peers["compiled"] = lambda: in_torch(torch.compile(function, dynamic=False), operands)
    for peer, make in peers.items():
        try:
            (work := make())()
            works[peer] = work
        except Exception as error:  # A peer that fails leaves a blank.
            print(f"{peer} failed: {error!r:.200}", flush=True)
    # A fast wrong kernel is no result.
    true = works["PyTorch"]()
    if true.isfinite().all():
        atol = 1e-3 * true.abs().max().item() + 1e-5  # PyTorch's own error, on confident rows
        torch.testing.assert_close(works["ours"](), true, rtol=0.02, atol=atol)
    del true

    times = measure(works, torch.cuda.synchronize if x.is_cuda else lambda: None, options.rounds)
    passes = 2 * len(operands) + 1 + 2 * (name == "log_softmax")
    floor = times.pop("copy") * passes / 2
    shares = {each: floor / seconds for each, seconds in times.items()} | {
        "its aim": AIMS.get(name, 0)
    }
    missed = [each for each, share in shares.items() if shares["ours"] < share]
    cells = (shares.get(each) for each in (*COLUMNS, "its aim"))
    return "".join(
        f"{cell:10.0%}" if cell else " " * 10 for cell in cells
    ) + f"  BEHIND {', '.join(missed)}" * bool(missed)


def operands_of(kind: Kind, dtype: str, options: argparse.Namespace) -> Tensors:
    """Some hundred rows are repeated, and scaled as if the temperature were the kind's own."""
    rows, classes = options.shape
    pair = pair_of(kind, (min(rows, 256), classes))
    scaled = (torch.from_numpy(x * (TEMPERATURE / kind.temperature)) for x in pair)
    index = torch.arange(rows, device=options.device) % len(pair[0])
    return [x.to(options.device, getattr(torch, dtype))[index] for x in scaled]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("--only", default="", help="a pattern for the cases' titles")
    parser.add_argument("--shape", type=int, nargs=2, default=(4096, 151_936))
    parser.add_argument("--rows", choices=KINDS, default="peaked")
    parser.add_argument("--labels", type=int, default=1, help="for each row, beside its entropy")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-compile", dest="compiled", action="store_false")
    parser.add_argument("--device", default="cuda", help="cpu, for the simulated library")
    options = parser.parse_args()

    torch.manual_seed(0)
    library = Library(
        options.library,
        lambda size: memory_of(torch.empty(size, dtype=torch.uint8, device=options.device)),
    )
    print(f"{'':32}" + "".join(f"{each:>10}" for each in (*COLUMNS, "aim")))
    for dtype in ("bfloat16", "float32"):
        both = operands_of(KINDS[options.rows], dtype, options)
        for name in OPERATORS:
            if re.search(options.only, title := f"{name} {dtype}"):
                shares = race(library, name, both[: OPERAND_COUNTS.get(name, 1)], options)
                print(f"{title:32}{shares}", flush=True)


if __name__ == "__main__":
    main()
