"""The functions of logits, against their definitions in mpmath."""

import functools
import math

import mpmath
import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import paddle_numerics as pn

from ..elementwise.table import each_float
from ..support.arrays import array, assert_identical, numpy, tensor
from ..support.derivatives import second_order, sum_to
from ..support.modes import ast, dynamic, dynamic_and_static, each_mode, sot, static
from .table import LOGIT_ROWS, each_divergence, each_of_logits, hard_pairs, stacked

pytestmark = pytest.mark.quick_graphs(mode="static", dtype="float32", path="native")

INF = math.inf


def public(op):
    """The function itself, as to_static must see it."""
    function = getattr(pn, op.name)
    keep = {"keepdim": True} if op.reduces else {}

    def call(*operands):
        return function(*operands, **keep)

    return call


@each_of_logits
@each_float
@pytest.mark.parametrize("classes", [1, 2, 10, 70])
def test_hard_rows(op, dtype, classes, path):
    operands = stacked(op, dtype, classes)
    g = op.incoming(operands)
    op.check(dynamic(op, operands, g), operands, g, path)


@each_of_logits
@each_float
@pytest.mark.parametrize("run", [static, ast, sot])
@pytest.mark.quick_graphs(mode="static", dtype="float32")
def test_hard_rows_in_a_graph(op, dtype, run, path):
    operands = stacked(op, dtype, 10)
    g = op.incoming(operands)
    op.check(run(public(op), operands, g), operands, g, path)


def check_hard_rows(op, dtype, classes, axis, path):
    operands = [np.ascontiguousarray(np.moveaxis(x, -1, axis)) for x in stacked(op, dtype, classes)]
    g = op.incoming(operands, axis)
    op.check(dynamic(functools.partial(op, axis=axis), operands, g), operands, g, path, axis)


@pytest.mark.slow
@each_of_logits
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
class TestLongHardRows:
    @pytest.mark.parametrize(("classes", "axis"), [(4099, -1), (200_000, -1), (20_000, 0)])
    def test_of_a_vocabulary(self, op, dtype, classes, axis, path):
        check_hard_rows(op, dtype, classes, axis, path)

    def test_of_more_classes_than_any_vocabulary(self, op, dtype, native):
        check_hard_rows(op, dtype, 300_001, -1, "native")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_batch_of_long_rows_is_summed_accurately(dtype, path):
    op, pairs = LOGIT_ROWS["entropy_from_logits"], hard_pairs(dtype, 200_000)
    operands = [np.stack([pairs[name][0] for name in ("unrelated", "one-hot and near")])]
    g = op.incoming(operands)
    op.check(dynamic(op, operands, g), operands, g, path)


@pytest.mark.parametrize("noise", [1e-4, pytest.param(1e-2, marks=pytest.mark.slow)])
def test_a_student_near_its_teacher_over_a_real_vocabulary(noise, path):
    rng = np.random.default_rng(0)
    p = rng.normal(-100, 3, 50_257).astype("f4")
    q = p + rng.normal(0, noise, p.size).astype("f4")
    # float64 has the differences exactly, and KL is the logarithm of their mean exponential.
    weights, gaps = np.exp(p.astype("f8") - p.max()), q.astype("f8") - p
    centred = gaps - np.average(gaps, weights=weights)
    expected = np.log1p(np.average(np.expm1(centred) - centred, weights=weights))
    assert dynamic(pn.kl_from_logits, [p, q]) == pytest.approx(expected, rel=2e-6, abs=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("weight", [1e-6, 0.1, 0.999])
def test_js_with_a_weight(dtype, weight, path):
    op = LOGIT_ROWS["js_from_logits"]
    operands = stacked(op, dtype, 10)
    g = op.incoming(operands)
    op.check(
        dynamic(functools.partial(op, weight=weight), operands, g), operands, g, path, weight=weight
    )


@each_of_logits
@dynamic_and_static
@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(3, 4, 5)], 0),
        ([(3, 4, 5)], 1),
        ([(3, 4, 5)], -1),
        ([(2, 3, 16)], -2),
        ([(60, 2)], 0),
        ([(4,), (3, 4)], 1),
        ([(2, 1, 60), (3, 60)], -1),
        ([(2, 4, 3), (4, 1)], 1),
        ([(0, 4), (4,)], -1),
        ([(4, 0)], 0),
        # Paddle slices up to rank 6, and unsqueezes up to rank 8.
        ([(2, 1, 1, 3, 1, 1, 2)], 3),
        ([(2, 1, 1, 1, 1, 1, 1, 1, 3)], -1),
    ],
    ids=str,
)
def test_any_axis_and_broadcast(op, run, shapes, axis, path):
    operands = op.ordinary("float64", *shapes)
    axis = axis - max(map(len, shapes)) * (axis >= 0) if op.arity == 1 else axis
    g = op.incoming(operands, axis)
    value, *gradients = run(functools.partial(op, axis=axis), operands, g)
    op.check([value], operands, g, path, axis)
    for gradient, x, slope in zip(
        gradients, operands, op.oracle(operands, g, axis)[1:], strict=True
    ):
        assert gradient.shape == x.shape
        np.testing.assert_allclose(gradient, sum_to(x.shape, slope), 1e-12, 1e-14)


