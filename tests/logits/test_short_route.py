"""A plain call with one label for each row skips the general checks, and must not differ."""

import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._logits import arguments

from ..support.arrays import FLOATS, assert_identical, tensor

each_function = pytest.mark.parametrize(
    "function", [pn.log_prob_from_logits, pn.cross_entropy_from_logits]
)


@each_function
@pytest.mark.parametrize("dtype", FLOATS)
def test_it_gives_what_the_general_route_does(function, dtype, native, monkeypatch):
    x, labels = np.random.default_rng(0).normal(0, 3, (2, 3, 10)), np.array([[0, 9, -100]] * 2)

    def results(labels):
        leaf = tensor(x, dtype, grad=True)
        value = function(leaf, tensor(labels), temperature=0.7)
        value.sum().backward()
        return value, leaf.grad

    general = results(labels.astype("i4"))
    monkeypatch.setattr(arguments, "call_of", None)
    for found, expected in zip(results(labels), general, strict=True):
        assert_identical(found.astype("float64"), expected.astype("float64").numpy())


@each_function
def test_an_option_that_equals_a_cached_one_is_still_checked(function, native):
    x, labels = paddle.zeros([1, 2]), paddle.zeros([1], "int64")
    function(x, labels, temperature=1, ignore_index=1)
    for bad in {"temperature": True, "ignore_index": 1}, {"temperature": 1, "ignore_index": 1.0}:
        with pytest.raises(TypeError, match="must be"):
            function(x, labels, **bad)
