"""What mypy makes of a caller's code."""

import re

import pytest

from ..support.processes import run

CALLER = """
import paddle, paddle_numerics as pn

def call(x: paddle.Tensor, flag: bool) -> None:
    a, b = pn.log_prob_from_logits(x, x, return_entropy=True, temperature=0.7)
    pn.log_prob_from_logits(x, x, return_entropy=flag, ignore_index=0)
    pn.log_prob_from_logits(x, x, temprature=0.7)  # refused
    pn.log_prob_from_logits(x, x, temperature="0.7")  # refused
    pn.kl_from_logits(x, x, temprature=0.7)  # refused
    pn.xlogy(x, 2, output=x)  # refused
"""


@pytest.mark.slow
def test_a_misspelt_keyword_is_refused_and_a_bool_is_taken(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    # Paddle's own types take a minute to read.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n[mypy-paddle.*]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    output = run(
        "-m", "mypy", "--follow-imports=silent", "caller.py", cwd=tmp_path, status=1
    ).stdout
    expected = [i for i, line in enumerate(CALLER.splitlines(), 1) if "refused" in line]
    assert sorted(set(map(int, re.findall(r"caller.py:(\d+): error", output)))) == expected, output
