"""Gradients against analytic values and finite differences."""

import functools
import itertools
import math

import mpmath
import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import SECOND_DERIVATIVE_BOUND

from ..support.arrays import (
    array,
    assert_close,
    assert_identical,
    finfo,
    numpy,
    special_grid,
    special_values,
    tensor,
    wide,
)
from ..support.derivatives import gradient_errors, second_order, second_order_errors, sum_to
from ..support.modes import dynamic, dynamic_and_static, each_mode, static
from . import oracles, worst_inputs
from .table import ROWS, each_differentiable, each_float, rows


@each_differentiable
@each_float
@each_mode
def test_first_order_at_special_values(op, dtype, run, path):
    operands = special_grid(dtype, op.arity)
    _, *gradients = run(getattr(pn, op.name), operands, np.ones_like(operands[0]))
    slopes = op.derivatives(*map(wide, operands))
    for i, (gradient, slope) in enumerate(zip(gradients, slopes, strict=False)):
        assert gradient.dtype == operands[0].dtype
        cancels = op.cancelling_slope(*map(wide, operands)) * (i == 0) * (op.name != "entr")
        assert_close(gradient, slope, 4, operands, abs(slope) + 0.25 * cancels * (slope != 0))


@each_differentiable
@each_float
@dynamic_and_static
@pytest.mark.parametrize(
    "shapes",
    [[(5, 7)], [(5, 1), (7,)], [(), (2, 3)], [(2, 3), ()], [()], [(3, 1, 70), (40, 1)]],
    ids=str,
)
@pytest.mark.quick_graphs(dtype="float32")
def test_first_order_is_summed_over_broadcast_axes(op, dtype, run, shapes, path):
    operands = op.ordinary(dtype, *shapes)
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    g = array(np.random.default_rng(1).normal(size=shape), dtype)
    _, *gradients = run(op, operands, g)
    slopes = op.derivatives(*map(wide, operands))
    for x, gradient, slope in zip(operands, gradients, slopes, strict=False):
        scale = sum_to(x.shape, abs(wide(g)) * (abs(slope) + 0.25))
        assert_close(gradient, sum_to(x.shape, wide(g) * slope), 4, scale=scale)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_of_kl_div_does_not_cancel(dtype, path):
    y = ROWS["kl_div"].ordinary(dtype, (50,))[0]
    x = y * (1 + 8 * finfo(dtype).eps)
    _, *gradients = dynamic(pn.kl_div, [x, y], np.full_like(x, 0.3))
    slopes = oracles.kl_div_derivatives(wide(x), wide(y))
    for gradient, slope in zip(gradients, slopes, strict=False):
        assert_close(gradient, slope * wide(array(0.3, dtype)), 4)


@each_differentiable
@each_float
@each_mode
def test_an_incoming_zero_gives_every_operand_zero(op, dtype, run, path):
    operands = special_grid(dtype, op.arity)
    numbers = ~np.isnan(wide(operands)).any(0)
    for gradient in run(getattr(pn, op.name), operands, np.zeros_like(operands[0]))[1:]:
        assert_close(gradient[numbers], wide(np.zeros(numbers.sum())), 0)


@each_differentiable
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@dynamic_and_static
@pytest.mark.parametrize("size", [2.0**-30, 2.0**30])
def test_first_order_in_hard_regions_with_large_and_small_incoming(op, dtype, run, size, path):
    operands = op.hard(dtype, 500)
    g = array(size * np.random.default_rng(0).uniform(1, 2, operands[0].size), dtype)
    _, *gradients = run(op, operands, g)
    for errors in gradient_errors(op, operands, g, gradients):
        bound = op.gradient_bounds[path == "portable"]
        assert errors.max() <= bound, [x[errors.argmax()] for x in operands]


@each_differentiable
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nothing_overflows_on_the_way_to_a_native_derivative(op, dtype, native):
    operands, info = op.hard(dtype, 500), finfo(dtype)
    exponents = np.random.default_rng(0).uniform(
        info.minexp, info.maxexp - 1, (2, operands[0].size)
    )
    g, weight = array(np.exp2(exponents), dtype)
    for errors in gradient_errors(op, operands, g, dynamic(op, operands, g)[1:]):
        assert errors.max() <= op.gradient_bounds[0], [x[errors.argmax()] for x in (*operands, g)]
    for errors in second_order_errors(op, operands, g, weight):
        assert errors.max() <= SECOND_DERIVATIVE_BOUND, [
            x[errors.argmax()] for x in (*operands, g, weight)
        ]


