import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import (
    FLOAT8S,
    array,
    assert_close,
    assert_identical,
    numpy,
    special_grid,
    tensor,
    wide,
)
from ..support.modes import ast, sot, static
from . import oracles
from .table import each_float, rows

each_in_place = rows(lambda row: hasattr(pn, f"{row.name}_"))


def in_place(op):
    return getattr(pn, f"{op.name}_")


@each_in_place
@each_float
def test_x_becomes_the_result(op, dtype, path):
    for operands in (
        special_grid(dtype, 2),
        op.ordinary(dtype, ()),
        op.ordinary(dtype, (2,) * 8),
        op.ordinary(dtype, (0, 2), (2,)),
    ):
        x, y = map(tensor, operands)
        assert in_place(op)(x, y) is x
        op.check(x, operands, path)
        assert_identical(y, operands[1])


@each_in_place
@each_float
def test_views_are_written_through(op, dtype, path):
    whole = op.ordinary(dtype, (4, 6))[0]
    for index in (np.s_[1], np.s_[:, 2], np.s_[::2, 1::2]):
        base = tensor(whole)
        in_place(op)(base[index], 0.25)
        after, expected = numpy(base), whole.copy()
        op.check(after[index].copy(), [whole[index], array(0.25, dtype)], path)
        expected[index] = after[index]
        assert_identical(after, expected)


@each_in_place
def test_overlapping_operands_give_the_out_of_place_result(op, path):
    whole = op.ordinary("float32", (3000,))[0]
    for a, b in [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[:1])]:
        base = tensor(whole)
        in_place(op)(base[a], base[b])
        op.check(numpy(base)[a], [whole[a], whole[b]], path)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8(dtype, native):
    values = array([0, 1, -2], dtype)
    x = tensor(values)
    pn.nextafter_(x, 1.5)
    assert_identical(x, oracles.nextafter(values, array(1.5, dtype)))


@each_float
def test_gradients(dtype, path):
    leaf, y = tensor([2, 0, 0], dtype, grad=True), tensor([0.5, 4, 0], dtype, grad=True)
    pn.xlogy_(leaf.clone(), y).backward()
    assert_close(leaf.grad, np.log(wide([0.5, 4, 1])), 1)
    assert_close(y.grad, wide([4, 0, 0]), 0)


def test_gradient_when_x_is_both_operands(path):
    leaf = tensor([0.5, 0], grad=True)
    x = leaf.clone()
    pn.xlogy_(x, x).backward()
    assert_close(leaf.grad, wide([1 + np.log(0.5), 0]), 4)


def test_x_gains_a_gradient_from_y(path):
    x, y = tensor([2.0]), tensor([0.5], grad=True)
    pn.xlogy_(x, y)
    x.backward()
    assert_identical(y.grad, np.array([4.0]))


def test_nextafter_cuts_the_gradient(path):
    leaf = tensor([1.0], grad=True)
    (pn.nextafter_(leaf * 3, 9) + leaf).backward()
    assert_identical(leaf.grad, np.array([1.0]))


@each_in_place
def test_a_leaf_may_be_changed_only_under_no_grad(op, path):
    operands = op.ordinary("float32", (3,))
    x, y = tensor(operands[0], grad=True), tensor(operands[1])
    with pytest.raises(ValueError, match="leaf"):
        in_place(op)(x, y)
    assert_identical(x, operands[0])
    with paddle.no_grad():
        in_place(op)(x, y)
    op.check(x, operands, path)
    assert x.is_leaf
    assert not x.stop_gradient


@each_in_place
def test_backward_notices_that_x_has_changed(op, path):
    x = tensor([1.0], grad=True).clone()
    square = x * x
    in_place(op)(x, 2)
    with pytest.raises(RuntimeError, match="inplace"):
        square.backward()


@each_in_place
@pytest.mark.parametrize(
    ("y", "error", "message"),
    [
        (np.ones((2, 3), "f4"), ValueError, r"shape \[2, 3\].*\[3\]"),
        (np.ones(3, "f8"), TypeError, "float64.*float32"),
        (np.ones(4, "f4"), ValueError, "do not broadcast"),
    ],
)
def test_x_keeps_its_shape_and_dtype(op, y, error, message, path):
    x = paddle.full([3], 2.0)
    with pytest.raises(error, match=rf"{op.name}_\(\).*{message}"):
        in_place(op)(x, tensor(y))
    assert_identical(x, np.full(3, 2, "f4"))


def test_x_must_be_a_float_tensor():
    with pytest.raises(TypeError, match=r"float32.*int64"):
        pn.xlogy_(paddle.to_tensor([1]), 2.0)
    with pytest.raises(TypeError, match="'x' must be a Tensor, not float"):
        pn.xlogy_(1.0, paddle.ones([1]))


@each_in_place
@pytest.mark.parametrize("run", [static, ast])
def test_a_graph_refuses(op, run):
    with pytest.raises(RuntimeError, match="dynamic mode only"):
        run(in_place(op), op.ordinary("float32", (3,)))


@each_in_place
def test_sot_leaves_its_graph_for_the_call(op):
    change = in_place(op)

    def function(x, y):
        x = x.clone()
        change(x, y)
        return x.clone()

    operands = op.ordinary("float32", (3,))
    op.check(sot(function, operands), operands, "native")
