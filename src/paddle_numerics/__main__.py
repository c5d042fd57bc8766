"""`python -m paddle_numerics info | build`."""

import argparse
import platform
import sys

import paddle

from . import __version__
from ._compat.mode import DYNAMIC
from ._dispatch import backend
from ._native import cache, cuda, libraries


def _path(device: str) -> str:
    choice = backend.choice.get()
    if choice == "portable":
        return "portable (PADDLE_NUMERICS_BACKEND is portable)"
    if choice == "auto" and device == "gpu":
        return "portable (the default for CUDA; backend('native') asks for the CUDA kernels)"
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
    except cache.BuildError as error:
        instruction_set = f"none ({error})"
    rows = {
        "paddle-numerics": __version__,
        "Paddle": paddle.__version__,
        "Python": platform.python_version(),
        "path on CPU": _path("cpu"),
        **({"path on CUDA": _path("gpu")} if paddle.is_compiled_with_cuda() else {}),
        "instruction set": instruction_set,
        "cache folder": cache.folder(),
    }
    for label, value in rows.items():
        print(f"{label + ':':17}{value}")
    return 0


def _build(*, with_cuda: bool) -> int:
    for library in [libraries.adapter, *[cuda.library] * with_cuda]:
        obstacle = library.obstacle()
        if obstacle or not library.loaded or not library.loaded.file:
            reason = obstacle or f"the cache, {cache.folder()}, cannot keep the result"
            print(f"paddle-numerics: the build failed: {reason}.", file=sys.stderr)
            return 1
        print(library.loaded.file)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m paddle_numerics")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, the path in use and why, and the cache")
    build = commands.add_parser("build", help="compile the native operators into the cache")
    build.add_argument("--cuda", action="store_true", help="also those for this machine's GPUs")
    arguments = parser.parse_args()
    return _info() if arguments.command == "info" else _build(with_cuda=arguments.cuda)


if __name__ == "__main__":
    sys.exit(main())
