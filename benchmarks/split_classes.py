"""KL on two CPU ranks that share a vocabulary: with `group`, and by gathering the whole rows."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import paddle
import paddle.distributed as dist

import paddle_numerics as pn
from tests.support.peak_memory import peak_of

from .ranks import environments

ROWS, CLASSES, RANKS = 128, 151_936, 2


def _ways() -> dict[str, Callable[[], None]]:
    group, rank = dist.get_group(0), dist.get_rank()
    paddle.seed(rank)
    p, noise = paddle.randn([ROWS, CLASSES // RANKS]) * 3, paddle.randn([ROWS, CLASSES // RANKS])
    q = p + noise
    q.stop_gradient = False

    def whole(x: paddle.Tensor) -> paddle.Tensor:
        slices: list[paddle.Tensor] = []
        dist.all_gather(slices, x.detach(), group)
        return paddle.concat([*slices[:rank], x, *slices[rank + 1 :]], -1)

    def step(result: paddle.Tensor) -> None:
        paddle.grad(result, q)

    rows = [ROWS // RANKS, CLASSES]
    return {
        "by classes, with `group`": lambda: step(pn.kl_from_logits(p, q, group=group)),
        "by classes, gathered": lambda: step(pn.kl_from_logits(whole(p), whole(q))),
        "by rows, with no exchange": lambda: step(
            pn.kl_from_logits(p.reshape(rows), q.reshape(rows))
        ),
    }


def _as_a_rank() -> None:
    dist.init_parallel_env()
    ways = _ways()
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(9):
        for name, call in ways.items():
            dist.barrier()
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    size = 4 * ROWS * CLASSES // RANKS
    figures = {
        name: [statistics.median(seconds[name]), peak_of(ways[name]) / size] for name in ways
    }
    print(json.dumps(figures))


def figures(cores: list[int]) -> dict[str, list[float]]:
    """For each way: the first rank's seconds, and its peak memory in slices."""
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=os.environ | each,
            stdout=subprocess.PIPE,
            text=True,
        )
        for each in environments(RANKS)
    ]
    for rank, core in zip(ranks, cores, strict=False):
        os.sched_setaffinity(rank.pid, [core])
    outputs = [rank.communicate()[0] for rank in ranks]
    assert not any(rank.returncode for rank in ranks)
    found: dict[str, list[float]] = json.loads(outputs[0].splitlines()[-1])
    return found


if __name__ == "__main__":
    _as_a_rank()
