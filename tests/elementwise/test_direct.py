"""Calls that record no gradient, and so go to the kernel past Paddle's route."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._compat import private
from paddle_numerics._elementwise import direct

from ..support.arrays import assert_identical, tensor
from .table import each_operator

pytestmark = pytest.mark.usefixtures("native")


@each_operator
@pytest.mark.parametrize("grad", [False, True])
def test_paddles_route_is_not_taken(op, grad, monkeypatch):
    monkeypatch.setattr(private, "run_operator", None)
    operands = op.ordinary("float32", (3,))
    with paddle.no_grad():
        result = op(*(tensor(x, grad=grad) for x in operands))
    assert result.stop_gradient
    op.check(result, operands, "native")


@each_operator
@pytest.mark.parametrize("other", ["layout", "release"])
def test_another_paddle_takes_its_own_route(op, other, monkeypatch):
    calls, run = [], private.run_operator
    monkeypatch.setattr(private, "run_operator", lambda *each: calls.append(each) or run(*each))
    if other == "layout":
        monkeypatch.setattr(direct, "_HEADER", direct._HEADER + 8)
    else:
        monkeypatch.setattr(paddle.version, "commit", "0" * 40)
    monkeypatch.setattr(direct, "_kernel", direct._kernel.__wrapped__)
    operands = op.ordinary("float32", (3,))
    op.check(op(*map(tensor, operands)), operands, "native")
    assert len(calls) == 1 if op.has_kernel else calls


def test_the_result_is_a_tensor_like_any_other():
    result, other = (pn.spacing(paddle.full([2], 2.0**23)) for _ in range(2))
    assert result.is_leaf
    assert result.name != other.name
    assert_identical(copy.deepcopy(result), np.ones(2, "f4"))
    result.stop_gradient, result.note = False, "an attribute"
    (result * 3).backward()
    assert_identical(result.grad, np.full(2, 3, "f4"))
    alive = weakref.ref(result)
    del result
    assert alive() is None


def test_threads_share_an_operand():
    x = np.arange(1, 200_001, dtype="f4")
    shared = tensor(x)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: pn.spacing(shared), range(100)):
            assert_identical(result, np.spacing(x))
