"""The keyword `out`."""

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import paddle_numerics as pn

from ..programs.serve import predict
from ..support.arrays import array, assert_close, assert_identical, tensor, wide
from ..support.modes import ast, each_mode, sot, static
from .table import each_float, each_operator


@each_operator
@each_float
def test_out_receives_the_result_and_is_returned(op, dtype, path):
    operands = op.ordinary(dtype, (2, 3))
    plain = op(*map(tensor, operands))
    for out in (paddle.zeros_like(plain), paddle.zeros([7], "float64")):
        assert op(*map(tensor, operands), out=out) is out
        op.check(out, operands, path)


def test_out_writes_through_a_view(path):
    base = paddle.zeros([3, 2])
    pn.nextafter(paddle.ones([3]), 2, out=base[:, 1])
    assert_identical(base, array([[0, 1 + 2**-23]] * 3, "float32"))


def test_out_carries_the_gradient_even_if_it_is_an_operand(path):
    leaf, y = tensor([2.0], grad=True), tensor([0.5], grad=True)
    x = leaf.clone()
    pn.xlogy(x, y, out=x).backward()
    assert_close(leaf.grad, np.log(wide([0.5])), 1)
    assert_identical(y.grad, np.array([4.0]))


def test_out_may_be_a_leaf_as_in_paddle(path):
    out, y = tensor([5.0], grad=True), tensor([0.5], grad=True)
    pn.xlogy(2, y, out=out)
    out.backward()
    assert_identical(y.grad, np.array([4.0]))


def test_out_forgets_its_history_when_the_result_has_none(path):
    leaf = tensor([2.0], grad=True)
    out = leaf * 3
    pn.nextafter(tensor([1.0]), 2, out=out)
    (out + leaf).backward()
    assert_identical(leaf.grad, np.array([1.0]))


def test_out_in_a_static_program(path):
    def function(x):
        out = paddle.zeros_like(x)
        assert pn.nextafter(x, 2, out=out) is out
        return out

    assert_identical(static(function, [np.ones(2)]), np.nextafter(np.ones(2), 2))


def into_zeros(x, y):
    out = paddle.zeros_like(x)
    pn.xlogy(x, y, out=out)
    return out * 2


def into_a_result_with_a_history(x, y):
    out = x * 3
    pn.xlogy(x, y, out=out)
    return out * 2


def into_an_operand(x, y):
    x = x * 1
    pn.xlogy(x, y, out=x)
    return x * 2


def into_an_input(x, y):
    pn.xlogy(x, y, out=x)
    return x * 2


def into_an_outer_tensor(x, y):
    out = x * 3
    if x.sum() > 0:
        pn.xlogy(x, y, out=out)
    return out * 2


X, Y, ONES = (array(values, "float32") for values in ([1, 2], [0.25, 0.5], [1, 1]))
each_local_out = pytest.mark.parametrize(
    "function", [into_zeros, into_a_result_with_a_history, into_an_operand]
)


def check_twice_xlogy(value, *gradients):
    truths = 2 * wide(X) * np.log(wide(Y)), 2 * np.log(wide(Y)), 2 * wide(X) / wide(Y)
    for actual, truth in zip((value, *gradients), truths, strict=False):
        assert_close(actual, truth, 2)


@each_local_out
@each_mode
def test_out_has_the_results_gradients_alone(function, run, path):
    check_twice_xlogy(*run(function, [X, Y], ONES))


def save(function, folder):
    specs = [InputSpec([2], name=name) for name in "xy"]
    paddle.jit.save(paddle.jit.to_static(function, full_graph=True), str(folder / "model"), specs)
    return folder / "model"


@each_local_out
def test_a_saved_model_keeps_what_is_written_to_out(function, path, tmp_path):
    check_twice_xlogy(*predict(save(function, tmp_path), [X, Y]))


@pytest.mark.parametrize("function", [into_an_input, into_an_outer_tensor])
def test_a_graph_refuses_an_out_that_it_would_get_wrong(function, path, tmp_path):
    check_twice_xlogy(ast(function, [X, Y]))
    with pytest.raises(NotImplementedError, match="Leave 'out' out"):
        ast(function, [X, Y], ONES)
    with pytest.raises(NotImplementedError, match="Leave 'out' out"):
        save(function, tmp_path)


def test_the_default_to_static_leaves_its_graph_for_such_an_out(path):
    check_twice_xlogy(*sot(into_an_outer_tensor, [X, Y], ONES))
