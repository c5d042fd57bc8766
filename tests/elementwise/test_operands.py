"""Shapes, layouts, promotion, numbers and aliases."""

import math

import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import paddle_numerics as pn

from ..support.arrays import (
    FLOAT8S,
    FLOATS,
    INTEGERS,
    array,
    assert_close,
    assert_identical,
    tensor,
    wide,
)
from ..support.derivatives import sum_to
from ..support.modes import dynamic, dynamic_and_static, each_mode, static
from .table import each_binary, each_differentiable, each_float, each_operator, rows

LAYOUTS = {
    "dense": lambda x: tensor(x),
    "transposed": lambda x: tensor(x.T).transpose(list(range(x.ndim))[::-1]),
    "strided": lambda x: tensor(np.stack([x * 0, x], -1))[..., 1],
    "offset": lambda x: tensor(np.stack([x * 0, x]))[1],
}


@each_operator
@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=5),
    layouts=st.lists(st.sampled_from(sorted(LAYOUTS)), min_size=2, max_size=2),
    dtype=st.sampled_from(FLOATS),
)
def test_shapes_and_layouts(op, path, shapes, layouts, dtype):
    operands = op.ordinary(dtype, *shapes.input_shapes)
    tensors = [LAYOUTS[name](x) for name, x in zip(layouts, operands, strict=False)]
    op.check(op(*tensors), operands, path)
    for x, before in zip(tensors, operands, strict=True):
        assert_identical(x, before)


@each_differentiable
@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=6),
    layout=st.sampled_from(sorted(LAYOUTS)),
)
def test_gradients_of_any_shape_and_layout(op, path, shapes, layout):
    operands = op.ordinary("float64", *shapes.input_shapes)
    tensors = [LAYOUTS[layout](x) for x in operands]
    for x in tensors:
        x.stop_gradient = False
    result = op(*tensors)
    g = op.ordinary("float64", result.shape, seed=1)[0]
    gradients = paddle.grad(result, tensors, LAYOUTS[layout](g))
    for x, gradient, slope in zip(
        operands, gradients, op.derivatives(*map(wide, operands)), strict=False
    ):
        scale = sum_to(x.shape, abs(g) * (abs(slope) + 1))
        assert_close(gradient, sum_to(x.shape, g * slope), 8, scale=scale)


@each_binary
@pytest.mark.parametrize(
    "shapes",
    [
        [(300, 7), (7,)],
        [(3, 1500), (1500,)],
        [(700, 3), (700, 1)],
        [(3, 1), (70_000,)],
        [(1,) * 8 + (2,), (3, 1)],
    ],
    ids=str,
)
def test_broadcasts_across_blocks(op, shapes, path):
    for order in (shapes, shapes[::-1]):
        operands = op.ordinary("float32", *order)
        op.check(dynamic(op, operands), operands, path)


@rows(lambda row: row.portable_in_graphs)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (1, 1)], ids=str)
def test_small_shapes_in_a_static_program(op, shape, path):
    operands = op.ordinary("float32", shape)
    op.check(static(op, operands), operands, path)


@each_operator
@pytest.mark.parametrize("grad", [False, True])
def test_a_view_is_still_a_view_afterwards(op, grad, path):
    base = tensor(np.ones((3, 2), "f4"))
    view = base[:, 0]
    view.stop_gradient = not grad
    op(*[view] * op.arity)
    base[...] = 5.0
    assert_identical(view, np.full(3, 5, "f4"))


