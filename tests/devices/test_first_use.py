"""The check at first use passes the thread bodies of the CUDA kernels, and no fault in them."""

import json
import subprocess

import pytest

from ..support.processes import ROOT, run


@pytest.mark.slow
def test_it_passes_the_kernels_and_refuses_each_planted_fault(tmp_path):
    source, library = ROOT / "tests/stand_in/rerouted.cc", tmp_path / "rerouted.so"
    command = ["g++", "-std=c++17", "-fPIC", "-shared", "-I", ROOT / "csrc", source, "-o", library]
    subprocess.run(command, check=True)
    report = json.loads(run("-m", "tests.stand_in.planted", library).stdout.splitlines()[-1])
    assert report.pop("no fault") == []
    assert len(report) >= 10
    assert [title for title, complaints in report.items() if not complaints] == []
