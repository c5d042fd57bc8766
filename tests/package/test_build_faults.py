"""The build and its cache under faults. Each must end in a rebuild, or in one clear warning."""

import os
import shutil
import signal
import time

import pytest

from paddle_numerics._runtime import build, libraries

from ..support.processes import IMPORTS, finish, run, run_code, start

pytestmark = pytest.mark.slow

USE = """
for _ in range(2):
    assert pn.xlogy(paddle.to_tensor([0.0, 2.0]), 0.0).tolist() == [0, -np.inf]
print("native" if pn._runtime.libraries.adapter.loaded else "portable")
"""
# With every warning shown, and not just the first of its kind.
COMMAND = ("-W", "always::RuntimeWarning", "-c", IMPORTS + USE)
NO_COMPILER = "/nowhere/g++"


def outcome(done):
    """The path, how many builds were announced, and our warnings."""
    lines = done.stderr.splitlines()
    warnings = [line for line in lines if "Warning: paddle-numerics" in line]
    return (
        done.stdout.strip(),
        sum("paddle-numerics: compiling" in line for line in lines),
        warnings,
    )


def use(cache, **variables):
    return outcome(run(*COMMAND, PADDLE_NUMERICS_CACHE=cache, **variables))


def script(file, body):
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)
    return file


@pytest.fixture
def stub(tmp_path_factory, native):
    """A compiler that gives the finished adapter at once. The first test uses a real one."""
    body = f"""
for word; do [ "$before" = -o ] && output=$word; before=$word; done
cp {libraries.adapter.loaded.file} "$output"
"""
    return script(tmp_path_factory.mktemp("stub") / "c++", body)


@pytest.fixture
def library(tmp_path, native):
    """The adapter, in a warm cache of this test's own."""
    (tmp_path / "cache").mkdir(0o755)
    return type(tmp_path)(shutil.copy(libraries.adapter.loaded.file, tmp_path / "cache"))


def test_eight_processes_on_a_cold_cache_build_once(tmp_path):
    racers = [start(*COMMAND, PADDLE_NUMERICS_CACHE=tmp_path / "new/cache") for _ in range(8)]
    outcomes = sorted(outcome(finish(racer)) for racer in racers)
    assert outcomes == [("native", 0, [])] * 7 + [("native", 1, [])]


def test_a_killed_build_is_cleared_away(tmp_path, stub):
    cache, started = tmp_path / "cache", tmp_path / "started"
    stalling = script(
        tmp_path / "c++", f'for last; do :; done; echo half > "$last"; touch {started}; sleep 200'
    )
    victim = start(*COMMAND, PADDLE_NUMERICS_CACHE=cache, CXX=stalling)
    while not started.exists() and victim.poll() is None:
        time.sleep(0.05)
    os.killpg(victim.pid, signal.SIGKILL)
    finish(victim, -signal.SIGKILL)
    assert list(cache.glob("*.build-*"))
    assert use(cache, CXX=stub) == ("native", 1, [])
    assert not list(cache.glob("*.build-*"))


def test_a_truncated_library_is_rebuilt(library, stub):
    library.write_bytes(library.read_bytes()[:9000])
    assert use(library.parent, CXX=stub) == ("native", 1, [])


def test_a_warm_cache_needs_no_compiler_and_no_writing(library):
    assert use(library.parent, CXX=NO_COMPILER) == ("native", 0, [])
    assert list(library.parent.iterdir()) == [library]


@pytest.mark.parametrize("level", ["file", "folder", "parent"])
def test_what_another_user_can_write_is_never_loaded(library, level):
    {"file": library, "folder": library.parent, "parent": library.parent.parent}[level].chmod(0o777)
    path, _, (warning,) = use(library.parent, CXX=NO_COMPILER)
    assert path == "portable"
    assert "CXX" in warning


