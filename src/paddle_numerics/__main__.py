"""`python -m paddle_numerics info | build | check`."""

import argparse
import contextlib
import platform
import sys

import paddle

from . import __version__
from ._check import report
from ._core import backend
from ._runtime import cache, cuda, cuda_library, gpus, libraries
from ._runtime.self_check import Finding, finding_of, is_shortage


def _other_devices() -> list[str]:
    """The first XPU, and the first of each kind of custom device, such as Ascend's."""
    kinds = {name.partition(":")[0] for name in paddle.device.get_available_device() or []}
    has_xpu = paddle.is_compiled_with_xpu() and paddle.device.xpu.device_count() > 0
    return [
        f"{kind}:0" for kind in sorted((kinds | {"xpu"} if has_xpu else kinds) - {"cpu", "gpu"})
    ]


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
        "path on CPU": backend.describe("cpu"),
        **{f"path on {gpu}": backend.describe(gpu) for gpu in gpus.one_of_each_kind()},
        **{f"path on {each}": backend.describe(each) for each in _other_devices()},
        "instruction set": instruction_set,
        "cache folder": cache.folder(),
    }
    for label, value in rows.items():
        print(f"{label + ':':16} {value}")
    return 0


def _conclude(outcomes: list[report.Outcome]) -> int:
    report.show(outcomes)
    return int(any(outcome.failures for outcome in outcomes))


def _check_cuda(gpu: str, *, may_switch_on: bool) -> report.Outcome:
    """Records the loaded library's result. A failure counts, unless the GPU was only full."""
    loaded = cuda_library.library.loaded
    file = loaded.file if loaded else None
    outcome = report.run("native", gpu, file)
    faults = [
        finding_of(each.splitlines()[0], has_raised=f": {report.RAISED}" in each)
        for each in outcome.failures
        if not is_shortage(each)
    ]
    with contextlib.suppress(OSError):  # the cache may be read-only
        if file and faults:
            cuda.record(gpu, file, max(faults, key=lambda each: each.kind == "failure"))
        elif file and not outcome.failures and (may_switch_on or cuda_library.is_prebuilt(file)):
            cuda.record(gpu, file, Finding("pass"))
    return outcome


def _build(*, with_cuda: bool) -> int:
    for library in [libraries.adapter, *[cuda_library.library] * with_cuda]:
        obstacle = library.obstacle()
        if obstacle or not library.loaded or not library.loaded.file:
            reason = obstacle or f"the cache, {cache.folder()}, cannot keep the result"
            print(f"paddle-numerics: the build failed: {reason}.", file=sys.stderr)
            return 1
        print(library.loaded.file)
    if not with_cuda:
        return 0
    return _conclude([_check_cuda(gpu, may_switch_on=True) for gpu in gpus.one_of_each_kind()])


def _check() -> int:
    _info()
    devices = gpus.one_of_each_kind()
    outcomes = [report.run("portable", device) for device in ("cpu", *devices, *_other_devices())]
    if not libraries.adapter.obstacle():
        outcomes.insert(0, report.run("native", "cpu"))
    if devices and (obstacle := cuda_library.load_if_at_hand()):
        print(f"The CUDA kernels are not checked: {obstacle}.")
    else:
        outcomes += [
            _check_cuda(gpu, may_switch_on=False) for gpu in devices if cuda_library.serves(gpu)
        ]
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
