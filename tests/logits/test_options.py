"""`temperature`, `dtype` and `dim`, on hard and on dense rows; and second derivatives."""

import functools
import math

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..elementwise.table import TABLE, each_float
from ..support.arrays import assert_identical, finfo, numpy, tensor
from ..support.derivatives import second_order
from ..support.modes import ast, dynamic, each_mode, sot, static
from .dense_rows import dense_pairs, truth
from .second_derivatives import check_second_order, second_order_rows
from .table import LOGIT_ROWS, each_of_logits, stacked

INF = math.inf


def with_options(op, **options):
    """The function itself, as to_static must see it."""
    function, options = getattr(pn, op.name), options | {"keepdim": True} if op.reduces else options

    def call(*operands):
        return function(*operands, **options)

    return call


def check(op, operands, path, run=dynamic, expected=None, **options):
    g = op.incoming(operands, dtype=options.get("dtype"))
    expected = expected and expected(op.name, operands, g, **options)
    results = run(with_options(op, **options), operands, g)
    op.check(results, operands, g, path, expected=expected, **options)


@each_of_logits
@each_float
@pytest.mark.parametrize(("classes", "temperature"), [(2, 0.6), (10, 1.7), (130, 0.1), (600, 0.7)])
def test_hard_rows_at_a_temperature(op, dtype, classes, temperature, path):
    check(op, stacked(op, dtype, classes), path, temperature=temperature)


@each_of_logits
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("temperature", [1e-12, 1e30])
def test_an_extreme_temperature(op, dtype, temperature, path):
    check(op, stacked(op, dtype, 3), path, temperature=temperature)


@each_of_logits
@pytest.mark.parametrize("temperature", [1e-50, 1e39])
def test_a_temperature_that_float32_cannot_hold(op, temperature, path):
    size = 1e-44 if temperature < 1 else 3e37
    operands = [x * np.float32(size) for x in op.ordinary("float32", (2, 5))]
    g = op.incoming(operands)
    op.check(
        [op(*map(tensor, operands), temperature=temperature)],
        operands,
        g,
        path,
        temperature=temperature,
    )


@pytest.mark.parametrize("name", ["FP16", "BF16", "FP32", "FP64"])
def test_a_dtype_as_older_paddle_code_gives_it(name):
    old, new = (
        getattr(paddle.base.core.VarDesc.VarType, name),
        name.replace("FP", "float").replace("BF", "bfloat"),
    )
    x = tensor([1, 2], new)
    assert pn.log_softmax(x, dtype=old).dtype == getattr(paddle, new)
    assert pn.ulp_distance(tensor([1.0]), 1 + finfo(new).eps.astype("f8"), dtype=old).item() == 1


@each_of_logits
@pytest.mark.parametrize("temperature", [1e-300, 1e300])
def test_logits_that_are_as_extreme_as_their_temperature(op, temperature, path):
    check(
        op, [x * temperature for x in op.ordinary("float64", (2, 5))], path, temperature=temperature
    )


@each_of_logits
@pytest.mark.parametrize(
    ("own", "dtype"),
    [
        ("float16", "float32"),
        ("bfloat16", "float32"),
        ("bfloat16", "float64"),
        ("float32", "float64"),
    ],
)
def test_a_wider_result_has_its_own_bounds(op, own, dtype, path):
    check(op, stacked(op, own, 10), path, temperature=0.7, dtype=dtype)


@each_of_logits
@pytest.mark.parametrize("run", [static, pytest.param(ast, marks=pytest.mark.slow)])
def test_the_options_in_a_graph(op, run, path):
    check(op, stacked(op, "bfloat16", 10), path, run, temperature=0.7, dtype="float32")


@pytest.mark.parametrize("run", [static, ast, sot])
def test_a_graph_keeps_the_summaries_of_long_rows(run, native):
    op = LOGIT_ROWS["kl_from_logits"]
    check(op, stacked(op, "float32", 600), "native", run, temperature=0.7)


@each_of_logits
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("classes", "temperature"), [(600, 2.3), pytest.param(50_257, 0.6, marks=pytest.mark.slow)]
)
def test_dense_rows(op, dtype, classes, temperature, path):
    operands = stacked(op, dtype, classes, dense_pairs)
    wide = {"dtype": "float32"} if dtype == "bfloat16" else {}
    check(op, operands, path, expected=truth, temperature=temperature, **wide)


