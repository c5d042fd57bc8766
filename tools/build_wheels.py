"""Leaves in dist/ the sdist, a pure wheel, and a manylinux wheel that needs no compiler.

The last holds the kernels, and an adapter for each of Paddle's lines. Old compilers and an old C
library from conda-forge make them run on old systems.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK, DIST = ROOT / "build/wheel", ROOT / "dist"
PLATFORM = "manylinux_2_28_x86_64"

# Each adapter is built against the first release of its list, and serves these CPU builds alone.
# Another's may load and then crash, so add a release only once `make test-wheel` passes on it.
RELEASES = json.loads((ROOT / "tools/paddle_releases.json").read_text())


def run(*command: object, **variables: object) -> None:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run([str(each) for each in command], check=True, env=environment)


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


def compiler(version: str) -> Path:
    folder = WORK / f"gcc-{version}"
    program = folder / "bin/x86_64-conda-linux-gnu-g++"
    if not program.exists():
        packages = (f"gxx_linux-64={version}", "sysroot_linux-64=2.17")
        run(
            "micromamba", "create", "--quiet", "--yes", "-p", folder, "-c", "conda-forge", *packages
        )
    return program


def add_adapters(unpacked: Path, tools: Path) -> None:
    kernels, listing = unpacked / "paddle_numerics/_kernels", {}
    for line, commits in RELEASES.items():
        adapter = kernels / f"adapter-paddle{line}.so"
        # A newer compiler would need a newer libstdc++ than manylinux_2_28 has.
        python = paddle_environment(next(iter(commits))) / "python"
        variables = {"CXX": compiler("8.5"), "PYTHONPATH": unpacked, "PYTHONDONTWRITEBYTECODE": 1}
        run(python, ROOT / "tools/compile_adapter.py", "release", adapter, **variables)
        adapter.with_suffix(".o").unlink()
        listing |= dict.fromkeys(commits.values(), adapter.name)
    (kernels / "adapters.json").write_text(json.dumps(listing, indent=2) + "\n")
    for library in kernels.glob("*.so"):
        run(tools / "patchelf", "--remove-rpath", library)  # the compiler's own folder


def main() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SystemExit("The manylinux wheel is built on Linux, on x86-64.")
    if not shutil.which("micromamba"):
        raise SystemExit(
            "`make wheel` needs micromamba on the PATH, to fetch compilers from conda-forge. "
            "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
        )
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
    add_adapters(unpacked, tools)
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
    main()
