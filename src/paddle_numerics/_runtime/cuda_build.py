"""Compiles the CUDA library, for the GPUs of this machine."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import gpus
from .build import announce, find_compiler, kernels_folder, run
from .cache import BuildError


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("nvcc") or shutil.which("nvcc", path=f"{home}/bin")


def _nvcc() -> str:
    if found := find_nvcc():
        return found
    raise BuildError("nvcc was not found. Install the CUDA toolkit, or set CUDA_HOME")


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
    code = [f"-gencode=arch=compute_{chip},code=sm_{chip}" for chip in gpus.chips()]
    flags = (kernels_folder() / "cuda/nvcc.flags").read_text().split()
    run(_nvcc(), *host, *flags, *code, "-I", kernels_folder(), *arguments, cure=_cure)


def require_fitting_driver(version: str) -> None:
    """Machine code runs on any driver of its major version."""
    if release := re.search(r"release (\d+)", version):
        gpus.require_driver(1000 * int(release[1]), "this nvcc", ", or put an older one on PATH")


def build_library(library: Path) -> None:
    sources = sorted(kernels_folder().rglob("*.cu"))
    objects = [library.with_name(f"{index}.o") for index in range(len(sources))]
    announce("the CUDA kernels")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda source, to: _run_nvcc("-c", source, "-o", to), sources, objects))
    _run_nvcc("-shared", *objects, "-o", library)
