"""Which path a GPU gets, and the self-check at first use. The CPU plays the GPU."""

import re

import pytest

from paddle_numerics._check import report
from paddle_numerics._declarations import FUNCTIONS
from paddle_numerics._runtime import cache, cuda_build, gpus

from ..stand_in.machines import Machine, outcome

slow = pytest.mark.slow
NATIVE, PORTABLE = ["native"] * 2, ["portable"] * 2
AND_AGAIN = "print(path(), path()); restart(); print(path(), path())"


@pytest.fixture
def source(tmp_path, native):
    return Machine(tmp_path)


@pytest.fixture
def wheel(source):
    source.install_wheel()
    return source


@slow
def test_the_wheel_checks_itself_once_and_is_then_native(wheel):
    assert wheel.use("pn.entr(paddle.ones([1]))") == ([], [], 0)
    assert wheel.take_events() == []
    assert wheel.use(FLAGS_check_nan_inf=1) == (NATIVE, [], 1)
    assert wheel.take_events() == ["self-check", *["loaded libpn_cuda.so"] * 2]
    assert re.search(r"gpu:0: +native \(the wheel's kernels.*passed", wheel.command("info").stdout)
    assert wheel.take_events() == ["loaded libpn_cuda.so"]


@slow
def test_a_pass_holds_for_one_kind_of_gpu_one_library_and_one_driver(wheel):
    code = """
from paddle_numerics._runtime import self_check
self_check.run = lambda device, _: print(device) or self_check.Finding("pass")
assert {path(f"gpu:{i}") for i in range(3)} == {"native"}
"""
    wheel.settings["gpus"] = [["A100", 80], ["A100", 80], ["T4", 75]]
    assert wheel.use(code)[0] == ["gpu:0", "gpu:2"]
    assert wheel.use(code)[0] == []
    wheel.settings["driver"] = 12060
    assert wheel.use(code)[0] == ["gpu:0", "gpu:2"]
    with (wheel.folder / "kernels/libpn_cuda.so").open("ab") as file:
        file.write(b"other code")
    assert wheel.use(code)[0] == ["gpu:0", "gpu:2"]


@slow
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("wrong value", "xlog1py, float16: not the CPU's bits"),
        ("wrong gradient", "kl_div, float64: not the CPU's bits"),
        ("crash", 'status -11, after "checking entr, float16"'),
        ("error", "an illegal memory access"),
        ("hang", 'no end in 20 s, after "checking entr, float16"'),
    ],
)
def test_a_failure_is_recorded_and_each_process_warns_once(wheel, fault, named):
    wheel.settings["fault"] = fault
    hurry = "pn._runtime.self_check.SECONDS_OF_SILENCE = 20\n" * (fault == "hang")
    paths, warnings, checks = wheel.use(hurry + AND_AGAIN)
    assert (paths, len(warnings), checks) == (2 * PORTABLE, 2, 1)
    for warning in warnings:
        assert named in warning
        assert "run `python -m paddle_numerics check`, and report" in warning


@slow
@pytest.mark.parametrize("fault", ["busy", "full", "killed"])
def test_a_passing_trouble_is_tried_again(wheel, fault):
    wheel.settings["fault"] = fault
    paths, warnings, checks = wheel.use(AND_AGAIN)
    assert (paths, len(warnings), checks) == (2 * PORTABLE, 2, 2)
    assert "could not be checked just now" in warnings[0]


@slow
def test_a_hang_before_our_kernels_run_is_no_failure(wheel):
    wheel.settings["fault"] = "hang at the start"
    _, (warning,), _ = wheel.use("pn._runtime.self_check.SECONDS_OF_SILENCE = 2; path()")
    assert "just now (no end in 2 s at the start)" in warning
    wheel.settings["fault"] = None
    assert wheel.use() == (NATIVE, [], 1)