@each_of_logits
def test_the_dense_rows_truth_is_mpmaths(op):
    operands = stacked(op, "float64", 60, dense_pairs)
    g = op.incoming(operands)
    for a, b in zip(
        truth(op.name, operands, g, 0.6), op.oracle(operands, g, temperature=0.6), strict=True
    ):
        with np.errstate(invalid="ignore"):
            size = np.where(np.isfinite(b), abs(b), 0).max(-1, keepdims=True)
            assert ((a == b) | (abs(a - b) <= 2e-14 * size)).all()


@each_of_logits
@pytest.mark.parametrize("shape", [(70, 1000), (2, 1000, 35)], ids=str)
def test_the_portable_path_in_pieces(op, shape):
    operands = op.ordinary("float32", shape)
    g = op.incoming(operands, 1)
    with pn.backend("portable"):
        results = dynamic(functools.partial(op, axis=1), operands, g)
        seconds = second_order(functools.partial(op, axis=1), operands, g, operands)
    *results, g = (np.moveaxis(x, 1, -1) for x in (*results, g))
    moved = [np.moveaxis(x, 1, -1) for x in operands]
    op.check(results, moved, g, "portable", expected=truth(op.name, moved, g))
    with pn.backend("native"):
        native = second_order(
            functools.partial(op, axis=1), operands, np.moveaxis(g, -1, 1), operands
        )
    for a, b in zip(seconds, native, strict=True):
        np.testing.assert_allclose(a, b, 0, 1e-4 * abs(b).max())


def test_kl_overflows_in_the_results_dtype(path):
    operands, g = [np.float16([0, -1]), np.float16([-6e4, 6e4])], np.ones((), "f4")
    value, *gradients = dynamic(pn.kl_from_logits, operands, g.astype("f2"))
    assert (value, np.any(gradients)) == (INF, False)
    value, _, toward_q = dynamic(functools.partial(pn.kl_from_logits, dtype="float32"), operands, g)
    assert value == pytest.approx(120_000 / (1 + math.exp(-1)) - 0.582, 1e-5)
    np.testing.assert_allclose(toward_q, [-0.731, 0.731], 1e-3)


def test_logits_that_a_division_would_spoil(path):
    p, q = (tensor([first, 20.5, 19], "bfloat16") for first in (21.25, 21.375))
    assert pn.kl_from_logits(p, q, temperature=0.6, dtype="float32").item() == pytest.approx(
        0.00378, 2e-3
    )
    x = tensor([7000, 7004], "float16")
    assert numpy(pn.log_softmax(x, temperature=0.1)).tolist() == [-40, 0]


@pytest.mark.parametrize("classes", [2, 600])
def test_the_gradient_of_js_where_the_rows_hardly_overlap(classes, path):
    rows = [np.float32([0] + [-89 - math.log(classes - 1)] * (classes - 1))]
    rows.append(rows[0][::-1].copy())
    check(LOGIT_ROWS["js_from_logits"], rows, path)
    if classes == 2:
        slope = dynamic(pn.js_from_logits, rows, np.ones((), "f4"))[1][0]
        assert slope == pytest.approx(9.912e-38, 1e-3, 0)


@pytest.mark.parametrize("weight", [1e-12, 1 - 1e-12])
def test_js_with_an_extreme_weight(weight, path):
    op = LOGIT_ROWS["js_from_logits"]
    check(op, stacked(op, "float64", 10), path, weight=weight)


@each_of_logits
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivatives_also_on_rows_that_are_nearly_one_hot(op, dtype, path):
    operands, weights, g = second_order_rows(op, dtype)
    results = second_order(functools.partial(op, temperature=0.7), operands, g, weights)
    check_second_order(op, results, operands, weights, g, path, 0.7)


def test_the_fisher_information_of_a_confident_row_is_positive(path):
    x, v = tensor([18.0, 0, -1], "float32", grad=True), tensor([1, 0.5, 0.25], "float32")
    (slope,) = paddle.grad(pn.kl_from_logits(x.detach(), x), x, create_graph=True)
    (product,) = paddle.grad(slope, x, v)
    assert product[0].item() == pytest.approx(1.18e-8, 2e-3, 0)
    assert (product * v).sum().item() == pytest.approx(6.96e-9, 2e-3, 0)


