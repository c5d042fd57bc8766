"""Runs code in another process, where a crash is a failed test and not the end of the run."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from benchmarks.ranks import environments

ROOT = Path(__file__).parents[2]

IMPORTS = "import numpy as np, paddle, paddle_numerics as pn\n"


def start(*arguments, cwd=ROOT, python_path=None, **variables):
    environment = {**os.environ, **variables}
    if python_path:
        paths = [str(python_path), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def _output_of(process):
    try:
        return process.communicate(timeout=600)  # only so that a hang ends
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGABRT)  # Paddle then prints the C++ stack of the hang.
        return process.communicate(timeout=60)
    finally:
        process.kill()


def finish(process, status=0):
    stdout, stderr = _output_of(process)
    assert process.returncode == status, f"{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def run_code(code, *arguments, imports=IMPORTS, **options):
    return run("-c", imports + textwrap.dedent(code), *arguments, **options)


def run_ranks(count, *arguments, **variables):
    ranks = [start(*arguments, **each, **variables) for each in environments(count)]
    # All at once, as a rank whose pipe is full would hold up the others.
    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        outputs = list(threads.map(_output_of, ranks))
    assert [rank.returncode for rank in ranks] == [0] * count, "\n".join(map("\n".join, outputs))
    assert all("finished" in stdout for stdout, _ in outputs)
