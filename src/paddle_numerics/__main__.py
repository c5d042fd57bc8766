"""`python -m paddle_numerics info | build | check`."""

import argparse
import contextlib
import platform
import sys

import paddle

from . import __version__
from ._check import report
from ._compat.mode import DYNAMIC
from ._dispatch import backend
from ._native import cache, cuda, libraries


def _gpus() -> list[str]:
    """One of each kind."""
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    return sorted(
        {paddle.device.cuda.get_device_name(i): f"gpu:{i}" for i in reversed(range(count))}.values()
    )


def _path(device: str) -> str:
    choice = backend.choice.get()
    if choice == "portable":
        return "portable (PADDLE_NUMERICS_BACKEND is portable)"
    if choice == "auto" and device != "cpu" and not cuda.is_proven(device):
        return "portable (`python -m paddle_numerics build --cuda` has not passed on this GPU)"
    if choice == "auto" and (obstacle := libraries.adapter.obstacle()):
        return f"portable ({obstacle})"
    try:
        backend.is_native(DYNAMIC, device)
    except (RuntimeError, ValueError) as error:
        return f"none ({error})"
    return f"native (the backend is {choice}, and the operators have loaded)"


def _info() -> int:
    try:
        instruction_set = libraries.instruction_set()
    except cache.BuildError:
        instruction_set = "none"
    rows = {
        "paddle-numerics": __version__,
        "Paddle": paddle.__version__,
        "Python": platform.python_version(),
        "system": f"{platform.system()} on {platform.machine()}",
        "path on CPU": _path("cpu"),
        **{f"path on {gpu}": _path(gpu) for gpu in _gpus()},
        "instruction set": instruction_set,
        "cache folder": cache.folder(),
    }
    for label, value in rows.items():
        print(f"{label + ':':17}{value}")
    return 0


def _conclude(outcomes: list[report.Outcome]) -> int:
    report.show(outcomes)
    return int(any(outcome.failures for outcome in outcomes))


def _check_cuda(gpu: str) -> report.Outcome:
    outcome = report.run("native", gpu)
    # A pass makes the kernels the default only by way of `build`, but a failure counts at once.
    if outcome.failures:
        with contextlib.suppress(OSError):  # the cache may be read-only
            cuda.record(gpu, passed=False)
    return outcome


def _build(*, with_cuda: bool) -> int:
    for library in [libraries.adapter, *[cuda.library] * with_cuda]:
        obstacle = library.obstacle()
        if obstacle or not library.loaded or not library.loaded.file:
            reason = obstacle or f"the cache, {cache.folder()}, cannot keep the result"
            print(f"paddle-numerics: the build failed: {reason}.", file=sys.stderr)
            return 1
        print(library.loaded.file)
    if not with_cuda:
        return 0
    outcomes = {gpu: report.run("native", gpu) for gpu in _gpus()}
    for gpu, outcome in outcomes.items():
        cuda.record(gpu, passed=not outcome.failures)
    return _conclude(list(outcomes.values()))


def _check() -> int:
    _info()
    gpus = _gpus()
    outcomes = [report.run("portable", device) for device in ("cpu", *gpus)]
    if not libraries.adapter.obstacle():
        outcomes.insert(0, report.run("native", "cpu"))
        cuda.load_if_cached()
    if cuda.library.loaded:
        outcomes += map(_check_cuda, gpus)
    elif gpus:
        print("The CUDA kernels are not built, so they are not checked: see `build --cuda`.")
    return _conclude(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m paddle_numerics")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, the path in use and why, and the cache")
    build = commands.add_parser("build", help="compile the native operators into the cache")
    build.add_argument(
        "--cuda", action="store_true", help="also for this machine's GPUs, and check those"
    )
    commands.add_parser("check", help="hold every function to its bounds, on each path and device")
    arguments = parser.parse_args()
    if arguments.command == "build":
        return _build(with_cuda=arguments.cuda)
    return _info() if arguments.command == "info" else _check()


if __name__ == "__main__":
    sys.exit(main())
