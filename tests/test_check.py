"""`python -m paddle_numerics check` on the CPU."""

import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import ELEMENTWISE, FUNCTIONS, OF_LOGITS

from .logit_table import LOGIT_ROWS
from .processes import run
from .table import ROWS


def test_every_function_is_declared_and_has_an_oracle():
    assert set(FUNCTIONS) == {name.rstrip("_") for name in pn.__all__} - {
        "backend",
        "install",
        "uninstall",
    }
    assert set(ROWS) == set(ELEMENTWISE)
    assert {*LOGIT_ROWS, "log_prob_from_logits"} == set(OF_LOGITS)


@pytest.mark.slow
def test_it_passes_with_only_our_own_dependencies(tmp_path):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['mpmath', 'scipy', 'ml_dtypes']))"
    (tmp_path / "sitecustomize.py").write_text(blocked)
    output = run("-m", "paddle_numerics", "check", python_path=tmp_path).stdout
    assert output.count(" ok ") == 2 * len(FUNCTIONS)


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
