"""Compiles the CUDA library, for the GPUs of this machine."""

import os
import re
import shutil
from pathlib import Path

import paddle

from .build import announce, find_compiler, kernels_folder, paddle_link_flags, run
from .cache import BuildError

# As for the CPU kernels, each rounding must be the one that is written.
_FLAGS = ["-std=c++17", "-O3", "--fmad=false", "--ftz=false", "--prec-div=true"]


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("nvcc") or shutil.which("nvcc", path=f"{home}/bin")


def _nvcc() -> str:
    if found := find_nvcc():
        return found
    raise BuildError("nvcc was not found. Install the CUDA toolkit, or set CUDA_HOME")


def chips() -> list[int]:
    """The compute capabilities of this machine's GPUs: 80 for 8.0."""
    found = map(paddle.device.cuda.get_device_capability, range(paddle.device.cuda.device_count()))
    return sorted({10 * major + minor for major, minor in found})


def nvcc_version() -> str:
    return run(_nvcc(), "--version", cure=_cure)


def _cure(messages: str) -> str:
    if refused := re.search(r"Unsupported gpu architecture '\w+_(\d+)", messages):
        known = re.findall(r"compute_(\d+)", run(_nvcc(), "--list-gpu-arch", cure=lambda _: ""))
        too_old = int(refused[1]) < min(map(int, known), default=0)
        toolkit = "an older CUDA toolkit, 12 or 11.7" if too_old else "a newer CUDA toolkit"
        return (
            f"This nvcc does not know sm_{refused[1]}, one of this machine's GPUs. Put {toolkit} "
            "first on PATH, or hide that GPU with CUDA_VISIBLE_DEVICES"
        )
    if re.search(r"unsupported (GNU|clang) version", messages):
        return "This nvcc does not support the C++ compiler. Set CXX to an older one"
    return "Put a complete CUDA toolkit, 11.7 or later, first on PATH"


def _run_nvcc(*arguments: object) -> None:
    # nvcc takes a bare program, and finds one itself if CXX is more than that.
    compiler = find_compiler()
    host = ["-ccbin", *compiler] if len(compiler) == 1 else []
    run(
        *(_nvcc(), *host, *_FLAGS, "-Xcompiler=-fPIC,-fvisibility=hidden"),
        *("-I", kernels_folder(), *arguments),
        cure=_cure,
    )


def compile_branch(compiled: Path) -> None:
    headers = ("-DPADDLE_WITH_CUDA", "-isystem", paddle.sysconfig.get_include())
    _run_nvcc(*headers, "-c", kernels_folder() / "paddle" / "cuda_branch.cu", "-o", compiled)


def build_library(library: Path) -> None:
    branch = library.with_suffix(".o")
    compile_branch(branch)
    announce("the CUDA kernels")
    _run_nvcc(
        *(f"-gencode=arch=compute_{chip},code=sm_{chip}" for chip in chips()),
        *(kernels_folder() / "cuda" / "launch.cu", branch, "-o", library),
        *(*paddle_link_flags(), "-Xlinker=--exclude-libs,ALL,-z,now"),
    )