@slow
@pytest.mark.parametrize("fault", [None, "busy"])
def test_eight_ranks_at_once_check_once(wheel, fault):
    wheel.settings["fault"] = fault
    # Forked, which is quicker than eight imports, and makes them start together.
    code = """
import os
ranks = []
for _ in range(8):
    if not (rank := os.fork()):
        os.write(1, f"{path()}\\n".encode())
        os._exit(0)
    ranks.append(rank)
assert [os.waitpid(rank, 0)[1] for rank in ranks] == [0] * 8
"""
    paths, warnings, checks = outcome(wheel.start_code(code))
    assert paths == ["portable" if fault else "native"] * 8
    assert (len(warnings), checks) == (8 * bool(fault), 1)
    assert wheel.take_events().count("self-check") == 1


@slow
def test_eight_threads_at_once_check_once(wheel):
    code = """
from concurrent.futures import ThreadPoolExecutor
print(*ThreadPoolExecutor(8).map(path, ["gpu:0"] * 8))
"""
    assert wheel.use(code) == (["native"] * 8, [], 1)


@slow
def test_a_read_only_cache_keeps_a_pass_and_takes_no_new_one(wheel):
    # The tests may run as root, whom permissions do not stop.
    read_only = f"""
def refuse(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & 3)
    if writes and str(arguments[0]).startswith({str(wheel.cache)!r}):
        raise OSError(30, "Read-only file system")
sys.addaudithook(refuse)
"""
    before = set(wheel.cache.iterdir())
    assert wheel.use(read_only + AND_AGAIN) == (2 * NATIVE, [], 2)
    assert set(wheel.cache.iterdir()) == before
    wheel.use()
    assert wheel.use(read_only + AND_AGAIN) == (2 * NATIVE, [], 0)


@slow
def test_no_check_starts_inside_a_capture(wheel):
    code = """
for machine.state["capturing"] in (True, False, True):
    print(path())
    restart()
"""
    assert wheel.use(code) == (["portable", "native", "native"], [], 1)


@slow
def test_what_each_machine_gets_without_a_check(wheel):
    code = """
from paddle_numerics._runtime import self_check
from paddle_numerics._runtime import cuda_library
self_check.run = lambda *_: self_check.Finding("pass")
for chip, driver, rocm in [
    (61, 12040, False), (70, 12000, False), (89, 12000, False), (120, 12080, False),
    (80, 11080, False), (100, 12040, False), (90, 12040, True),
]:
    machine.MACHINE.update(gpus=[[f"sm_{chip}", chip]], driver=driver, rocm=rocm)
    restart()
    assert path() == path()
    print(path())
"""
    paths, (old, no_ptx, rocm), _ = wheel.use(code)
    assert paths == ["portable", *["native"] * 3, *["portable"] * 3]
    assert "supports CUDA 11.8, which is too old" in old
    assert "Update the driver to 525" in old
    assert "on sm_100 (CUDA 12.8). Update the driver to 570" in no_ptx
    assert "built for ROCm" in rocm


# In place of the full check, which has tests of its own.
BUILD = """
from paddle_numerics import __main__ as command
from paddle_numerics._check import report
from paddle_numerics._runtime import cuda_library, libraries

def build(*failures):
    cuda_library.library.__init__(cuda_library._load)
    report.run = lambda *_: report.Outcome("", (), {}, list(failures))
    return command._build(with_cuda=True)

def default():
    restart()
    cuda_library.library.__init__(cuda_library._load)
    return path()
"""


