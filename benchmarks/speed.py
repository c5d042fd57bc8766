"""Times whole Python calls beside the peers, on one core, in interleaved rounds."""

import argparse
import dataclasses
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

# JAX sizes its thread pool from the cores that it may use when it starts.
CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[:1])

import matplotlib.pyplot as plt  # noqa: E402
import numpy as np  # noqa: E402
import paddle  # noqa: E402
import torch  # noqa: E402
from tqdm import tqdm  # noqa: E402

import paddle_numerics as pn  # noqa: E402
from tests.arrays import array, tensor  # noqa: E402

from . import report  # noqa: E402
from .libraries import OURS, PEERS, STOCK, TORCH  # noqa: E402

Calls = dict[str, Callable[[], Any]]

ROUNDS = 15
SECONDS_PER_TURN = 0.02


@dataclasses.dataclass(frozen=True)
class Case:
    function: str
    dtype: str
    target: float | None
    log2_size: int = 20
    backward: bool = False

    def __str__(self) -> str:
        details = ", forward and backward" * self.backward
        return f"{self.function} {self.dtype}{details}" + f", 2^{self.log2_size}" * (
            self.log2_size != 20
        )


CASES = [
    Case("xlogy", "float32", 1.25),
    Case("xlogy", "float64", 2.75),
    Case("xlogy", "float16", 1.5),
    Case("xlogy", "bfloat16", 1.5),
    Case("xlog1py", "float32", 1.25),
    Case("entr", "float32", 1.25),
    Case("rel_entr", "float32", 1.25),
    Case("rel_entr", "float64", 3),
    Case("kl_div", "float32", None),
    Case("nextafter", "float32", 0.95),
    Case("nextafter", "float64", 0.95),
    Case("nextafter", "bfloat16", 2),
    Case("signbit", "float32", 0.95),
    Case("xlogy", "float32", 4, backward=True),
    Case("xlogy", "float32", 2, log2_size=24),
    Case("nextafter", "float32", 2, log2_size=24),
]


def inputs(size: int, dtype: str = "float32") -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.random(size) * (rng.random(size) >= 0.1)
    return [array(x, dtype), array(rng.uniform(0.01, 1.01, size), dtype)]