@each_differentiable
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_order_at_the_worst_inputs_that_the_sweep_has_found(op, dtype, path):
    *operands, g, weight = worst_inputs.read(f"{op} {dtype}, {path} second derivatives", dtype)
    assert np.max(second_order_errors(op, operands, g, weight)) <= SECOND_DERIVATIVE_BOUND


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
@each_float
@dynamic_and_static
def test_a_discarded_element_gives_x_no_gradient_where_the_log_is_not_finite(
    name, dtype, run, path
):
    edge = 0 if name == "xlogy" else -1
    operands = [array([2, 2, -2], dtype), array([edge, np.inf, -5], dtype)]
    assert_close(run(ROWS[name], operands, array([0, 0, 0], dtype))[1], wide([0, 0, 0]), 0)
    least = finfo(dtype).smallest_subnormal
    expected = wide([np.inf, -np.inf, np.nan])
    assert_close(run(ROWS[name], operands, array([-least] * 3, dtype))[1], expected, 0)


@pytest.mark.parametrize(
    "shapes", [[(2**20,), ()], [(2**18, 4), (4,)], [(4, 2**18), (4, 1)]], ids=str
)
def test_a_long_native_sum_loses_nothing(shapes, native):
    x, y = np.full(shapes[0], 0.1, "f4"), np.ones(shapes[1], "f4")
    gradient = dynamic(pn.xlogy, [x, y], np.ones_like(x))[2]
    assert_identical(gradient, np.full_like(y, np.float32(0.1) * (x.size // y.size)))


@each_differentiable
@each_float
@pytest.mark.parametrize("shapes", [[(4, 5)], [(4, 1), (5,)], [(), (3,)]], ids=str)
def test_second_order(op, dtype, shapes, path):
    operands = op.ordinary(dtype, *shapes)
    weights = op.ordinary(dtype, *shapes, seed=1)
    g = op.ordinary(dtype, np.broadcast_shapes(*(x.shape for x in operands)), seed=2)[0]
    fx, fy, fxx, fxy, fyy = op.derivatives(*map(wide, operands))
    u, v = wide(weights[0]), wide(weights[-1]) * (op.arity - 1)
    terms = [(wide(g) * u * fxx, wide(g) * v * fxy), (wide(g) * u * fxy, wide(g) * v * fyy)]
    terms = [*terms[: op.arity], (u * fx, v * fy)]
    for result, (a, b) in zip(second_order(op, operands, g, weights), terms, strict=True):
        scale = sum_to(result.shape, abs(a) + abs(b) + abs(u) + abs(v))
        assert_close(result, sum_to(result.shape, a + b), SECOND_DERIVATIVE_BOUND, scale=scale)


@each_differentiable
@each_float
def test_second_order_where_x_is_zero(op, dtype, path):
    y = array([0.0, -0.0, -1, -2, np.inf, 0.5, 3], dtype)
    if op.name == "xlog1py":
        y[:2] = 1
    operands = [np.zeros_like(y), y][: op.arity]
    ones = np.ones_like(y)
    fx, fy, fxx, fxy, fyy = op.derivatives(*map(wide, operands))
    expected = [*[fxx + fxy, fxy + fyy][: op.arity], fx + fy]
    for result, truth in zip(
        second_order(op, operands, ones, [ones] * op.arity), expected, strict=True
    ):
        assert_close(result, truth, 4, operands)


@each_differentiable
def test_both_orders_against_finite_differences(op, path):
    operands, step = op.ordinary("float64", (20,)), 1e-6
    ones = np.ones(20)
    first = dynamic(op, operands, ones)[1:]
    second = second_order(op, operands, ones, [ones] * op.arity)
    for i in range(op.arity):
        above, below = (
            dynamic(op, [x + shift * (i == j) for j, x in enumerate(operands)], ones)
            for shift in (step, -step)
        )
        np.testing.assert_allclose(first[i], (above[0] - below[0]) / (2 * step), 1e-6, 1e-8)
        slope = (sum(above[1:]) - sum(below[1:])) / (2 * step)
        np.testing.assert_allclose(second[i], slope, 1e-6, 1e-8)


def differentiate(result, tensors):
    for x in tensors:
        (result,) = paddle.grad(result, x, create_graph=True)
    return result


@each_differentiable
@pytest.mark.parametrize("order", [3, 4, 6])
def test_any_order_is_right_on_the_portable_path(op, order):
    point, formula = (
        list(op.into_domain(*[0.7, 1.3][: op.arity])),
        functools.partial(op.formula, mpmath),
    )
    for in_x in [order] if op.arity == 1 else range(order + 1):
        x, *rest = tensors = [tensor([value], "float64", grad=True) for value in point]
        with pn.backend("portable"):
            result = differentiate(op(*tensors), [x] * in_x + rest * (order - in_x))
        expected = mpmath.diff(formula, point, [in_x, order - in_x][: op.arity])
        assert result.item() == pytest.approx(float(expected), rel=1e-12, abs=1e-30)


@each_differentiable
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_third_order_raises_on_the_native_path(op, dtype, native):
    for choice in itertools.product(range(op.arity), repeat=3):
        tensors = [tensor(x, grad=True) for x in op.ordinary(dtype, (3,))]
        # The exponential keeps the graph connected, which is when Paddle would say nothing.
        total = op(*tensors) + paddle.exp(tensors[0] * tensors[-1])
        second = differentiate(total, [tensors[i] for i in choice[:2]])
        with pytest.raises(NotImplementedError, match=r"backend\('portable'\)"):
            paddle.grad(second, tensors[choice[2]])


def test_third_order_through_the_incoming_gradient_raises(native):
    y, weight = tensor([0.5], "float64", grad=True), tensor([2.0], "float64", grad=True)
    second = differentiate(pn.xlogy(3, y) * weight + paddle.exp(y * weight), [y, y])
    with pytest.raises(NotImplementedError, match="allow two backward passes"):
        paddle.grad(second, weight)


@pytest.mark.parametrize("toward", ["incoming", "weight"])
def test_third_order_toward_what_only_a_gradient_depends_on_raises(toward, native):
    y, incoming, weight = (tensor([value], "float64", grad=True) for value in (0.5, 2, 3))
    (first,) = paddle.grad(pn.xlogy(3, y), y, incoming, create_graph=True)
    second = differentiate(first * weight + paddle.exp(y * weight * incoming), [y])
    with pytest.raises(NotImplementedError, match="allow two backward passes"):
        paddle.grad(second, {"incoming": incoming, "weight": weight}[toward])


def test_a_gradient_penalty_trains(path):
    y = tensor([0.5, 2], "float64", grad=True)
    slope = differentiate(pn.xlogy(3, y) ** 2, [y])
    (slope * slope).sum().backward()
    expected = [mpmath.diff(lambda t: (18 * mpmath.log(t) / t) ** 2, v) for v in (0.5, 2)]
    np.testing.assert_allclose(y.grad.numpy(), np.array(expected, float), 1e-12)


@each_differentiable
@each_float
def test_second_order_in_a_static_program_raises(op, dtype, path):
    def slope(*tensors):
        return paddle.static.gradients(op(*tensors), tensors[-1])[0]

    with pytest.raises(ValueError, match="has no grad op"):
        static(slope, op.ordinary(dtype, (3,)), array(np.ones(3), dtype))


@each_differentiable
def test_second_order_in_a_portable_graph_with_prim_mode_on(op):
    def slopes(*tensors):
        return sum(paddle.static.gradients(op(*tensors), tensors))

    operands = op.ordinary("float64", (4,))
    if op.arity == 2 and "target" not in op.parameters:
        operands[0][0], operands[1][0] = 1e305, 1e152
    paddle.base.core._set_prim_all_enabled(True)
    try:
        _, *results = static(slopes, operands, np.ones(4))
    finally:
        paddle.base.core._set_prim_all_enabled(False)
    _, _, fxx, fxy, fyy = op.derivatives(*map(wide, operands))
    for result, (a, b) in zip(results, [(fxx, fxy), (fxy, fyy)], strict=False):
        assert_close(result, a + b, 8, scale=abs(a) + abs(b))


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [(lambda y: pn.xlogy(1e305, y), 100.0, 2e299), (pn.expm1mx, 700.0, math.exp(700))],
    ids=["xlogy", "expm1mx"],
)
def test_third_order_near_overflow_with_prim_mode_on(function, point, expected):
    def second(x):
        return paddle.static.gradients(paddle.static.gradients(function(x), x), x)[0]

    paddle.base.core._set_prim_all_enabled(True)
    try:
        _, third = static(second, [np.array([point])], np.ones(1))
    finally:
        paddle.base.core._set_prim_all_enabled(False)
    np.testing.assert_allclose(third, expected, 1e-14)


@each_differentiable
def test_stop_gradient_and_no_grad(op, path):
    operands = op.ordinary("float32", (2, 1), (3,))
    assert op(*map(tensor, operands)).stop_gradient
    for wanted in range(op.arity):
        tensors = [tensor(x, grad=i == wanted) for i, x in enumerate(operands)]
        with paddle.no_grad():
            assert op(*tensors).stop_gradient
        op(*tensors).sum().backward()
        assert [x.grad is not None for x in tensors] == [i == wanted for i in range(op.arity)]
        assert [x.stop_gradient for x in tensors] == [i != wanted for i in range(op.arity)]
        slope = op.derivatives(*map(wide, operands))[wanted]
        np.testing.assert_allclose(
            numpy(tensors[wanted].grad), sum_to(operands[wanted].shape, slope).astype(float), 1e-5
        )


@each_differentiable
def test_changing_an_operand_before_backward_is_an_error_or_harmless(op, path):
    operands = op.ordinary("float64", (3,))
    leaves = [tensor(x, grad=True) for x in operands]
    tensors = [x.clone() for x in leaves]
    result = op(*tensors)
    for x in tensors:
        x.scale_(2.0)
    try:
        result.sum().backward()
    except RuntimeError as error:
        message = str(error)
    else:
        return assert_close(leaves[-1].grad, op.derivatives(*map(wide, operands))[op.arity - 1], 16)
    assert "inplace" in message


def test_a_gradient_has_the_dtype_of_its_operand(path):
    x, y = tensor([2, 0], "float16", grad=True), tensor([0.5, 0.25], "float64", grad=True)
    scale = tensor(4, "float64", grad=True)
    pn.xlogy(x, y).sum().backward()
    assert_identical(x.grad, array(np.log([0.5, 0.25]), "float16"))
    assert_identical(y.grad, np.array([4.0, 0.0]))
    pn.xlogy(x.detach(), scale).backward()
    assert_identical(scale.grad, np.array(0.5))


@rows(lambda row: not row.bounds)
def test_exact_operators_have_no_gradient(op, path):
    assert op(*(tensor(x, grad=True) for x in op.ordinary("float32", (3,)))).stop_gradient


@each_float
@each_mode
def test_straight_through(dtype, run, path):
    x, y = special_values(dtype)[:, None], special_values(dtype)
    g = array(np.arange(x.size * y.size).reshape(x.size, -1) % 5, dtype)

    def step(x, y):
        return pn.nextafter(x, y, straight_through=True)

    result, gradient = run(step, [x, y], g, wanted=1)
    expected = oracles.nextafter(x, y)
    assert_identical(result, expected, [x, y])
    assert_close(gradient, wide(g).sum(1, keepdims=True), 0)


@each_mode
def test_two_straight_steps_from_one_tensor_stay_apart(run, path):
    def steps(x):
        down, up = (pn.nextafter(x, to, straight_through=True) for to in (-9, 9))
        return paddle.stack([down, up, x])

    x = np.float32([-math.inf, 1, math.nan])
    result, gradient = run(steps, [x], np.ones((3, 3), "f4"))
    assert_identical(result, np.stack([np.nextafter(x, -9), np.nextafter(x, 9), x]))
    assert gradient.tolist() == [3, 3, 3]


def test_straight_through_gives_y_no_gradient_and_honours_no_grad(path):
    x, y = tensor([1.0], "float32", grad=True), tensor([math.inf], "float32", grad=True)
    pn.nextafter(x, y, straight_through=True).backward()
    assert y.grad is None
    with paddle.no_grad():
        assert pn.nextafter(x, y, straight_through=True).stop_gradient