def test_a_cache_of_another_user_is_not_used(library, stub):
    code = (
        "import os; user = os.geteuid(); stat = os.stat\n"
        + IMPORTS
        + """
def foreign(path, **options):
    fields = list(stat(path, **options))
    fields[4] = user + 1 if str(path).endswith("cache") else fields[4]
    return os.stat_result(fields)
type(pn._runtime.cache.folder()).stat = foreign
"""
        + USE
    )
    path, builds, (warning,) = outcome(
        run("-c", code, PADDLE_NUMERICS_CACHE=library.parent, CXX=stub)
    )
    assert (path, builds) == ("native", 1)
    assert f"another user can write to {library.parent}" in warning


@pytest.mark.parametrize("home", ["/proc/self", "/dev/null/home"], ids=["read-only", "missing"])
def test_an_unusable_home_folder(home, stub):
    # Set after the import, as Paddle itself cannot be imported without a home folder.
    code = f"import os; os.environ['HOME'] = {home!r}\n{USE}"
    path, builds, (warning,) = outcome(
        run_code(code, PADDLE_NUMERICS_CACHE=None, XDG_CACHE_HOME=None, CXX=stub)
    )
    assert (path, builds) == ("native", 1)
    assert home in warning
    assert "Set PADDLE_NUMERICS_CACHE" in warning


def test_no_compiler(tmp_path):
    path, builds, (warning,) = use(tmp_path, CXX=None, PATH="/nowhere")
    assert (path, builds) == ("portable", 0)
    assert "no C++ compiler was found. Install g++" in warning


def test_a_compiler_that_fails(tmp_path):
    failing = script(tmp_path / "c++", "echo 'error: out of cheese' >&2; exit 1")
    code = """
    try:
        with pn.backend("native"):
            pass
    except RuntimeError as error:
        assert "out of cheese" in str(error)
    else:
        raise SystemExit("native was granted")
    """
    done = run_code(code + USE.replace("\n", "\n    "), PADDLE_NUMERICS_CACHE=tmp_path, CXX=failing)
    path, builds, (warning,) = outcome(done)
    assert (path, builds) == ("portable", 1)
    assert "failed with status 1" in warning


def test_another_paddle_gets_a_build_of_its_own(library, stub):
    code = "paddle.version.commit = 'another'\n" + USE
    assert outcome(run_code(code, PADDLE_NUMERICS_CACHE=library.parent, CXX=stub)) == (
        "native",
        1,
        [],
    )
    assert len(list(library.parent.glob("*.so"))) == 2


def test_every_changed_source_changes_the_cache_key(tmp_path, monkeypatch):
    copy = shutil.copytree(build.kernels_folder(), tmp_path / "kernels")
    monkeypatch.setattr(build, "kernels_folder", lambda: copy)
    sources = [file for file in copy.rglob("*.*") if file.suffix not in (".so", ".json")]
    keys = {build.cache_key("adapter")}
    for source in sources:
        source.write_text(source.read_text() + "\n")
        keys.add(build.cache_key("adapter"))
    assert len(keys) == len(sources) + 1 > 10


def test_a_cache_serves_an_image_with_another_c_library(library):
    code = "import platform; platform.libc_ver = lambda: ('glibc', '9.99')\n" + USE
    done = run_code(code, PADDLE_NUMERICS_CACHE=library.parent, CXX=NO_COMPILER)
    assert outcome(done) == ("native", 0, [])


def test_a_paddle_that_lacks_the_private_apis():
    imports = (
        """
import paddle
del paddle._C_ops._run_custom_op, paddle.base.core.load_op_meta_info_and_register_op
del paddle.jit.marker.unified, paddle.jit.marker.force_dynamic
del paddle.jit.api._register_save_pre_hook
"""
        + IMPORTS
    )
    path, builds, (warning,) = outcome(run_code(USE, imports=imports))
    assert (path, builds) == ("portable", 0)
    assert "_run_custom_op" in warning