def measure(calls: Calls, rounds: int = ROUNDS) -> dict[str, float]:
    """The median seconds per call. In each round each contestant has a turn, in a new order."""

    def seconds(call: Callable[[], Any], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    repeats = {name: 1 + int(SECONDS_PER_TURN / seconds(call, 2)) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        for name in rng.permutation(list(calls)):
            samples[name].append(seconds(calls[name], repeats[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def with_backward(operands: list[np.ndarray]) -> Calls:
    ours = [tensor(x, grad=True) for x in operands]
    theirs = [TORCH.from_numpy(x).requires_grad_() for x in operands]
    our_g, their_g = tensor(operands[1]), TORCH.from_numpy(operands[1])
    return {
        OURS.name: lambda: paddle.grad(pn.xlogy(*ours), ours, our_g),
        TORCH.name: lambda: torch.autograd.grad(torch.xlogy(*theirs), theirs, their_g),
    }


def time_case(case: Case) -> dict[str, float]:
    operands = inputs(2**case.log2_size, case.dtype)
    if case.backward:
        return measure(with_backward(operands))
    arity = 1 if case.function in ("entr", "signbit") else 2
    calls = {
        each.name: each.bind(case.function, operands[:arity]) for each in (OURS, STOCK, *PEERS)
    }
    calls["paddle.add"] = STOCK.bind("add", operands)
    return measure({name: call for name, call in calls.items() if call})


def verdict(target: float | None, ratio: float, *, at_most: bool = False) -> str:
    if target is None:
        return ""
    met = ratio <= target if at_most else ratio >= target
    return f"{'≤' if at_most else '≥'} {target}" + " **missed**" * (not met)


def against_peers(times: dict[Case, dict[str, float]]) -> str:
    columns = [OURS.name, *(peer.name for peer in PEERS), STOCK.name, "paddle.add"]
    rows = []
    for case, seconds in times.items():
        ratio = (
            min(seconds[peer.name] for peer in PEERS if peer.name in seconds) / seconds[OURS.name]
        )
        cells = [f"{seconds[name] * 1e3:.2f}" if name in seconds else "" for name in columns]
        rows.append([str(case), *cells, f"**{ratio:.2f}**", verdict(case.target, ratio)])
    return report.table(["ms per call", *columns, "fastest peer / ours", "target"], rows)


def xlogy_of(*operands: Any) -> Callable[[], Any]:
    converted = [tensor(x) if isinstance(x, np.ndarray) else x for x in operands]
    return lambda: pn.xlogy(*converted)


def patterns() -> list[list[str]]:
    x, y = (z.reshape(1024, 1024) for z in inputs(2**20))
    keep = np.random.default_rng(1).random(x.shape) < 0.5
    seconds = measure(
        {
            "plain": xlogy_of(x, y),
            "half of the pairs at (0, 0)": xlogy_of(x * keep, y * keep),
            "a row broadcast": xlogy_of(x, y[0]),
            "a column broadcast": xlogy_of(x, y[:, :1]),
            "a Python number for other": xlogy_of(x, 0.3),
            "a Python number for x": xlogy_of(0.3, y),
        }
    )
    plain = seconds.pop("plain")
    return [row(f"xlogy with {name} / plain", each / plain, 1.5) for name, each in seconds.items()]


def row(name: str, ratio: float, target: float | None, *, at_most: bool = True) -> list[str]:
    return [name, f"{ratio:.2f}", verdict(target, ratio, at_most=at_most)]


def overheads() -> list[list[str]]:
    one = inputs(1)
    calls = {name: OURS.bind(name, one) for name in ("xlogy", "nextafter")}
    seconds = measure(
        calls | {"signbit": OURS.bind("signbit", one[:1]), "add": STOCK.bind("add", one)}
    )
    add = seconds.pop("add")
    return [
        row(f"one-element {name} / paddle.add", each / add, 4) for name, each in seconds.items()
    ]


def threads() -> list[list[str]]:
    if len(CORES) < 2:
        return []

    def on(count: int, call: Callable[[], Any]) -> Callable[[], Any]:
        def run() -> None:
            paddle.base.core.set_num_threads(count)
            call()

        return run

    os.sched_setaffinity(0, CORES)
    large, small = xlogy_of(*inputs(2**20, "float64")), xlogy_of(*inputs(2**10, "float64"))
    a, b = (measure({"one": on(1, call), "two": on(2, call)}) for call in (large, small))
    paddle.base.core.set_num_threads(1)
    os.sched_setaffinity(0, CORES[:1])
    return [
        row("float64 xlogy, one thread / two", a["one"] / a["two"], 1.6, at_most=False),
        row("the same on 2^10 elements, two threads / one", b["two"] / b["one"], None),
    ]


def growth() -> list[list[str]]:
    small = inputs(10**7)
    calls = {"small": xlogy_of(*small), "large": xlogy_of(*(np.tile(x, 10) for x in small))}
    seconds = measure(calls, rounds=7)
    return [row("xlogy on 10^8 elements / on 10^7", seconds["large"] / seconds["small"], None)]


def plot(times: dict[Case, dict[str, float]]) -> None:
    figure, axes = plt.subplots(figsize=(8, 7.5), layout="constrained")
    for slot, peer in enumerate(PEERS):
        ratios = {
            i: t[peer.name] / t[OURS.name] for i, t in enumerate(times.values()) if peer.name in t
        }
        places = np.array(list(ratios)) + (slot - 1) * 0.26
        widths = np.array(list(ratios.values())) - 1
        axes.barh(places, widths, 0.24, left=1, label=peer.name, color=report.COLOURS[peer.name])
    axes.axvline(1, color=report.COLOURS["ours"])
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(times)), list(map(str, times)))
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over ours, on one core (to the right, we are faster)")
    axes.legend(loc="lower right")
    figure.savefig(report.DOCS / "performance.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update the docs page and its plot")
    write = parser.parse_args().write
    with pn.backend("native"):
        # Threads first: OpenMP keeps to the cores that were allowed when it first ran.
        checks = tqdm([threads, patterns, overheads, growth], "ourselves")
        rows = [each for check in checks for each in check()]
        times = {case: time_case(case) for case in tqdm(CASES, "peers")}
    ourselves = report.table(["time against time", "ratio", "target"], rows)
    text = "\n\n".join([report.machine(), against_peers(times), ourselves])
    print(text)
    if write:
        report.publish("performance.md", text)
        plot(times)


if __name__ == "__main__":
    main()
