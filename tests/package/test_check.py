"""`python -m paddle_numerics check` on the CPU."""

import decimal

import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._check import cases, like_the_cpu, truth
from paddle_numerics._declarations import ALL_OF_LOGITS, ELEMENTWISE, FUNCTIONS, OF_LOGITS

from ..elementwise.table import ROWS
from ..logits.losses import LOSSES
from ..logits.table import LOGIT_ROWS
from ..support.processes import run


def test_every_function_is_declared_and_has_an_oracle():
    assert {*ELEMENTWISE, *ALL_OF_LOGITS} == {name.rstrip("_") for name in pn.__all__} - {
        "LinearLogits",
        "backend",
        "distribution",
        "install",
        "uninstall",
    }
    assert set(ROWS) == set(ELEMENTWISE)
    assert {*LOGIT_ROWS, "log_prob_from_logits", *(op.name for op in LOSSES)} == set(OF_LOGITS)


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


# This is harmless, unless the flag makes a slice a copy.
WRITES_INTO_A_SLICE = """
import paddle
paddle.Tensor.__setitem__ = lambda x, rows, value: paddle.assign(value, x[rows])
"""


@pytest.mark.slow
def test_it_runs_under_the_users_flags(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WRITES_INTO_A_SLICE)
    variables = {"FLAGS_use_stride_kernel": 0, "FLAGS_check_nan_inf": 1}
    output = run(
        "-m", "paddle_numerics", "check", status=1, python_path=tmp_path, **variables
    ).stdout
    assert {line.split()[0] for line in output.splitlines() if "FAILED" in line} == set(OF_LOGITS)


def test_it_does_not_take_uint16_for_bfloat16(monkeypatch):
    """Paddle's release after 3.3 no longer does."""
    to_tensor, to_numpy = paddle.to_tensor, paddle.Tensor.numpy

    def refusing(function):
        def call(x, *arguments, **options):
            assert str(getattr(x, "dtype", "")) not in ("uint16", "paddle.bfloat16")
            return function(x, *arguments, **options)

        return call

    monkeypatch.setattr(paddle, "to_tensor", refusing(to_tensor))
    monkeypatch.setattr(paddle.Tensor, "numpy", refusing(to_numpy))
    with decimal.localcontext(truth.CONTEXT), np.errstate(all="ignore"):
        for name in ("entr", "nextafter", "log_prob_from_logits"):
            assert max(cases._errors(name, "bfloat16", "native", "cpu"))[0] <= 1
            assert like_the_cpu.differences(name, "bfloat16", "cpu") == []
