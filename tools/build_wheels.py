"""Leaves in dist/ the sdist, a pure wheel, and a manylinux wheel that needs no compiler.

The last holds the CPU kernels, the CUDA kernels, and an adapter for each of Paddle's lines.
Usage: python -m tools.build_wheels CUDA_LIBRARY CHIP..., with the chips that it was built for.
"""

import json
import os
import platform
import shutil
import sys
import tarfile
from pathlib import Path

from .toolchains import CUDA_VERSION, ROOT, WORK, compiler, run

DIST = ROOT / "dist"
PLATFORM = "manylinux_2_28_x86_64"

# Each adapter is built against the first release of its list, and serves these releases alone.
# Another's may load and then crash, so add a release only once `make test-wheel` passes on it.
RELEASES = json.loads((ROOT / "src/paddle_numerics/_runtime/paddle_releases.json").read_text())


def environment(name: str, *packages: str) -> Path:
    """The bin folder of a virtual environment."""
    folder = WORK / name
    if not (folder / "installed").exists():
        run(sys.executable, "-m", "venv", folder)
        run(
            folder / "bin/pip",
            "install",
            "--quiet",
            "--no-compile",
            "--disable-pip-version-check",
            *packages,
        )
        (folder / "installed").touch()
    return folder / "bin"


def paddle_environment(release: str) -> Path:
    return environment(f"paddle-{release}", f"paddlepaddle=={release}", "filelock", "setuptools")


def add_adapters(unpacked: Path) -> None:
    kernels, listing = unpacked / "paddle_numerics/_kernels", {}
    for line, commits in RELEASES.items():
        adapter = kernels / f"adapter-paddle{line}.so"
        # A newer compiler would need a newer libstdc++ than manylinux_2_28 has.
        python = paddle_environment(next(iter(commits))) / "python"
        variables = {"CXX": compiler("8.5"), "PYTHONPATH": unpacked, "PYTHONDONTWRITEBYTECODE": 1}
        run(python, ROOT / "tools/compile_adapter.py", adapter, "-s", **variables)
        adapter.with_suffix(".o").unlink()
        listing |= dict.fromkeys(commits.values(), adapter.name)
    (kernels / "adapters.json").write_text(json.dumps(listing, indent=2) + "\n")


def add_cuda(kernels: Path, library: str, chips: list[int]) -> None:
    shutil.copy(library, kernels / "libpn_cuda.so")
    listing = {"chips": chips, "version": 1000 * CUDA_VERSION[0] + 10 * CUDA_VERSION[1]}
    (kernels / "cuda.json").write_text(json.dumps(listing) + "\n")


def main(cuda_library: str, *chips: str) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SystemExit("The manylinux wheel is built on Linux, on x86-64.")
    tools = environment("tools", "auditwheel", "build", "patchelf", "wheel")
    build, stage = (tools / "python", "-m", "build"), WORK / "stage"
    for folder in (DIST, stage):
        shutil.rmtree(folder, ignore_errors=True)

    # The wheels are built from the sdist, which shows that it is complete.
    run(*build, "--sdist", "--outdir", DIST, ROOT)
    with tarfile.open(next(DIST.glob("*.tar.gz"))) as sdist:
        sdist.extractall(stage / "source")
    (source,) = (stage / "source").iterdir()
    run(*build, "--wheel", "-Cwheel.cmake=false", "--outdir", DIST, source)
    run(*build, "--wheel", "--outdir", stage / "plain", source, CXX=compiler("12"))

    run(tools / "wheel", "unpack", "--dest", stage / "unpacked", *(stage / "plain").iterdir())
    (unpacked,) = (stage / "unpacked").iterdir()
    add_adapters(unpacked)
    add_cuda(unpacked / "paddle_numerics/_kernels", cuda_library, sorted(map(int, chips)))
    for library in unpacked.rglob("*.so"):
        run(tools / "patchelf", "--remove-rpath", library)  # the compiler's own folder
    run(tools / "wheel", "pack", "--dest-dir", stage, unpacked)
    # These are loaded before the adapter is. auditwheel fails if anything else is too new.
    loaded = ("libphi_core.so", "libphi.so", "libcommon.so", "libiomp5.so", "libpn_kernels.so")
    run(
        *(tools / "auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", DIST),
        *(f"--exclude={name}" for name in loaded),
        *stage.glob("*.whl"),
        PATH=f"{tools}{os.pathsep}{os.environ['PATH']}",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