@each_of_logits
def test_dim_is_axis(op):
    function, tensors = getattr(pn, op.name), [tensor(x) for x in op.ordinary("float32", (2, 3))]
    assert_identical(function(*tensors, dim=0), numpy(function(*tensors, 0)))
    with pytest.raises(TypeError, match="both 'axis' and its alias 'dim'"):
        function(*tensors, 0, dim=0)


@pytest.mark.parametrize("dtype", ["float32", paddle.float32, np.float32, np.dtype("f4")], ids=repr)
def test_a_dtype_as_log_softmaxs_third_argument(dtype, path):
    x = tensor([0.0, 1], "bfloat16")
    assert pn.log_softmax(x, -1, dtype).dtype == paddle.float32
    assert pn.log_softmax(x, -1, None, "its name").dtype == paddle.bfloat16
    with pytest.raises(TypeError, match="'dtype' is its name"):
        pn.log_softmax(x, -1, "its name")
    with pytest.raises(TypeError, match="multiple values for argument 'dtype'"):
        pn.log_softmax(x, -1, dtype, dtype="float64")


def test_integers_are_not_rounded_on_their_way_to_float64(path):
    result = pn.log_softmax(paddle.to_tensor([2**30, 2**30 + 1]), dtype="float64")
    assert result[0].item() == pytest.approx(-math.log1p(math.e), 1e-14)


@each_mode
def test_log_softmax_of_a_0d_tensor(run, path):
    assert run(pn.log_softmax, [np.float32(3)], np.float32(2)) == (0, 0)


def test_log_softmax_of_an_empty_class_axis(path):
    x = tensor(np.zeros((2, 0)), "bfloat16", grad=True)
    result = pn.log_softmax(x, dtype="float32")
    assert (result.shape, result.dtype, result.stop_gradient) == ([2, 0], paddle.float32, False)


def test_a_keyword_argument_is_not_lost_in_the_place_of_name():
    x, label = paddle.ones([2]), paddle.zeros([], "int64")
    for function, arguments, keyword in [
        (pn.js_from_logits, (x, x, -1, False, 0.9), "weight=0.9"),
        (pn.js_from_logits, (x, x, -1, False, 2.0), "temperature=2.0"),
        (pn.kl_from_logits, (x, x, -1, False, 0.5), "temperature=0.5"),
        (pn.entropy_from_logits, (x, -1, False, paddle.float64), "dtype=paddle.float64"),
        (pn.log_prob_from_logits, (x, label, -1, 0), "ignore_index=0"),
        (pn.log_prob_from_logits, (x, label, -1, True), "return_entropy=True"),
        (pn.nextafter, (x, x, True), "straight_through=True"),
        *((getattr(pn, op.name), [x] * (op.arity + 1), "out=...") for op in TABLE),
    ]:
        with pytest.raises(TypeError, match=f"'name' must be a string.*Did you mean {keyword}"):
            function(*arguments)


@each_of_logits
@pytest.mark.parametrize(
    ("option", "value", "error", "message"),
    [
        *(
            ("temperature", t, ValueError, "positive and finite")
            for t in (0, -1.0, INF, math.nan, 10**400)
        ),
        ("temperature", "2", TypeError, "must be a number, not str"),
        ("temperature", True, TypeError, "must be a number, not bool"),
        ("temperature", paddle.ones([]), TypeError, "divide .* first, and mask classes after"),
        *(
            ("dtype", d, TypeError, "accepted are float32, float64")
            for d in ("float16", "int64", 3)
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_option(op, option, value, error, message):
    with pytest.raises(error, match=rf"{op.name}\(\): '{option}' .*{message}"):
        op(*[paddle.ones([2])] * op.arity, **{option: value})


@pytest.mark.parametrize(("weight", "call"), [(0, "p, q"), (1.0, "q, p")])
def test_a_weight_at_either_end_names_its_kl(weight, call):
    p, q = tensor([0.0, 2]), tensor([1.0, 0])
    with pytest.raises(ValueError, match=rf"stands for kl_from_logits\({call}\)"):
        pn.js_from_logits(p, q, weight=weight)
    limit = pn.js_from_logits(p, q, weight=abs(weight - 1e-8)).item() / 1e-8
    assert limit == pytest.approx(pn.kl_from_logits(*[p, q][:: -1 if weight else 1]).item(), 1e-6)
