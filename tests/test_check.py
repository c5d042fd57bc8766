"""`python -m paddle_numerics check`, and what a pass of the CUDA kernels changes."""

import ctypes
import types

import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics import __main__ as command_line
from paddle_numerics._check import bounds, report
from paddle_numerics._compat.mode import DYNAMIC
from paddle_numerics._dispatch import backend
from paddle_numerics._native import cache, cuda, cuda_build, libraries

from .logit_table import LOGIT_TABLE, RELATIVE_BOUNDS
from .processes import run
from .table import TABLE


def test_it_holds_every_function_to_the_bounds_of_the_tests():
    assert set(bounds.FUNCTIONS) == {row.name for row in (*TABLE, *LOGIT_TABLE)}
    assert {row.name: (row.arity, *row.bounds) for row in TABLE if row.bounds} == bounds.ELEMENTWISE
    for (path, dtype), bound in RELATIVE_BOUNDS.items():
        assert bounds.RELATIVE[dtype][path == "portable"] == bound


@pytest.mark.slow
def test_it_passes_with_only_our_own_dependencies(tmp_path):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['mpmath', 'scipy', 'ml_dtypes']))"
    (tmp_path / "sitecustomize.py").write_text(blocked)
    output = run("-m", "paddle_numerics", "check", python_path=tmp_path).stdout
    assert output.count(" ok ") == 2 * len(bounds.FUNCTIONS)


SABOTAGE = """
import os, paddle
from paddle_numerics._compat import private
real = private.run_operator

def run(name, *arguments):
    if name == "pn_entr":
        os.abort()
    if name == "pn_xlog1py":
        name = "pn_xlogy"
    return real(name, *arguments)

private.run_operator = run
"""


@pytest.mark.slow
def test_it_fails_on_a_wrong_kernel_and_on_a_crash(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    output = run("-m", "paddle_numerics", "check", status=1, python_path=tmp_path).stdout
    cells = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line.strip()}
    assert [cells[name][0] for name in ("xlogy", "xlog1py", "entr")] == ["ok", "FAILED", "not"]
    assert "native on cpu: the process ended with status -6 in entr, float16" in output


@pytest.fixture
def machine(tmp_path, monkeypatch, native):
    """One with a GPU and an nvcc, both played by this test."""
    state = types.SimpleNamespace(gpu="A100", nvcc="13.0", failures=[], nvcc_runs=0)

    def nvcc_version():
        state.nvcc_runs += 1
        return state.nvcc

    def restart():
        monkeypatch.setattr(cuda, "library", libraries.Library(cuda._load))
        cuda.is_proven.cache_clear()
        state.nvcc_runs = 0

    def build():
        restart()
        return command_line._build(with_cuda=True)

    def default_is_native():
        restart()
        with pn.backend("auto"):
            answer = backend.is_native(DYNAMIC, "gpu:0")
        assert state.nvcc_runs == 0
        return answer

    monkeypatch.setenv("PADDLE_NUMERICS_CACHE", str(tmp_path))
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(paddle.device.cuda, "get_device_name", lambda _: state.gpu)
    monkeypatch.setattr(paddle.device.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(cuda_build, "find_nvcc", lambda: state.nvcc)
    monkeypatch.setattr(cuda_build, "nvcc_version", nvcc_version)
    monkeypatch.setattr(cuda_build, "build_library", lambda file: file.write_text(state.nvcc))
    entry = types.SimpleNamespace(pn_run_on_paddle_stream=ctypes.c_void_p())
    monkeypatch.setattr(cache, "open_library", lambda _: entry)
    monkeypatch.setattr(report, "run", lambda *_: report.Outcome("", {}, state.failures))
    state.build, state.default_is_native, state.restart = build, default_is_native, restart
    yield state
    cuda.is_proven.cache_clear()


def test_cuda_is_native_by_default_only_after_a_pass(machine):
    assert not machine.default_is_native()
    assert machine.build() == 0
    assert machine.default_is_native()
    machine.failures = ["wrong"]
    assert machine.build() == 1
    assert not machine.default_is_native()


def test_a_record_for_another_gpu_is_ignored(machine):
    machine.build()
    machine.gpu = "A30"
    assert not machine.default_is_native()


def test_a_record_for_another_library_is_ignored(machine, monkeypatch):
    machine.build()
    file = cuda.library.loaded.file
    cache._publish(file, lambda built: built.write_text("other code"))
    assert not machine.default_is_native()
    machine.build()
    monkeypatch.setattr(paddle.version, "commit", "another")
    assert not machine.default_is_native()


def test_another_nvcc_gets_a_build_of_its_own_and_none_is_needed_for_a_cached_one(
    machine, tmp_path
):
    machine.build()
    machine.nvcc = "12.6"
    machine.restart()
    assert not cuda.library.obstacle()
    assert len(list(tmp_path.glob("cuda-*.so"))) == 2
    assert not cuda.is_proven("gpu:0")  # the one in use has not been checked
    machine.nvcc = None
    machine.restart()
    assert not cuda.library.obstacle()


def test_native_asks_for_no_nvcc_while_the_tensors_are_on_the_cpu(machine, monkeypatch):
    machine.restart()
    monkeypatch.setattr(backend, "IS_CPU_BUILD", False)
    monkeypatch.setattr(paddle, "get_device", lambda: "gpu:0")
    with pn.backend("native"):
        assert pn.entr(paddle.ones([1])).item() == 0
    assert machine.nvcc_runs == 0


@pytest.mark.parametrize(
    ("message", "cure"),
    [
        (
            "nvcc fatal   : Unsupported gpu architecture 'compute_61'",
            "sm_61.*an older CUDA toolkit",
        ),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_130'", "a newer CUDA toolkit"),
        ("error: #error -- unsupported GNU version!", "Set CXX to an older one"),
        ("error: cuda_runtime.h: No such file", "a complete CUDA toolkit"),
    ],
)
def test_a_failure_of_nvcc_names_its_cure(message, cure, tmp_path, monkeypatch):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(
        f'#!/bin/sh\n[ "$1" = --list-gpu-arch ] && echo compute_75 compute_90 && exit\n'
        f'echo "{message}" >&2\nexit 1\n'
    )
    nvcc.chmod(0o755)
    monkeypatch.setattr(cuda_build, "find_nvcc", lambda: str(nvcc))
    with pytest.raises(cache.BuildError, match=cure):
        cuda_build.compile_branch(tmp_path / "branch.o")
