"""Compiles the adapter against the Paddle that is installed, which has no stable C++ interface."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import paddle

from .cache import BuildError

PADDLE_LIBRARIES = Path(paddle.__file__).parent / "libs"
OPENMP = PADDLE_LIBRARIES / "libiomp5.so"

_SET_CXX = "Set CXX to a working C++17 compiler"


def kernels_folder() -> Path:
    # An editable install keeps what was compiled apart from the Python files.
    for root in sys.modules["paddle_numerics"].__path__:
        if Path(root, "_kernels", "libpn_kernels.so").exists():
            return Path(root, "_kernels")
    raise BuildError(
        "the package was installed without its kernels, as happens where there is no C++ compiler. "
        "Install the manylinux wheel; or install g++, and then the package again with "
        "`pip install --force-reinstall --no-deps --no-cache-dir`"
    )


def cache_key(stem: str, *also: object) -> str:
    """A name that changes with everything that a library depends on.

    The C library is not in it: a build runs on any newer one, and is redone where it does not load.
    """
    system = (paddle.version.commit, paddle.version.cuda(), platform.machine(), also)
    digest = hashlib.sha256(repr(system).encode())
    for source in (
        *sorted(kernels_folder().rglob("*")),
        *sorted(Path(__file__).parent.glob("*build.py")),
    ):
        if source.suffix in (".h", ".cc", ".cu", ".flags", ".py"):
            digest.update(source.read_bytes())
    return f"{stem}-paddle{paddle.__version__}-{digest.hexdigest()[:16]}"


def find_compiler() -> list[str]:
    if chosen := os.environ.get("CXX", "").strip():
        try:
            command = shlex.split(chosen)
        except ValueError:
            command = [chosen]
        if not shutil.which(command[0]):
            raise BuildError(f"CXX is {chosen!r}, which is no program. Set it to a C++ compiler")
        return command
    for name in ("g++", "c++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError(
        "no C++ compiler was found. Install g++, set CXX, or fill the cache ahead of time with "
        "`python -m paddle_numerics build`"
    )


def run(*arguments: object, cure: Callable[[str], str] = lambda _: _SET_CXX) -> str:
    """Returns the output. `cure` gives the advice for a failure, from its messages."""
    command = [str(argument) for argument in arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"{command[0]} does not run ({error}). {cure('')}") from error
    if done.returncode != 0:
        lines = done.stderr.strip().splitlines()
        gist = "\n".join(([line for line in lines if "error" in line] or lines)[:5])
        raise BuildError(
            f"{command[0]} failed with status {done.returncode}:\n{gist}\n{cure(done.stderr)}"
        )
    return done.stdout


def announce(what: str) -> None:
    message = f"paddle-numerics: compiling {what} for Paddle {paddle.__version__} (once)"
    print(message, file=sys.stderr, flush=True)


def _paddle_link_flags() -> list[str]:
    # There is no run-time search path: the libraries are loaded first, and are found by name. A
    # cached build therefore serves every environment that has the same Paddle.
    names = ("phi_core", "phi_gpu", "phi", "common")
    present = [name for name in names if (PADDLE_LIBRARIES / f"lib{name}.so").exists()]
    return ["-shared", f"-L{PADDLE_LIBRARIES}", *(f"-l{name}" for name in present)]


def build_adapter(library: Path) -> None:
    compiler, compiled = find_compiler(), library.with_suffix(".o")
    announce("the native operators")
    source = kernels_folder() / "paddle" / "adapter.cc"
    # Only Paddle's OpenMP is linked. The compiler's own would hang in a forked worker.
    threads = OPENMP.exists()
    run(
        *(*compiler, "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", *["-fopenmp"] * threads),
        *("-I", kernels_folder(), "-isystem", paddle.sysconfig.get_include()),
        *("-c", source, "-o", compiled),
    )
    run(
        *(*compiler, compiled, "-o", library, *_paddle_link_flags(), *["-liomp5"] * threads),
        *("-L", kernels_folder(), "-lpn_kernels", "-Wl,-z,now", "-Wl,--no-undefined"),
    )
