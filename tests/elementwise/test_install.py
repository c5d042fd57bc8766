import importlib

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import assert_identical
from ..support.modes import each_mode

CORE = ["xlogy", "xlogy_", "signbit", "nextafter", "nextafter_"]
SPECIAL = ["xlogy", "xlog1py", "entr", "rel_entr", "kl_div"]
MODULES = [
    importlib.import_module(name) for name in ("paddle", "paddle.tensor", "paddle.tensor.math")
]


def test_the_functions_appear_everywhere(installed):
    for owner in (*MODULES, paddle.Tensor, paddle.pir.Value):
        assert [getattr(owner, name) for name in CORE] == [getattr(pn, name) for name in CORE]
    assert [getattr(paddle.special, name) for name in SPECIAL] == [
        getattr(pn, name) for name in SPECIAL
    ]


def test_uninstall_restores_everything_after_two_installs():
    owners = (*MODULES, paddle.Tensor, paddle.pir.Value, paddle.special)
    before = [dict(vars(owner)) for owner in owners]
    pn.install()
    pn.install()
    pn.uninstall()
    pn.uninstall()
    assert [dict(vars(owner)) for owner in owners] == before
    assert not hasattr(paddle, "xlogy")


@each_mode
def test_methods(run, path, installed):
    def function(x, y):
        stepped = x.xlogy(y).nextafter(y=-1)
        return paddle.where(stepped.signbit(), stepped, y)

    result = run(function, [np.array([0.0, 1]), np.array([0.0, 5])])
    assert_identical(result, np.array([-5e-324, 5]))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@each_mode
def test_the_portable_path_does_not_call_itself(dtype, run, installed):
    with pn.backend("portable"):
        result = run(paddle.nextafter, [np.ones(1, dtype), np.zeros(1, dtype)])
    assert_identical(result, np.nextafter(np.ones(1, dtype), 0))


def test_in_place_methods(installed):
    x = paddle.to_tensor([0.0, 1.0], "float64")
    x.xlogy_(0).nextafter_(1)
    assert_identical(x, np.array([5e-324, np.finfo("f8").min]))
