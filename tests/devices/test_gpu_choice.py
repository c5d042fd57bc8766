"""Which path a GPU gets, and what the check at first use records. The plug-in device is the GPU."""

import json

import pytest

from paddle_numerics._runtime import cache, cuda_build

from ..stand_in.machines import outcome

slow = pytest.mark.slow
NATIVE, PORTABLE = ["native"] * 2, ["portable"] * 2
AND_AGAIN = "print(path(), path()); restart(); print(path(), path())"
# A whole check takes long, so most of these tests write down a pass, or let the check fail early.
RECORD = """
from paddle_numerics._runtime import gpus
from paddle_numerics._runtime.self_check import Finding

def record(kind="pass", device="gpu:0"):
    cuda.record(device, cuda_library.prebuilt(gpus.chip(device)), Finding(kind, "as recorded"))
"""


@slow
def test_a_pass_holds_for_one_kind_of_gpu_one_library_and_one_driver(wheel):
    wheel.settings |= {"gpus": [["A100", 80], ["A100", 80], ["T4", 75]], "fault": "busy"}
    code = """
record()
print(path("gpu:0"), path("gpu:1"), path("gpu:2"))
restart(), gpus.driver_version.cache_clear(), cuda._identity_of_prebuilt.cache_clear()
bindings.set_driver(12060)
print(path()), record()
"""
    paths, _, checks = wheel.use(RECORD + code)
    assert (paths, checks) == (NATIVE + PORTABLE, 2)
    wheel.settings["driver"] = 12060
    assert wheel.use() == (NATIVE, [], 0)
    with (wheel.kernels / "libpn_cuda.so").open("ab") as file:
        file.write(b"other code")
    assert wheel.use()[::2] == (PORTABLE, 1)


@slow
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("wrong value", "a wrong value in xlogy, float16: not the CPU's bits"),
        ("crash", 'status -11, after "checking xlogy, float16"'),
        ("launch", "an illegal memory access"),
        ("hang", 'no end in 20 s, after "checking xlogy, float16"'),
    ],
)
def test_a_kernels_failure_is_recorded_and_each_process_warns_once(wheel, fault, named):
    wheel.settings["fault"] = fault
    hurry = "pn._runtime.self_check.SECONDS_OF_SILENCE = 20\n" * (fault == "hang")
    paths, warnings, checks = wheel.use(hurry + AND_AGAIN)
    assert (paths, len(warnings), checks) == (2 * PORTABLE, 2, 1)
    for warning in warnings:
        assert named in warning
        assert "run `python -m paddle_numerics check`, and report" in warning


@slow
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("busy", "could not be checked just now"),
        ("full", "could not be checked just now"),
        ("killed", "could not be checked just now"),
        ("refusal", "its own Python raised an error while it checked the CUDA kernels (TypeError"),
    ],
)
def test_what_is_no_fault_of_a_kernel_is_tried_again(wheel, fault, named):
    wheel.settings["fault"] = fault
    paths, warnings, checks = wheel.use(AND_AGAIN)
    assert (paths, len(warnings), checks) == (2 * PORTABLE, 2, 2)
    assert named in warnings[0]


@slow
def test_a_failure_ends_with_the_code_that_found_it(wheel):
    wheel.settings["fault"] = "busy"
    assert wheel.use(RECORD + "record('failure'); print(path())")[::2] == (["portable"], 0)
    (note,) = (each for each in wheel.cache.glob("checked-*") if each.suffix != ".lock")
    recorded = note.read_text()
    note.write_text(json.dumps(json.loads(recorded)[:4]))  # as 0.4.0 wrote it
    assert wheel.use()[2] == 1
    note.write_text(recorded)
    with (wheel.kernels.parent / "_logits/ranks.py").open("a") as file:
        file.write("# mended\n")
    assert wheel.use()[2] == 1


@slow
def test_a_hang_before_our_kernels_run_is_no_failure(wheel):
    wheel.settings["fault"] = "hang at the start"
    _, (warning,), _ = wheel.use("pn._runtime.self_check.SECONDS_OF_SILENCE = 2; path()")
    assert "just now (no end in 2 s at the start)" in warning


@slow
def test_eight_ranks_at_once_check_once(wheel):
    wheel.settings["fault"] = "busy"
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
    assert (paths, len(warnings), checks) == (["portable"] * 8, 8, 1)
    assert wheel.take_events().count("self-check") == 1


