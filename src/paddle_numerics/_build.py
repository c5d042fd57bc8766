"""Compiles the adapter and the CUDA library against the Paddle that is installed.

Paddle has no stable C++ interface, so neither can be shipped in a wheel.
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import paddle

from ._cache import BuildError

PADDLE_LIBRARIES = Path(paddle.__file__).parent / "libs"
OPENMP = PADDLE_LIBRARIES / "libiomp5.so"

# As for the CPU kernels, each rounding must be the one that is written.
CUDA_FLAGS = ["-std=c++17", "-O3", "--fmad=false", "--ftz=false", "--prec-div=true"]


def kernels_folder() -> Path:
    # An editable install keeps what was compiled apart from the Python files.
    for root in sys.modules["paddle_numerics"].__path__:
        if Path(root, "_kernels", "libpn_kernels.so").exists():
            return Path(root, "_kernels")
    raise BuildError("the kernel library is missing. Install the package with pip")


def library_name(stem: str) -> str:
    """A file name that changes with everything that the library depends on."""
    version = paddle.version
    system = (version.commit, version.cuda(), platform.machine(), platform.libc_ver())
    digest = hashlib.sha256(repr(system).encode() + Path(__file__).read_bytes())
    for source in sorted(kernels_folder().rglob("*")):
        if source.suffix in (".h", ".cc", ".cu"):
            digest.update(source.read_bytes())
    return f"{stem}-paddle{paddle.__version__}-{digest.hexdigest()[:16]}.so"


def _compiler() -> list[str]:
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


def _nvcc() -> str:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    if found := shutil.which("nvcc") or shutil.which("nvcc", path=f"{home}/bin"):
        return found
    raise BuildError("nvcc was not found. Install the CUDA toolkit, or set CUDA_HOME")


def _run(*arguments: object) -> None:
    command = [str(argument) for argument in arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(f"{command[0]} does not run ({error}). Set CXX to a compiler") from error
    if done.returncode != 0:
        lines = done.stderr.strip().splitlines()
        gist = "\n".join(([line for line in lines if "error" in line] or lines)[:5])
        raise BuildError(
            f"{command[0]} failed with status {done.returncode}:\n{gist}\n"
            "Set CXX to a working C++17 compiler"
        )


def _announce(what: str) -> None:
    message = f"paddle-numerics: compiling {what} for Paddle {paddle.__version__} (once)"
    print(message, file=sys.stderr, flush=True)


def _paddle_link_flags() -> list[str]:
    # There is no run-time search path: the libraries are loaded first, and are found by name. A
    # cached build therefore serves every environment that has the same Paddle.
    names = ("phi_core", "phi_gpu", "phi", "common")
    present = [name for name in names if (PADDLE_LIBRARIES / f"lib{name}.so").exists()]
    return ["-shared", f"-L{PADDLE_LIBRARIES}", *(f"-l{name}" for name in present)]


def build_adapter(library: Path) -> None:
    compiler, compiled = _compiler(), library.with_suffix(".o")
    _announce("the native operators")
    source = kernels_folder() / "paddle" / "adapter.cc"
    # Only Paddle's OpenMP is linked. The compiler's own would hang in a forked worker.
    threads = OPENMP.exists()
    _run(
        *(*compiler, "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", *["-fopenmp"] * threads),
        *("-I", kernels_folder(), "-isystem", paddle.sysconfig.get_include()),
        *("-c", source, "-o", compiled),
    )
    _run(
        *(*compiler, compiled, "-o", library, *_paddle_link_flags(), *["-liomp5"] * threads),
        *("-L", kernels_folder(), "-lpn_kernels", "-ldl", "-Wl,-z,now", "-Wl,--no-undefined"),
    )


def cuda_architectures() -> list[str]:
    """nvcc's flags for the GPUs of this machine."""
    devices = range(paddle.device.cuda.device_count())
    found = {"{}{}".format(*paddle.device.cuda.get_device_capability(i)) for i in devices}
    return [f"-gencode=arch=compute_{code},code=sm_{code}" for code in sorted(found)]


def _run_nvcc(*arguments: object) -> None:
    # nvcc takes a bare program, and finds one itself if CXX is more than that.
    compiler = _compiler()
    host = ["-ccbin", *compiler] if len(compiler) == 1 else []
    _run(
        *(_nvcc(), *host, *CUDA_FLAGS, "-Xcompiler=-fPIC,-fvisibility=hidden"),
        *("-I", kernels_folder(), *arguments),
    )


def compile_cuda_branch(compiled: Path) -> None:
    headers = ("-DPADDLE_WITH_CUDA", "-isystem", paddle.sysconfig.get_include())
    _run_nvcc(*headers, "-c", kernels_folder() / "paddle" / "cuda_branch.cu", "-o", compiled)


def build_cuda(library: Path) -> None:
    branch = library.with_suffix(".o")
    compile_cuda_branch(branch)
    _announce("the CUDA kernels")
    _run_nvcc(
        *(*cuda_architectures(), kernels_folder() / "cuda" / "launch.cu", branch, "-o", library),
        *(*_paddle_link_flags(), "-Xlinker=--exclude-libs,ALL,-z,now"),
    )
