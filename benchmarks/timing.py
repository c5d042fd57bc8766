"""Times calls on one core, in interleaved rounds. Import it before JAX."""

import dataclasses
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from tests.support.arrays import array

# JAX sizes its thread pool from the cores that it may use when it starts.
CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[:1])

Calls = dict[str, Callable[[], Any]]

ROUNDS = 15
SECONDS_PER_TURN = 0.02


@dataclasses.dataclass(frozen=True)
class Ratio:
    """One figure over another, and what we aim for. The aim is printed, but is not for the docs."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    is_of_memory: bool = False

    def verdict(self) -> str:
        if self.at_least is None and self.at_most is None:
            return ""
        met = (self.at_least or 0) <= self.value <= (self.at_most or np.inf)
        return (f"≥ {self.at_least}" if self.at_least else f"≤ {self.at_most}") + " MISSED" * (
            not met
        )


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


def speed_up_of_two_threads(call: Callable[[], Any]) -> float:
    """Call this first: OpenMP keeps to the cores that were allowed when it first ran."""

    def on(count: int) -> Callable[[], Any]:
        def run() -> None:
            paddle.base.core.set_num_threads(count)
            call()

        return run

    os.sched_setaffinity(0, CORES)
    seconds = measure({"one": on(1), "two": on(2)})
    paddle.base.core.set_num_threads(1)
    os.sched_setaffinity(0, CORES[:1])
    return seconds["one"] / seconds["two"]


def peak_in_operands(call: Callable[[], Any], operand: paddle.Tensor) -> float:
    """The most that Paddle's allocator holds during the call, beyond what it held before."""
    core = paddle.base.core
    before = core.host_memory_stat_current_value("Allocated", 0)
    core.host_memory_stat_reset_peak_value("Allocated", 0)
    call()
    peak = core.host_memory_stat_peak_value("Allocated", 0)
    return (peak - before) / (operand.size * operand.element_size())