@slow
def test_a_source_install_is_native_only_after_build_cuda(source):
    source.settings["nvcc"] = "12.6"
    code = """
assert default() == "portable"
with pn.backend("native"):
    pn.entr(paddle.ones([1]))
    assert not cuda_library.library.loaded
    assert path() == "native"
assert default() == "portable"
assert (build(), default()) == (0, "native")
assert (build("Out of memory error"), default()) == (1, "native")
assert (build("wrong"), default()) == (1, "portable")
assert (build(), default()) == (0, "native")

machine.MACHINE["gpus"] = [["A30", 80]]
assert default() == "portable"
machine.MACHINE["gpus"] = [["A100", 80]]

# Another nvcc gets a build of its own, which has not been checked. A cached one needs no nvcc.
for machine.MACHINE["nvcc"] in ("12.4", None):
    cuda_library.library.__init__(cuda_library._load)
    assert not cuda_library.library.obstacle()
    restart()
    assert path() == "portable"

assert default() == "native"
checked = cuda_library.library.loaded.file
pn._runtime.cache._publish(checked, lambda built: built.write_text("other code"))
assert default() == "portable"
machine.MACHINE["nvcc"] = "12.4"
assert (build(), default()) == (0, "native")
paddle.version.commit = "another"
assert default() == "portable"
"""
    _, (warning,), checks = source.use(BUILD + code)
    assert "failed their check on this A100 (wrong)" in warning
    assert (checks, source.take_events().count("nvcc")) == (0, 2)


@slow
def test_nvcc_is_used_beside_the_wheel_only_for_a_gpu_that_it_lacks(wheel):
    wheel.settings["nvcc"] = "12.6"
    assert wheel.use(BUILD + "assert (build(), default()) == (0, 'native')")[1:] == ([], 0)
    assert "nvcc" not in wheel.take_events()
    wheel.settings["gpus"] = [["P100", 60], ["A100", 80]]
    wheel.use(
        BUILD
        + "assert (default(), build(), default()) == ('portable', 0, 'native')"
        + "; assert path('gpu:1') == 'native'"
    )
    assert wheel.take_events().count("nvcc") == 1


@slow
def test_an_nvcc_that_is_newer_than_the_driver_is_refused_at_once(source):
    source.settings["nvcc"] = "13.0"
    error = source.command("build", "--cuda", status=1).stderr
    assert "too old for this nvcc (CUDA 13.0). Update the driver to 580" in error
    assert source.take_events() == []


def test_on_our_kernels_check_adds_the_streams():
    of_kernels = set(report.functions_of("native", "gpu:0"))
    assert of_kernels ^ set(FUNCTIONS) == set(report.OF_STREAMS)
    assert report.functions_of("portable", "gpu:0") == tuple(FUNCTIONS)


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
    monkeypatch.setattr(gpus, "chips", lambda: [80])
    with pytest.raises(cache.BuildError, match=cure):
        cuda_build.build_library(tmp_path / "library.so")


@slow
def test_the_full_check_reports_on_the_gpu_and_overrules_the_record(wheel):
    code = """
from paddle_numerics import __main__ as command
from paddle_numerics._check import report
from paddle_numerics._runtime import self_check
self_check.run = lambda *_: self_check.Finding("failure", "at first")
real = report.run
report.run = lambda *a: real(*a) if a[:2] == ("native", "gpu:0") else report.Outcome("", (), {}, [])
status = command._check()
restart()
print("outcome", status, path())
"""
    printed = " ".join(wheel.use(code)[0])
    assert "gpu:0: portable (the CUDA kernels failed their check" in printed
    assert printed.endswith("graph - - - ok 0% Everything is within its bounds. outcome 0 native")
    assert "log_prob_from_logits" in printed


@slow
def test_the_checks_of_streams_and_graphs_can_fail(wheel):
    code = """
from paddle_numerics._check import streams
with pn.backend("native"):
    for machine.FAULT in (None, "other stream", "not captured", "ordinary pool"):
        found = [each for check in streams.CHECKS.values() for each in check("float32")]
        print("_".join(" ".join(found).split()) or "nothing")
"""
    assert wheel.use(code)[0] == [
        "nothing",
        "the_results_differ_from_those_on_the_first_stream",
        "a_replay_gives_other_results_than_a_call",
        "a_replay_writes_into_other_tensors",
    ]