@each_divergence
@each_float
def test_a_broadcast_gradient_in_each_dtype(op, dtype, path):
    operands = [array([0, -58, 1], dtype), array([[0, -57, 2], [1, -60, 0]], dtype)]
    g = op.incoming(operands)
    expected = op.oracle(operands, g)[1].sum(0)
    np.testing.assert_allclose(dynamic(op, operands, g)[1].astype("f8"), expected, 1e-2, 3e-8)


@each_of_logits
@each_float
@dynamic_and_static
def test_the_class_axis_is_dropped_by_default(op, dtype, run, path):
    for shape in [(5,), (3, 5)]:
        operands = op.ordinary(dtype, shape)
        g = op.incoming(operands)
        value, *gradients = run(getattr(pn, op.name), operands, g[..., 0] if op.reduces else g)
        op.check([value[..., None] if op.reduces else value, *gradients], operands, g, path)


@each_of_logits
@each_float
@dynamic_and_static
@pytest.mark.parametrize("classes", [3, 70])
def test_a_bad_row_is_nan_and_harms_nothing_else(op, dtype, run, classes, path):
    clean = op.ordinary(dtype, (7, classes))
    g = op.incoming(clean)
    g[4:] = 0
    before = run(op, clean, g)
    for which in range(op.arity):
        operands = [x.copy() for x in clean]
        operands[which][1::3, 1], operands[which][2::3, -1], operands[which][3::3] = (
            np.nan,
            INF,
            -INF,
        )
        value, *gradients = run(op, operands, g)
        for a, b in zip((value, *gradients), before, strict=True):
            assert_identical(a[0], b[0])
        assert np.isnan(value[1:].astype("f8")).all()
        for gradient in gradients:
            assert np.isnan(gradient[1:4, 0].astype("f8")).all()
            assert not gradient[4:].astype("f8").any()


@each_divergence
@each_float
def test_equal_operands_give_exactly_zero(op, dtype, path):
    x = stacked(op, dtype, 70)[0]
    for result in dynamic(op, [x, x], op.incoming([x])):
        assert not result.astype("f8").any()


@each_mode
@pytest.mark.parametrize("masked", [0, 30])
@pytest.mark.parametrize(
    ("name", "rows", "value", "last_gradient"),
    [
        ("kl_from_logits", [[5] + [0] * 7, [-INF] + [0] * 7], INF, [0] * 8),
        ("kl_from_logits", [[5] + [0] * 7, [-100] + [0] * 7], 97.17, [-0.95496] + [0.13642] * 7),
        ("kl_from_logits", [[0, 0], [0, -120]], 59.3069, [0.5, -0.5]),
        ("entropy_from_logits", [[0, 0, -INF]], 0.693147, [0, 0, 0]),
    ],
)
def test_rows_that_other_libraries_get_wrong(run, masked, name, rows, value, last_gradient, path):
    operands = [np.float32(row + [-INF] * masked) for row in rows]
    results = run(getattr(pn, name), operands, np.ones((), "f4"))
    np.testing.assert_allclose(results[0], value, 1e-4)
    np.testing.assert_allclose(results[-1], last_gradient + [0] * masked, 1e-4)


