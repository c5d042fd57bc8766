"""The CUDA kernels beside a device-to-device copy, PyTorch and JAX. It needs no Paddle.

Each figure is a share of the copy's bandwidth, counting each tensor of a call once.
"""

import argparse
import dataclasses
import functools
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

# In place of this package's choice. Otherwise JAX takes most of the GPU's memory.
os.environ.update(JAX_PLATFORMS="", XLA_FLAGS="", XLA_PYTHON_CLIENT_PREALLOCATE="false")

import jax
import jax.numpy as jnp
import jax.scipy.special
import torch

from .c_interface import (
    EXACT,
    GRAD_X,
    LOG_DENSITIES,
    OPERAND_COUNTS,
    OPERATORS,
    VALUE,
    Library,
    Memory,
)

DTYPES = ("float16", "bfloat16", "float32", "float64")
RESULT_DTYPES = {"signbit": torch.bool, "ulp_distance": torch.int64}
ROUNDS, CALLS_PER_TURN = 7, 20
LEVEL = 0.95  # of a compiled peer's speed

Work = Callable[[], Any]


@dataclasses.dataclass
class Case:
    name: str
    what: str
    operands: list[torch.Tensor]
    aim: float | None
    g: torch.Tensor | None = None  # for the backward pass, toward every operand

    @property
    def dtype(self) -> str:
        return str(self.operands[0].dtype).removeprefix("torch.")

    @property
    def title(self) -> str:
        return f"{self.name} {self.dtype} {self.what}{' backward' * (self.g is not None)}"


