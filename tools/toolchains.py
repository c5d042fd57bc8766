"""Fetches the wheel's compilers from conda-forge. As a program, it tells make of them."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build/wheel"

# The first that knows the chips after sm_90, so that every driver for those takes its PTX.
CUDA_VERSION = (12, 8)


def run(*command: object, **variables: object) -> None:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run([str(each) for each in command], check=True, env=environment)


def _fetched(program: Path, *packages: str) -> Path:
    if not program.exists():
        if not shutil.which("micromamba"):
            raise SystemExit(
                "This needs micromamba on the PATH, to fetch compilers from conda-forge. "
                "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
            )
        command = ["micromamba", "create", "--quiet", "--yes", "-p", program.parent.parent]
        subprocess.run([*command, "-c", "conda-forge", *packages], check=True, stdout=2)
    return program


def compiler(version: str) -> Path:
    """With an old C library, so that what it builds runs on old systems."""
    program = WORK / f"gcc-{version}/bin/x86_64-conda-linux-gnu-g++"
    return _fetched(program, f"gxx_linux-64={version}", "sysroot_linux-64=2.17")


def nvcc() -> Path:
    version = ".".join(map(str, CUDA_VERSION))
    parts = ("nvcc-impl", "cudart-static", "cuobjdump", "nvdisasm")
    return _fetched(
        WORK / f"cuda-{version}/bin/nvcc", *(f"cuda-{part}={version}" for part in parts)
    )


if __name__ == "__main__":
    print(f"NVCC={nvcc()} CXX={compiler('12')}")