def test_an_overflow_that_clip_discards_does_no_harm(path):
    results = dynamic(lambda x: pn.expm1mx(x).clip(max=10), [np.float32([100])], np.float32([1]))
    np.testing.assert_array_equal(results, [[10], [0]])


@each_of_logits
@pytest.mark.parametrize("shapes", [[(2, 5)], [(5,), (2, 5)], [(1, 60)]], ids=str)
def test_second_order_against_differences_of_the_oracle(op, shapes, path):
    operands, weights = (op.ordinary("float64", *shapes, seed=seed) for seed in (0, 1))
    for x in operands:
        x[..., 2] = -INF
    operands[0][..., 3] = -INF
    g, step = op.incoming(operands), 2.0**-17
    *results, toward_g = second_order(op, operands, g, weights)
    above, below = (
        op.oracle([x + w * shift for x, w in zip(operands, weights, strict=True)], g)
        for shift in (step, -step)
    )
    for result, a, b in zip(results, above[1:], below[1:], strict=True):
        np.testing.assert_allclose(result, sum_to(result.shape, a - b) / (2 * step), 1e-7, 1e-9)
    finite = np.isfinite(above[0])
    expected = (above[0][finite] - below[0][finite]) / (2 * step)
    np.testing.assert_allclose(toward_g[finite], expected, 1e-7, 1e-9)


@each_of_logits
def test_second_order_leaves_a_discarded_bad_row_alone(op, path):
    operands, weights = (op.ordinary("float32", (2, 4), seed=seed) for seed in (0, 1))
    operands[0][1], g = -INF, op.incoming(operands)
    g[1] = 0
    for result in second_order(op, operands, g, weights)[:-1]:
        assert result[0].all()
        assert not result[1].any()


@each_of_logits
def test_third_order_is_right_or_raises(op, path):
    x, q = tensor([0.3, -0.4], grad=True), tensor([1.0, 0.0])

    def exact(t):
        logs = [
            [z - mpmath.log(mpmath.exp(a) + mpmath.exp(b)) for z in (a, b)]
            for a, b in [(t, mpmath.mpf(-0.4)), (1, 0)]
        ]
        mean = [mpmath.log((mpmath.exp(a) + mpmath.exp(b)) / 2) for a, b in zip(*logs, strict=True)]

        def kl(own, other):
            return sum(mpmath.exp(a) * (a - b) for a, b in zip(own, other, strict=True))

        values = [
            logs[0][0],
            -kl(logs[0], [0, 0]),
            kl(*logs),
            (kl(logs[0], mean) + kl(logs[1], mean)) / 2,
        ]
        return values[list(LOGIT_ROWS).index(op.name)]

    result = op(*[x, q][: op.arity])
    for _ in range(2):
        (result,) = paddle.grad(result[0], x, create_graph=True)
    if path == "native":
        with pytest.raises(NotImplementedError, match="portable"):
            paddle.grad(result[0], x)
    else:
        assert paddle.grad(result[0], x)[0][0].item() == pytest.approx(
            float(mpmath.diff(exact, 0.3, 3)), 1e-10
        )


@each_of_logits
@pytest.mark.parametrize("prim", [False, True])
def test_second_order_in_a_graph_raises(op, prim, path):
    def slope(*tensors):
        return paddle.static.gradients(op(*tensors) * tensors[0], tensors[0])[0]

    paddle.base.core._set_prim_all_enabled(prim)
    try:
        with pytest.raises(ValueError, match="has no grad op"):
            static(slope, op.ordinary("float64", (3,)), np.ones(3))
    finally:
        paddle.base.core._set_prim_all_enabled(False)


@each_of_logits
def test_native_results_do_not_depend_on_the_threads(op, native):
    operands = op.ordinary("float32", (40, 9000))
    results = []
    try:
        for threads in (1, 3):
            paddle.base.core.set_num_threads(threads)
            results.append(dynamic(op, operands, op.incoming(operands)))
    finally:
        paddle.base.core.set_num_threads(1)
    for a, b in zip(*results, strict=True):
        assert_identical(a, b)


