"""The short check of the CUDA kernels at first use, in a process whose end harms nobody."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, NamedTuple

# Before one step, the driver may have to compile a dtype's kernels for a new kind of GPU.
SECONDS_OF_SILENCE = 120

# By these the system or a person ends a process. They say nothing about our kernels.
_STOPPED = (-signal.SIGTERM, -signal.SIGINT, -getattr(signal, "SIGKILL", signal.SIGTERM))
_SHORTAGES = ("out of memory", "memoryerror", "busy or unavailable")
# These would refuse the check's NaNs, or reserve most of a GPU that the caller is using.
_UNWANTED_FLAGS = re.compile(
    r"FLAGS_(check_nan_inf|allocator_strategy|fraction_of_\w+_to_use|\w*gpu_memory_in_mb)", re.I
)
_MARK = "paddle-numerics: "


class Finding(NamedTuple):
    # "pass"; "failure", of a kernel; "error", in our Python; or "trouble", which may soon be over
    kind: str
    detail: str = ""


def tell(news: str) -> None:
    """In the process that checks: "ready", then "checking ...", and a verdict.

    That is "passed", "failed: ..." or "raised: ...".
    """
    print(f"\n{_MARK}{news}", flush=True)


def environment_for(device: str) -> dict[str, str]:
    """The caller's own, so that the check runs as the caller's program will."""
    kept = {name: value for name, value in os.environ.items() if not _UNWANTED_FLAGS.match(name)}
    kind, _, index = device.partition(":")
    return kept | {
        f"FLAGS_selected_{'gpu' if kind == 'cpu' else kind}s": index or "0",
        # The caller may have found this package by a change to sys.path.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONSAFEPATH": "1",
    }


def is_shortage(message: str) -> bool:
    return any(each in message.lower() for each in _SHORTAGES)


def finding_of(fault: str, *, has_raised: bool) -> Finding:
    """Says whose fault it is. A kernel that CUDA ends shows as an error too."""
    if is_shortage(fault):
        return Finding("trouble", fault)
    is_of_python = has_raised and "cuda error" not in fault.lower()
    return Finding("error" if is_of_python else "failure", fault)


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"


def _judge(status: int | None, output: str) -> Finding:
    lines = output.splitlines()
    news = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
    if "passed" in news and status == 0:
        return Finding("pass")
    ending = f"status {status}" if status is not None else f"no end in {SECONDS_OF_SILENCE} s"
    if "ready" not in news:  # nothing of ours had run
        errors = [line.strip() for line in lines if "Error" in line]
        return Finding("trouble", errors[-1][:300] if errors else f"{ending} at the start")
    verdict, _, detail = news[-1].partition(": ")
    if verdict not in ("failed", "raised"):
        detail = f'{ending}, after "{news[-1]}"'
    if is_shortage(output) or status in _STOPPED:
        return Finding("trouble", detail)
    return finding_of(detail, has_raised=verdict == "raised")


def _wait(process: "subprocess.Popen[bytes]", output: IO[str]) -> int | None:
    """Its status, or None once it has been silent for too long."""
    size, heard = 0, time.monotonic()
    while time.monotonic() - heard < SECONDS_OF_SILENCE:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(1)
        if size != (size := os.fstat(output.fileno()).st_size):
            heard = time.monotonic()
    return None


def run(device: str, library: Path) -> Finding:
    command = [sys.executable, "-m", "paddle_numerics._check.like_the_cpu", device, str(library)]
    try:
        # A file, as a process that hangs in the driver would never close a pipe.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment_for(device),
            )
            try:
                status = _wait(process, output)
            finally:
                process.kill()
            output.seek(0)
            return _judge(status, output.read())
    except OSError as error:
        return Finding("trouble", str(error))
