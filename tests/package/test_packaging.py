"""Each way to install, outside the checkout. `make test-wheel` first fills dist/."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.c_interface import VALUE, Library, memory_of_array
from tools.build_wheels import DIST, RELEASES, environment, paddle_environment
from tools.toolchains import nvcc

from ..stand_in.machines import Machine
from ..support.processes import ROOT, run

pytestmark = pytest.mark.wheel

PROGRAM = ROOT / "tests/programs/installed.py"
NEWEST = [next(iter(releases)) for releases in RELEASES.values()]
EVERY = [release for releases in RELEASES.values() for release in releases]


def call(*command, folder, status=0, **variables):
    """With no compiler to be found."""
    bare = {"PATH": str(folder / "bin"), "HOME": str(folder), "PYTHONPATH": str(folder / "site")}
    pip = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_"))}
    done = subprocess.run(
        command, cwd=folder, env=pip | bare | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def pip_install(what, folder, **options):
    command = (
        environment("tools") / "python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-cache-dir",
    )
    return call(
        *command, "--target", folder / "site", what, folder=folder, HOME=str(Path.home()), **options
    )


def the(pattern):
    (file,) = DIST.glob(pattern)
    return file


def use(release, folder, *arguments, **options):
    python = paddle_environment(release) / "python"
    done = call(
        python, "-W", "always::RuntimeWarning", PROGRAM, *arguments, folder=folder, **options
    )
    warnings = [line for line in done.stderr.splitlines() if "Warning: paddle-numerics" in line]
    return json.loads(done.stdout.splitlines()[-1]), warnings


@pytest.mark.parametrize("release", EVERY if os.environ.get("EVERY_PADDLE") else NEWEST)
def test_the_wheel_is_native_at_once_and_gives_a_source_builds_bits(release, tmp_path):
    pip_install(the("*manylinux_2_28_x86_64.whl"), tmp_path)
    found, warnings = use(release, tmp_path)
    assert (found["path"], warnings) == ("native", [])
    assert not found["has loaded cuda"]
    assert found["file"].startswith(str(tmp_path))
    assert not (tmp_path / ".cache/paddle-numerics").exists()
    assert found["digest"] == json.loads(run(PROGRAM).stdout.splitlines()[-1])["digest"]


def test_a_cuda_build_of_a_listed_paddle_needs_no_compiler(tmp_path):
    pip_install(the("*manylinux*.whl"), tmp_path)
    code = """
import paddle
paddle.base.core.is_compiled_with_cuda = lambda: True
assert paddle.is_compiled_with_cuda()
from paddle_numerics._runtime import libraries
print(libraries.adapter.obstacle(), libraries.adapter.loaded.file.name)
"""
    done = call(paddle_environment(NEWEST[0]) / "python", "-c", code, folder=tmp_path)
    assert done.stdout.split() == ["None", "adapter-paddle3.2.so"]


def test_the_wheels_cuda_library_stands_alone_and_has_the_chips_that_it_lists(tmp_path):
    assert the("*manylinux*.whl").stat().st_size <= 30e6
    zipfile.ZipFile(the("*manylinux*.whl")).extractall(tmp_path)
    library = tmp_path / "paddle_numerics/_kernels/libpn_cuda.so"
    chips = json.loads(library.with_name("cuda.json").read_text())["chips"]

    def listed(pattern, *command):
        return set(re.findall(pattern, subprocess.check_output([*command, library], text=True)))

    cuobjdump = nvcc().with_name("cuobjdump")
    assert listed(r"sm_(\d+)", cuobjdump, "--list-elf") == set(map(str, chips))
    assert listed(r"sm_(\d+)", cuobjdump, "--list-ptx") == {str(max(chips))}
    assert listed(r" [TW] (\w+)", "nm", "-D", "--defined-only") - {"_init", "_fini"} == {
        "pn_cuda_prepare",
        "pn_cuda_run",
        "pn_cuda_prepare_rows",
        "pn_cuda_run_rows",
        "pn_cuda_run_tile",
    }
    assert not listed(r"(?i)paddle|phi|cuda", "nm", "-D", "--undefined-only")
    system = {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++"}
    assert listed(r"NEEDED +(lib[^.]+)", "objdump", "-p") <= system

    # It loads with no driver, and a launch then fails with CUDA's own words.
    x = np.ones(3, "f4")
    memory = memory_of_array(x)
    launch = Library(library, lambda _: memory).bind("entr", [memory] * 2, {VALUE: memory})
    if not shutil.which("nvidia-smi"):
        with pytest.raises(RuntimeError, match="CUDA"):
            launch(0)


# The kernels take minutes to compile, and `make wheel` has done that. For their files this nvcc
# only checks the options and finds the headers. It compiles the rest, and links, as usual.
REUSING_NVCC = """#!/bin/bash
source=${{@: -3:1}} output=${{@: -1}}
case $source in */elementwise/*.cu|*/rows/*.cu)
  {nvcc} "${{@:1:$#-4}}" -M "$source" >/dev/null || exit
  exec cp {objects}/"${{source#*/_kernels/}}".o "$output"