def cases(dtype: torch.dtype, side: int, device: str) -> Iterator[Case]:
    def uniform() -> torch.Tensor:
        return (torch.rand(side, side, device=device, dtype=torch.float64) + 0.005).to(dtype)

    x, y, g = uniform(), uniform(), uniform() - 0.5
    x[torch.rand(x.shape, device=device) < 0.1] = 0
    for name in (each for each in OPERATORS if each not in LOG_DENSITIES):
        operands = [-y] if name == "log1mexp" else [x, y][: OPERAND_COUNTS[name]]
        is_light = dtype.itemsize > 2 or name in ("xlogy", "nextafter", "signbit")
        yield Case(name, "plain", operands, 0.9 if is_light else 0.7)
        if name not in EXACT:
            yield Case(name, "plain", operands, 0.85, g)

    def cut(tensor: torch.Tensor, columns: int) -> torch.Tensor:
        return tensor.flatten()[: side * side // columns * columns].reshape(-1, columns)

    broadcasts = {"y a scalar": y[0, :1], "y a row": y[0], "y a column": y[:, :1].contiguous()}
    for name in ("xlogy", "kl_div"):
        for what, other in broadcasts.items():
            yield Case(name, what, [x, other], 0.7)
            yield Case(name, what, [x, other], 0.5, g)
        for columns in (10, side - 1):
            operands = [cut(x, columns), y.flatten()[:columns]]
            yield Case(name, f"y a row of {columns}", operands, 0.7)
            yield Case(name, f"y a row of {columns}", operands, 0.5, cut(g, columns))
        yield Case(name, "misaligned", [x.flatten()[1:], y.flatten()[1:]], 0.7)
    # Most of these are too small for the shortcut.
    p, q = (torch.softmax(120 * each.float(), -1).to(dtype) for each in (x, y))
    yield Case("rel_entr", "tiny probabilities", [p, q + torch.finfo(dtype).tiny], None)


def memory_of(tensor: torch.Tensor) -> Memory:
    return Memory(tensor.data_ptr(), tensor.shape, str(tensor.dtype).removeprefix("torch."), tensor)


def ours(library: Library, case: Case) -> tuple[Work, list[torch.Tensor]]:
    x, y = case.operands[0], case.operands[-1]
    if case.g is None:
        inputs, outputs = [x, y], {VALUE: torch.empty_like(x, dtype=RESULT_DTYPES.get(case.name))}
    else:
        inputs = [x, y, case.g]
        outputs = dict(enumerate(map(torch.empty_like, case.operands), GRAD_X))
    memories = {part: memory_of(each) for part, each in outputs.items()}
    run = library.bind(case.name, list(map(memory_of, inputs)), memories)
    stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else 0
    return functools.partial(run, stream), list(outputs.values())


def in_torch(function: Callable[..., torch.Tensor], case: Case) -> Work:
    if case.g is None:
        return lambda: [function(*case.operands)]
    leaves = [each.detach().requires_grad_() for each in case.operands]
    result = function(*leaves)
    return lambda: torch.autograd.grad(result, leaves, case.g, retain_graph=True)


def in_jax(function: Callable[..., Any], case: Case) -> Work:
    def backward(g: Any, *operands: Any) -> Any:
        return jax.vjp(function, *operands)[1](g)

    compiled = jax.jit(function if case.g is None else backward)
    tensors = case.operands if case.g is None else [case.g, *case.operands]
    return functools.partial(compiled, *(jnp.from_dlpack(each.clone()) for each in tensors))


def peers(case: Case, *, compiled: bool) -> dict[str, Work]:
    found = {}
    if function := getattr(torch.special, case.name, None) or (
        case.name in EXACT and getattr(torch, case.name, None)
    ):
        found["PyTorch"] = in_torch(function, case)
        if compiled:
            torch.compiler.reset()
            # Otherwise a compiled backward pass can be run only once.
            with torch._functorch.config.patch(donated_buffer=False):
                found["compiled"] = in_torch(torch.compile(function, dynamic=False), case)
                found["compiled"]()
    if function := getattr(jax.scipy.special, case.name, None) or getattr(jnp, case.name, None):
        found["JAX"] = in_jax(function, case)
    return found


def measure(works: dict[str, Work], wait: Callable[[], None], rounds: int) -> dict[str, float]:
    """The median seconds of a call, of several queued back to back. The contestants take turns."""

    def seconds(work: Work) -> float:
        start = time.perf_counter()
        for _ in range(CALLS_PER_TURN):
            result = work()
        jax.block_until_ready(result), wait()
        return (time.perf_counter() - start) / CALLS_PER_TURN

    turns = [{name: seconds(work) for name, work in works.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in works}


def require_right(case: Case, outputs: list[torch.Tensor]) -> None:
    """A fast wrong kernel is no result. `make cuda-check` is the strict check."""
    if case.name not in ("xlogy", "xlog1py", "entr"):
        return
    # Off x = 0, where PyTorch has other gradients.
    wide = dataclasses.replace(
        case,
        operands=[each.double().clamp(min=1e-300) for each in case.operands],
        g=None if case.g is None else case.g.double(),
    )
    kept = case.operands[0] > 0
    for found, true in zip(
        outputs, in_torch(getattr(torch.special, case.name), wide)(), strict=True
    ):
        where = kept if found.shape == kept.shape else ...
        torch.testing.assert_close(found[where], true[where].to(found.dtype), rtol=0.02, atol=0.02)


def race(library: Library, case: Case, copy: Work, copied: int, options: argparse.Namespace) -> str:
    work, outputs = ours(library, case)
    work()
    require_right(case, outputs)
    works = {"copy": copy, "ours": work} | peers(case, compiled=options.compiled)
    wait = torch.cuda.synchronize if options.device == "cuda" else lambda: None
    times = measure(works, wait, options.rounds)
    moved = sum(each.nbytes for each in (*case.operands, *outputs, case.g) if each is not None)
    floor = times.pop("copy") * moved / copied
    shares = {name: floor / seconds for name, seconds in times.items()}
    aims = {"its aim": case.aim or 0, "PyTorch": shares.get("PyTorch", 0)}
    aims |= {name: LEVEL * shares.get(name, 0) for name in ("compiled", "JAX")}
    missed = [name for name, aim in aims.items() if shares["ours"] < aim]
    cells = [shares.get(name) for name in ("ours", "PyTorch", "compiled", "JAX")] + [case.aim]
    line = f"{case.title:48}" + "".join(f"{cell:10.0%}" if cell else " " * 10 for cell in cells)
    return line + f"  BEHIND {', '.join(missed)}" * bool(missed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("--only", default="", help="a pattern for the cases' titles")
    parser.add_argument("--side", type=int, default=2**13, help="of the square tensors")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--no-compile", dest="compiled", action="store_false")
    parser.add_argument("--device", default="cuda", help="cpu, for the simulated library")
    options = parser.parse_args()

    def allocate(size: int) -> Memory:
        return memory_of(torch.empty(size, dtype=torch.uint8, device=options.device))

    torch.manual_seed(0)
    library = Library(options.library, allocate)
    source = torch.rand(2, options.side, options.side, device=options.device)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    name = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"{name}; torch {torch.__version__}; JAX {jax.__version__} on {jax.default_backend()}")
    print(
        f"{'':48}"
        + "".join(f"{each:>10}" for each in ("ours", "PyTorch", "compiled", "JAX", "aim"))
    )
    for dtype in DTYPES:
        for case in cases(getattr(torch, dtype), options.side, options.device):
            if re.search(options.only, case.title):
                print(race(library, case, copy, 2 * source.nbytes, options), flush=True)


if __name__ == "__main__":
    main()