@each_binary
@pytest.mark.parametrize(
    ("a", "b", "wider"),
    [
        ("float16", "float32", "float32"),
        ("bfloat16", "float64", "float64"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_floats_take_the_wider_dtype(op, a, b, wider, path):
    for shape in [(4,), ()]:
        operands = [op.ordinary(a, shape)[0], op.ordinary(b, shape)[1]]
        for order in (operands, operands[::-1]):
            op.check(dynamic(op, order), [array(x, wider) for x in order], path)


@each_binary
@each_float
@pytest.mark.parametrize("other", FLOATS)
def test_a_0d_tensor_takes_the_dtype_of_one_with_dimensions(op, dtype, other, path):
    x, y = op.ordinary(dtype, (4,))[0], array(1.5, other)
    op.check(dynamic(op, [x, y]), [x, array(y, dtype)], path)
    op.check(dynamic(op, [y, x]), [array(y, dtype), x], path)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8_widens(dtype, native):
    x = array([1, -2], dtype)
    other = array([3, 3], next(name for name in FLOAT8S if name != dtype))
    for y, wider in [(other, "float16"), (array(other, "float64"), "float64")]:
        assert_identical(
            dynamic(pn.nextafter, [x, y]), np.nextafter(array(x, wider), array(y, wider))
        )


# Each lies just off a tie between two half values, where rounding through float32 goes wrong.
ROUNDED_ONCE = [
    ("float16", 1 + 2**-11 + 2**-40, 1 + 2**-10),
    ("float16", 1 + 3 * 2**-11 - 2**-40, 1 + 2**-10),
    ("float16", 65520 - 2**-20, 65504),
    ("float16", 2**-25 + 2**-60, 2**-24),
    ("bfloat16", 1 + 2**-8 + 2**-40, 1 + 2**-7),
    ("bfloat16", -(1 + 3 * 2**-8 - 2**-40), -(1 + 2**-7)),
    ("bfloat16", 1 + 2**-8, 1),
    ("bfloat16", 1e300, math.inf),
    ("bfloat16", -1e-300, -0.0),
    ("float16", -0.0, -0.0),
    ("float16", -math.inf, -math.inf),
]


@pytest.mark.parametrize(("dtype", "value", "rounded"), ROUNDED_ONCE)
@dynamic_and_static
def test_numbers_and_0d_tensors_are_rounded_once(dtype, value, rounded, run, path):
    # nextafter gives y back if, and only if, it equals x.
    x = array([rounded], dtype)
    assert_identical(run(lambda x: pn.nextafter(x, value), [x]), x)
    assert_identical(run(pn.nextafter, [x, np.array(value)]), x)


@pytest.mark.parametrize(
    ("dtype", "value", "rounded"),
    [
        ("float32", 2**60 + 2**36 + 1, 2**60 + 2**37),
        ("float32", np.int64(2**60 + 2**36 + 1), 2**60 + 2**37),
        ("float32", np.longdouble(1) + 2**-24 + np.finfo("g").eps, 1 + 2**-23),
        ("float32", 2**-149, 2**-149),
        ("float64", 10**400, math.inf),
        ("float64", 0.1, 0.1),
        ("float64", 5e-324, 5e-324),
        ("float64", -0.0, -0.0),
        ("float64", np.float32(0.1), float(np.float32(0.1))),
        ("float64", array(0.75, "bfloat16")[()], 0.75),
        ("float64", True, 1),
        ("float64", np.True_, 1),
        ("float64", math.nan, math.nan),
    ],
    ids=lambda value: str(value)[:24],
)
@each_mode
def test_any_kind_of_number_on_either_side(dtype, value, rounded, run, path):
    def left(x):
        return pn.nextafter(value, x)

    def right(x):
        return pn.nextafter(x, value)

    x = array([rounded], dtype)
    assert_identical(run(left, [x]), x)
    assert_identical(run(right, [x]), x)


@each_mode
def test_close_numbers_stay_apart_in_one_graph(run, path):
    targets = [0.0, -0.0, 1e-300, -1e-300]

    def function(x):
        return paddle.stack([pn.nextafter(x, target) for target in targets])

    assert_identical(run(function, [np.zeros(1)]), np.nextafter(0.0, targets)[:, None])


@each_differentiable
@pytest.mark.parametrize("integer", INTEGERS)
@pytest.mark.parametrize("default", ["float32", "float64"])
def test_integers_take_the_default_dtype(op, integer, default, path):
    counts = array([0, 1, 3], integer)
    paddle.set_default_dtype(default)
    try:
        op.check(dynamic(op, [counts] * op.arity), [array(counts, default)] * op.arity, path)
        if op.arity == 2:
            op.check(op(tensor(counts), 0.3), [array(counts, default), array(0.3, default)], path)
    finally:
        paddle.set_default_dtype("float32")


@rows(lambda row: row.derivatives and row.arity == 2)
@each_float
@pytest.mark.parametrize("integer", INTEGERS)
def test_integers_take_the_dtype_of_the_float(op, dtype, integer, path):
    counts = array([0, 1, 3], integer)
    for y in (array([0.5, 1, 2], dtype), array(0.5, dtype)):
        op.check(dynamic(op, [counts, y]), [array(counts, dtype), y], path)


@dynamic_and_static
@pytest.mark.parametrize("dtype", ["bfloat16", paddle.float16, np.float32], ids=str)
def test_ulp_distance_in_a_chosen_dtype(dtype, run, path):
    name = {str: dtype, type: "float32"}.get(type(dtype), "float16")
    reference = np.array([1 / 3, 1 / 3, 1e-9, 0.1])
    rounded = array(reference, name)
    rounded[1] = np.nextafter(rounded[1], array(1, name))
    with pn.backend(path if run is dynamic else "native"):
        result = run(lambda x, y: pn.ulp_distance(x, y, dtype=dtype), [rounded, reference])
    assert result.tolist() == [0, 1, 0, 0]
    with pytest.raises(TypeError, match="'dtype' is 'int32'"):
        pn.ulp_distance(tensor(reference), 1, dtype="int32")


@dynamic_and_static
def test_tiny_numbers_become_zero_in_float16(run, path):
    # Paddle's own cast makes garbage of these.
    tiny, zero = np.float32(2**-80), np.zeros(1, "f2")
    assert_identical(run(pn.nextafter, [zero, np.array(tiny)]), zero)
    operands = [np.ones(1, "f2"), np.full(1, np.e, "f4")]
    assert_identical(run(pn.xlogy, operands, np.array([tiny]))[1], zero)


@each_operator
def test_keywords_and_aliases(op):
    operands = op.ordinary("float32", (3,))
    aliases = ["input", {"other": "y", "y": "other"}.get(op.parameters[-1], op.parameters[-1])]
    for names in (op.parameters, aliases):
        keywords = dict(zip(names, map(tensor, operands), strict=False))
        op.check(op(**keywords, name="ignored"), operands, "native")