esac
exec {nvcc} "$@"
"""


def test_a_source_install_builds_its_cuda_library(tmp_path, native):
    machine = Machine(tmp_path)
    with zipfile.ZipFile(the("*manylinux*.whl")) as wheel:
        chips = json.loads(wheel.read("paddle_numerics/_kernels/cuda.json"))["chips"]
    objects = ROOT / "build/wheel" / "_".join(["sm", *map(str, sorted(chips))])
    (wrapper := tmp_path / "bin/nvcc").write_text(REUSING_NVCC.format(nvcc=nvcc(), objects=objects))
    wrapper.chmod(0o755)
    code = """
from paddle_numerics._runtime import cuda_library
print(cuda_library.library.obstacle(), bool(cuda_library.library.loaded.handle.pn_cuda_run))
"""
    assert machine.use(code)[0] == ["None", "True"]


def test_an_unlisted_paddle_gets_no_prebuilt_adapter(tmp_path):
    pip_install(the("*manylinux*.whl"), tmp_path)
    found, (warning,) = use(NEWEST[0], tmp_path, "another commit")
    assert found["path"] == "portable"
    assert "no C++ compiler was found" in warning
    assert (
        use(NEWEST[0], tmp_path, "another commit", PATH=os.environ["PATH"])[0]["path"] == "native"
    )


@pytest.mark.parametrize("pattern", ["*-py3-none-any.whl", "*.tar.gz"])
def test_without_a_compiler_it_installs_and_says_what_would_cure_it(pattern, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uname").symlink_to(shutil.which("uname"))
    pip_install(the(pattern), tmp_path)
    assert (tmp_path / "site/paddle_numerics/py.typed").exists()
    found, (warning,) = use(NEWEST[0], tmp_path)
    assert found["path"] == "portable"
    assert "installed without its kernels" in warning
    assert "--no-cache-dir" in warning


def test_a_compile_error_fails_the_install(tmp_path):
    with tarfile.open(the("*.tar.gz")) as sdist:
        sdist.extractall(tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()
    (source / "csrc/pn_kernels.h").write_text("#error out of cheese\n")
    done = pip_install(source, tmp_path, status=1, PATH=os.environ["PATH"])
    assert "out of cheese" in done.stdout + done.stderr


def test_the_pure_wheel_holds_nothing_compiled():
    assert not [name for name in zipfile.ZipFile(the("*-any.whl")).namelist() if "_kernels" in name]


def test_make_wheel_says_that_it_needs_micromamba(tmp_path):
    copy = shutil.copytree(ROOT / "tools", tmp_path / "tools")
    done = call(sys.executable, copy / "toolchains.py", folder=tmp_path, status=1)
    assert "needs micromamba" in done.stderr
