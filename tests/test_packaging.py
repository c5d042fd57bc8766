"""Each way to install, outside the checkout. `make test-wheel` first fills dist/."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tools.build_wheels import DIST, RELEASES, environment, paddle_environment

from .processes import ROOT, run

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
    assert found["file"].startswith(str(tmp_path))
    assert not (tmp_path / ".cache/paddle-numerics").exists()
    assert found["digest"] == json.loads(run(PROGRAM).stdout.splitlines()[-1])["digest"]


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
    done = call(sys.executable, ROOT / "tools/build_wheels.py", folder=tmp_path, status=1)
    assert "needs micromamba" in done.stderr