@slow
def test_eight_threads_at_once_check_once(wheel):
    code = """
from concurrent.futures import ThreadPoolExecutor
print(*ThreadPoolExecutor(8).map(path, ["gpu:0"] * 8))
"""
    wheel.settings["fault"] = "busy"
    assert wheel.use(code)[::2] == (["portable"] * 8, 1)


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
    wheel.settings["fault"] = "wrong value"
    assert wheel.use(read_only + AND_AGAIN)[::2] == (2 * PORTABLE, 2)
    assert set(wheel.cache.iterdir()) == before
    wheel.use(RECORD + "record()")
    assert wheel.use(read_only + AND_AGAIN) == (2 * NATIVE, [], 0)


@slow
def test_no_check_starts_inside_a_capture(wheel):
    code = """
from paddle.device.cuda.graphs import CUDAGraph
for _ in range(2):
    graph = CUDAGraph()
    graph.capture_begin()
    print(path())
    graph.capture_end()
    record()
"""
    assert wheel.use(RECORD + code) == (["portable", "native"], [], 0)


@slow
def test_what_each_machine_gets_without_a_check(wheel):
    code = """
for chip, driver, rocm in [
    (61, 12040, False), (70, 12000, False), (89, 12000, False), (120, 12080, False),
    (80, 11080, False), (100, 12040, False), (90, 12040, True),
]:
    bindings.MACHINE.update(gpus=[[f"sm_{chip}", chip]], rocm=rocm)
    bindings.set_driver(driver), gpus.driver_version.cache_clear(), restart()
    if chip in (70, 89, 120):
        record()
    assert path() == path()
    print(path())
"""
    paths, (old, no_ptx, rocm), _ = wheel.use(RECORD + code)
    assert paths == ["portable", *["native"] * 3, *["portable"] * 3]
    assert "supports CUDA 11.8, which is too old" in old
    assert "Update the driver to 525" in old
    assert "on sm_100 (CUDA 12.8). Update the driver to 570" in no_ptx
    assert "built for ROCm" in rocm


@slow
def test_a_source_install_is_native_only_after_build_cuda(source):
    source.install_nvcc("12.6")
    explicit = "with pn.backend('native'): print(pn.entr(paddle.ones([1])).place, path())\n"
    assert source.use(explicit + "print(path())") == (["Place(gpu:0)", "native", "portable"], [], 0)

    printed = " ".join(source.command("build", "--cuda").stdout.split())
    assert "LinearLogits ok 0% a second stream ok 0% a CUDA graph ok 0% Everything is" in printed
    code = """
print(path())
bindings.MACHINE["gpus"] = [["A30", 80]]
restart(), print(path())
bindings.MACHINE["gpus"] = [["A100", 80]]
commit, paddle.version.commit = paddle.version.commit, "another"
restart(), print(path())
paddle.version.commit = commit
"""
    assert source.use(code) == (["native", *PORTABLE], [], 0)
    assert source.take_events() == ["nvcc"]

    # Another nvcc gets a build of its own, which has not been checked.
    source.install_nvcc("12.4")
    assert source.use("cuda_library.library.obstacle(); print(path())")[0] == ["portable"]
    assert source.take_events() == ["nvcc"]
    source.install_nvcc("12.6")
    source.settings["fault"] = "crash"
    source.command("build", "--cuda", status=1)
    paths, (warning,), _ = source.use()
    assert (paths, "failed their check on this A100" in warning) == (PORTABLE, True)


@slow
def test_nvcc_is_used_beside_the_wheel_only_for_a_gpu_that_it_lacks(wheel):
    wheel.install_nvcc("12.6")
    code = "assert not cuda_library.library.obstacle()"
    wheel.use(code)
    assert wheel.take_events() == []
    wheel.settings["gpus"] = [["P100", 60], ["A100", 80]]
    assert wheel.use("print(path());" + code)[0] == ["portable"]
    assert wheel.take_events() == ["nvcc"]


@slow
def test_an_nvcc_that_is_newer_than_the_driver_is_refused_at_once(source):
    source.install_nvcc("13.0")
    error = source.command("build", "--cuda", status=1).stderr
    assert "too old for this nvcc (CUDA 13.0). Update the driver to 580" in error
    assert source.take_events() == []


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
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(cache.BuildError, match=cure):
        cuda_build.build_library(tmp_path / "library.so")


@slow
def test_the_checks_of_streams_and_graphs_can_fail(wheel):
    code = """
from paddle_numerics._check import streams
with pn.backend("native"):
    for bindings.MACHINE["fault"] in ("other stream", "no replay"):
        found = [each for check in streams.CHECKS.values() for each in check("float32")]
        print("_".join(" ".join(found).split()))
"""
    assert wheel.use(code)[0] == [
        "the_results_differ_from_those_on_the_first_stream",
        "a_replay_gives_other_results_than_a_call",
    ]