@each_of_logits
def test_promotion_and_views(op, path):
    operands = [np.array([[1, 0], [3, 5], [0, 0]]), array([[1, 2], [0.5, 0], [3, 1]], "float16")]
    tensors = [tensor(x).transpose([1, 0]) for x in operands[: op.arity]]
    promoted = [array(x.T, "float16" if op.arity == 2 else "float32") for x in operands[: op.arity]]
    op.check([op(*tensors)], promoted, op.incoming(promoted), path)


@each_of_logits
def test_no_grad_and_one_operand_that_needs_a_gradient(op, path):
    operands = op.ordinary("float32", (2, 3))
    g = op.incoming(operands)
    for wanted in range(op.arity):
        tensors = [tensor(x, grad=i == wanted) for i, x in enumerate(operands)]
        with paddle.no_grad():
            assert op(*tensors).stop_gradient
        op(*tensors).backward(tensor(g))
        np.testing.assert_allclose(
            numpy(tensors[wanted].grad), op.oracle(operands, g)[1 + wanted], 1e-4
        )


@pytest.mark.slow
@each_of_logits
def test_finite_logits_are_quiet_under_the_check_for_nan_and_inf(op, path, checking_nan_and_inf):
    operands = stacked(op, "float32", 10)
    g = op.incoming(operands)
    with np.errstate(all="ignore"):
        finite = np.isfinite(
            [
                *(x.sum(1) * 0 for x in np.float64(operands)),
                *array(op.oracle(operands, g)[0], "float32").T,
            ]
        ).all(0)
    checking_nan_and_inf(True)
    results = dynamic(op, [x[finite] for x in operands], g[finite])
    assert len(results[0]) > 15


@each_of_logits
def test_bad_input(op, path):
    x = paddle.ones([2, 3])
    rest = [x] * (op.arity - 1)
    for error, message, operands, axis in [
        (TypeError, "must be a Tensor, not float", [1.0, *rest], -1),
        (TypeError, "must be a Tensor, not numpy.ndarray", [np.ones(3), *rest], -1),
        (TypeError, "has dtype complex64", [x.astype("complex64"), *rest], -1),
        (TypeError, "'axis' must be an integer", [x, *rest], None),
        (TypeError, "'axis' must be an integer", [x, *rest], [0, 1]),
        (ValueError, "has no axis 2", [x, *rest], 2),
        (ValueError, "has no axis -3", [x, *rest], -3),
        (
            ValueError,
            r"of shape \[\] has no axis",
            [paddle.ones([]), *rest],
            -1 if op.reduces else 1,
        ),
        *[(ValueError, "the class axis is empty", [paddle.ones([2, 0])] * op.arity, -1)]
        * op.reduces,
    ]:
        with pytest.raises(error, match=rf"{op.name}\(\): .*{message}"):
            op(*operands, axis=axis)


@each_divergence
def test_operands_that_do_not_fit_together(op, path):
    with pytest.raises(ValueError, match="'p' has 1 classes, but 'q' has 3"):
        op(paddle.ones([2, 1]), paddle.ones([2, 3]))
    with pytest.raises(ValueError, match="do not broadcast"):
        op(paddle.ones([2, 3]), paddle.ones([4, 3]))
    specs = [InputSpec([None, None]), InputSpec([None, None])]
    function = getattr(pn, op.name)

    def model(p, q):
        return function(p, q)

    compiled = paddle.jit.to_static(model, specs, full_graph=True, backend=None)
    for p, q in [(1, 3), (3, 1)]:
        with pytest.raises(ValueError, match=r"classes|shape"):
            compiled(paddle.ones([2, p]), paddle.ones([2, q]))


@pytest.mark.parametrize(
    ("weight", "error"),
    [(0, ValueError), (1.0, ValueError), (math.nan, ValueError), ("0.5", TypeError)],
)
def test_a_bad_weight(weight, error):
    with pytest.raises(error, match="'weight' must be"):
        pn.js_from_logits(paddle.ones([2]), paddle.ones([2]), weight=weight)


def test_install_leaves_paddles_softmaxes_alone(installed):
    assert pn.log_softmax not in (
        paddle.nn.functional.log_softmax,
        vars(paddle.special).get("log_softmax"),
    )
