"""Runs the cases in a process for each path and device, so that a crash can be reported."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._compat.dtypes import FLOATS
from .._declarations import FUNCTIONS
from .._runtime.self_check import environment_for

RAISED = "raised "  # It starts the description of an error, as opposed to a wrong value.
LINEAR_LOGITS = "LinearLogits"
OF_STREAMS = ("a second stream", "a CUDA graph")


class Outcome(NamedTuple):
    title: str
    functions: tuple[str, ...]
    shares: dict[tuple[str, str], float]  # the largest error over its bound, by function and dtype
    failures: list[str]


def functions_of(backend: str, device: str) -> tuple[str, ...]:
    """What is checked of a path."""
    on_our_kernels = backend == "native" and device != "cpu"
    return (*FUNCTIONS, LINEAR_LOGITS, *OF_STREAMS) if on_our_kernels else tuple(FUNCTIONS)


def run(backend: str, device: str, cuda_library: Path | None = None) -> Outcome:
    outcome = Outcome(f"{backend} on {device}", functions_of(backend, device), {}, [])
    command = [sys.executable, "-m", f"{__package__}.cases", backend, device]
    command += [str(cuda_library)] if cuda_library else []
    print(f"checking {outcome.title} ", end="", file=sys.stderr, flush=True)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as messages,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            text=True,
            env=environment_for(device),
        ) as process,
    ):
        for line in process.stdout or ():
            if line.startswith('["'):  # Paddle prints here too
                name, dtype, share, place = json.loads(line)
                outcome.shares[name, dtype] = share
                if share > 1:
                    outcome.failures.append(f"{name}, {dtype}: {place}")
                print("." if share <= 1 else "F", end="", file=sys.stderr, flush=True)
        missing = [
            f"{name}, {dtype}"
            for name in outcome.functions
            for dtype in FLOATS
            if (name, dtype) not in outcome.shares
        ]
        if process.wait() or missing:
            messages.seek(0)
            when = f"in {missing[0]}" if missing else "at its end"
            last = "\n".join(messages.read().strip().splitlines()[-8:])
            outcome.failures.append(
                f"the process ended with status {process.returncode} {when}:\n{last}"
            )
    print(file=sys.stderr)
    return outcome


def _cell(outcome: Outcome, name: str) -> str:
    if name not in outcome.functions:
        return "-"
    shares = [outcome.shares.get((name, dtype)) for dtype in FLOATS]
    worst = max((share for share in shares if share is not None), default=0)
    return "FAILED" if worst > 1 else "not run" if None in shares else f"ok {worst:.0%}"


def show(outcomes: Sequence[Outcome]) -> None:
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.functions)
    rows = [["largest error / bound", *(outcome.title for outcome in outcomes)]]
    rows += [[name, *(_cell(outcome, name) for outcome in outcomes)] for name in names]
    width = 2 + max(len(cell) for row in rows for cell in row)
    for row in rows:
        print("".join(cell.ljust(width) for cell in row).rstrip())
    failures = [f"{outcome.title}: {each}" for outcome in outcomes for each in outcome.failures]
    print("\n".join(failures) or "Everything is within its bounds.")
