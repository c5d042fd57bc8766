"""logsumexp and cross entropy, against their definitions in mpmath."""

import dataclasses
import functools
import math

import mpmath
import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import RELATIVE_BOUNDS

from ..elementwise.table import each_float
from ..support.arrays import array, assert_identical, numpy, tensor, wide
from ..support.derivatives import second_order
from ..support.modes import ast, dynamic, dynamic_and_static, sot, static
from ..support.processes import run_code
from .label_oracle import some_labels
from .losses import LOGSUMEXP, PLAIN, SMOOTHED, SOFT, SOFT_SMOOTHED, each_loss, each_of_few_losses
from .second_derivatives import check_second_order, second_order_rows
from .table import stacked

pytestmark = pytest.mark.quick_graphs(mode="static", dtype="float32")

INF, NAN = math.inf, math.nan
cross_entropy = pn.cross_entropy_from_logits


def check(op, operands, path, run=dynamic, axis=-1, **options):
    """Hard labels are often the top class."""
    given = {}
    if op.name == "cross_entropy_from_logits" and not op.is_soft:
        given["labels"] = np.moveaxis(
            some_labels(np.moveaxis(operands[0], axis, -1), 1), -1, axis
        ).clip(0)

    @paddle.jit.marker.unified
    def call(*tensors):
        return op(*tensors, axis=axis, **options, **{k: paddle.assign(x) for k, x in given.items()})

    g = op.incoming(operands, axis, options.get("dtype"))
    op.check(run(call, operands, g), operands, g, path, axis, **given, **options)


@each_loss
@each_float
@pytest.mark.parametrize(
    ("classes", "temperature"), [(1, 1), (2, 0.6), (10, 1), (130, 0.1), (600, 1.7)]
)
def test_hard_rows(op, dtype, classes, temperature, path):
    check(op, stacked(op, dtype, classes), path, temperature=temperature)


@each_of_few_losses
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("run", [static, ast, sot])
def test_hard_rows_in_a_graph(op, dtype, run, path):
    check(op, stacked(op, dtype, 10), path, run, temperature=0.7)


@pytest.mark.slow
@each_of_few_losses
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_hard_rows_of_a_vocabulary(op, dtype, path):
    check(op, stacked(op, dtype, 50_257), path, temperature=0.7, dtype="float32")


@each_of_few_losses
@pytest.mark.parametrize("temperature", [1e-12, 1e30])
def test_an_extreme_temperature(op, temperature, path):
    check(op, stacked(op, "float32", 3), path, temperature=temperature)


@pytest.mark.parametrize("op", [SMOOTHED, SOFT_SMOOTHED], ids=str)
@pytest.mark.parametrize(("smoothing", "z_loss"), [(1, 0), (1e-19, 1e-19), (1e-46, 0), (0.5, 1e30)])
def test_extreme_options(op, smoothing, z_loss, path):
    op = dataclasses.replace(op, label_smoothing=smoothing, z_loss=z_loss)
    check(op, stacked(op, "float32", 4), path)


@each_of_few_losses
@dynamic_and_static
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5,), 0), ((3, 4, 5), 0), ((2, 3, 40), 1), ((0, 4), -1), ((2, 1, 1, 3, 1, 1, 2), 3)],
    ids=str,
)
def test_any_axis(op, shape, axis, run, path):
    check(op, op.ordinary("float32", shape), path, run, axis)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("classes", "temperature"), [(2, 1), (7, 0.7), (16, 1), (33, 0.9), (300, 1), (5000, 0.3)]
)
def test_logsumexp_near_zero(dtype, classes, temperature, path):
    """Log-probabilities, and rows whose highest logit is 0, show the errors of the weights."""
    rng, rows = np.random.default_rng(0), 300_000 // classes
    x = rng.normal(size=(rows, classes)) * np.exp(rng.uniform(-2, 3, (rows, 1)))
    x[::3] = x[::3, :1]  # Equal terms are rounded alike in their sum.
    x[::3, 0] += rng.uniform(0, 12, len(x[::3]))
    x -= x.max(-1, keepdims=True)
    x[::2] -= np.log(np.exp(x[::2]).sum(-1, keepdims=True)) * rng.uniform(0.5, 1, (len(x[::2]), 1))
    x = array(x * temperature, dtype)
    top = wide(x).max(-1, keepdims=True)
    others = np.sort(np.exp((wide(x) - top) / wide(np.float64(temperature))), -1)[:, :-1].sum(-1)
    top = top[:, 0] / wide(np.float64(temperature))
    truth = top + np.log1p(others)
    found = numpy(pn.logsumexp(tensor(x), -1, temperature=temperature))
    size = np.maximum(abs(truth), abs(top)).astype("f8")
    errors = abs(wide(found) - truth).astype("f8") / np.spacing(array(size, dtype))
    assert errors[size > np.finfo(dtype).tiny].max() <= 4


@each_float
@dynamic_and_static
@pytest.mark.parametrize("classes", [3, 600])
def test_logsumexp_of_rows_that_are_not_finite(dtype, classes, run, path):
    x = np.full((7, classes), -INF)
    x[1:, 0] = [INF, INF, NAN, 2, INF, NAN]
    x[2, -1], x[1, 1] = NAN, 1
    g = array([1, 1, 1, 1, 1, 0, 0], dtype)
    value, gradient = run(lambda x: pn.logsumexp(x, -1), [array(x, dtype)], g)
    assert_identical(value, array([-INF, INF, NAN, NAN, 2, INF, NAN], dtype))
    gradient = gradient.astype("f8")
    assert np.isnan(gradient[1:4]).all()
    assert abs(gradient[[0, 4, 5, 6]]).sum(-1) == pytest.approx([0, 1, 0, 0], 1e-5, 0)


@each_float
@dynamic_and_static
def test_logsumexp_of_no_classes(dtype, run, path):
    x, g = array(np.zeros((2, 0)), dtype), array([1, 1], dtype)
    value, gradient = run(lambda x: pn.logsumexp(x, 1), [x], g)
    assert_identical(value, array([-INF, -INF], dtype))
    assert gradient.shape == (2, 0)


@pytest.mark.parametrize("op", [PLAIN, SMOOTHED, SOFT, SOFT_SMOOTHED], ids=str)
@dynamic_and_static
@pytest.mark.parametrize("classes", [3, 600])
def test_a_bad_row_is_nan_and_harms_nothing_else(op, classes, run, path):
    operands = op.ordinary("float32", (9, classes))
    g, x = op.incoming(operands), operands[0]
    x[1::4, 1], x[2::4, -1], x[3::4], operands[-1][4::4, 1], g[5:] = NAN, INF, -INF, NAN, 0
    labels = {} if op.is_soft else {"labels": np.zeros((9, 1), "i8")}
    results = run(
        lambda *x: op(*x, **{k: paddle.assign(v) for k, v in labels.items()}), operands, g
    )
    op.check([each[:1] for each in results], [each[:1] for each in operands], g[:1], path)
    value, *gradients = results
    assert np.isnan(value[1:]).all()
    for gradient in gradients:
        assert np.isnan(gradient[1:5, 0]).all()
        assert not gradient[5:].any()


@dynamic_and_static
@pytest.mark.parametrize("classes", [3, 600])
def test_an_ignored_row_gives_zero_whatever_it_holds(classes, run, path):
    (x,) = SMOOTHED.ordinary("float32", (4, classes))
    x[1], x[2], labels = NAN, -INF, np.array([[0], [7], [7], [7]])
    g = np.float32([[1], [INF], [NAN], [1]])
    results = run(lambda x: SMOOTHED(x, labels=paddle.assign(labels), ignore_index=7), [x], g)
    SMOOTHED.check([each[:1] for each in results], [x[:1]], g[:1], path)
    assert not any(each[1:].any() for each in results)


def test_a_label_that_is_no_class(path):
    x = np.zeros((2, 3), "f4")
    if paddle.get_device() == "cpu":
        with pytest.raises(ValueError, match="the label -1 is neither one of the 3 classes"):
            cross_entropy(tensor(x), tensor([0, -1]))
    else:
        assert np.isnan(cross_entropy(tensor(x), tensor([0, -1])).numpy()).tolist() == [False, True]
    value, gradient = static(
        lambda x: cross_entropy(x, paddle.assign(np.array([0, 3])), z_loss=0.5),
        [x],
        np.ones(2, "f4"),
    )
    assert np.isnan(value).tolist() == [False, True]
    assert gradient.any(-1).tolist() == [True, False]


def test_a_padded_vocabulary_gives_the_same_smoothed_loss(path):
    (x,) = SMOOTHED.ordinary("float32", (3, 10))
    padded, g = np.pad(x, [(0, 0), (0, 54)], constant_values=-INF), np.ones((3, 1), "f4")
    value, gradient = dynamic(SMOOTHED, [padded], g)
    SMOOTHED.check([value, gradient[:, :10]], [x], g, path)
    assert not gradient[:, 10:].any()


def test_negative_soft_labels(path):
    x, labels = np.float32([[0, 1, 2], [0, -INF, 1]]), np.float32([[-1, 0.5, -2], [1, -1, 0]])
    value, gradient, _ = dynamic(cross_entropy, [x, labels], np.ones(2, "f4"))
    truth, slope, _ = SOFT.oracle([x, labels], np.ones((2, 1)))
    np.testing.assert_allclose(value, truth[:, 0], 1e-5)
    np.testing.assert_allclose(gradient, slope, 1e-4)


@pytest.mark.parametrize(
    ("of_x", "of_labels", "expected"),
    [
        ("bfloat16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
        ("float32", "bfloat16", "float32"),
        ("float16", "float64", "float64"),
    ],
)
@dynamic_and_static
def test_soft_labels_of_another_dtype_are_not_rounded(of_x, of_labels, expected, run, path):
    x, labels = SOFT.ordinary("float64", (3, 600))
    operands, g = [array(x, of_x), array(labels, of_labels)], np.ones((3, 1), expected)
    value, *gradients = run(cross_entropy, operands, g[:, 0])
    SOFT.check([value[:, None], *gradients], operands, g, path, dtype=expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
@dynamic_and_static
def test_labels_of_any_integer_dtype_and_both_shapes(dtype, run, path):
    x, labels = array([[0, 1, 2], [0, 0, 5]], "bfloat16"), np.array([2, 0], dtype)
    expected = PLAIN.oracle([x], np.ones((2, 1)), labels=labels[:, None])[0]
    for given in (labels, labels[:, None]):
        for function, sign in [(cross_entropy, 1), (pn.log_prob_from_logits, -1)]:
            result = run(function, [x, given])
            assert (result.dtype, result.shape) == (np.float32, given.shape)
            np.testing.assert_allclose(result.ravel(), sign * expected[:, 0], 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivatives_of_logsumexp(dtype, path):
    operands, weights, g = second_order_rows(LOGSUMEXP, dtype)
    results = second_order(functools.partial(LOGSUMEXP, temperature=0.7), operands, g, weights)
    check_second_order(LOGSUMEXP, results, operands, weights, g, path, 0.7)


def second_derivatives_of(op, x, labels, u, v, g, temperature):
    """Of one row: toward x, the labels and g, by differences of the definition."""
    count, step = len(x), mpmath.mpf(2) ** -200

    def loss(point):
        scaled, weights = point[:count] / temperature, point[count:-1] * (1 - op.label_smoothing)
        total = mpmath.log(sum(map(mpmath.exp, scaled)))
        weights = weights + mpmath.mpf(op.label_smoothing) / count
        return point[-1] * (op.z_loss * total**2 - sum(weights * (scaled - total)))

    def slope(function, direction):
        return lambda at: (
            (function(at + direction * step) - function(at - direction * step)) / (2 * step)
        )

    point = np.array([mpmath.mpf(each) for each in [*x.tolist(), *labels.tolist(), float(g)]])
    along = slope(loss, np.array([*u.tolist(), *v.tolist(), 0], object))
    found = [float(slope(along, each)(point)) for each in np.eye(len(point)).astype(object)]
    return np.split(found, [count, 2 * count])


@pytest.mark.parametrize("op", [PLAIN, SMOOTHED, SOFT, SOFT_SMOOTHED], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivatives_of_cross_entropy(op, dtype, path):
    p = array([[18, 0, -1], [40, 0, -1], [0, 45, 1], [0.5, 0, -1], [0, 1, -1e9]], dtype)
    operands = op.operands_from(
        p, array([[17, 1, 0], [0, 0, 1], [0, 30, 0], [1, 0, 2], [0, 0, -INF]], dtype)
    )
    u, v = (array([each] * len(p), dtype) for each in ([1, 0.5, 0.25], [-0.5, 2, 1]))
    g, labels = op.incoming(operands), op.weights(operands, -1, None)
    results = second_order(functools.partial(op, temperature=0.7), operands, g, [u, v][: op.arity])
    for row in range(len(p)):
        with mpmath.workprec(1200):
            truths = second_derivatives_of(
                op, p[row], labels[row], u[row], v[row] * op.is_soft, g[row, 0], 0.7
            )
        for result, truth in zip(results, truths if op.is_soft else truths[::2], strict=True):
            assert (
                abs(result[row] - truth).max()
                <= 10 * RELATIVE_BOUNDS[path, dtype] * abs(truth).max()
            )


def test_second_derivatives_beside_a_masked_class(path):
    x, labels = np.array([[0.5, -INF, 0]]), np.array([[0.25, 0, 1]])
    g, u, v = np.ones((1, 1)), np.array([[1, 3, 0.5]]), np.array([[2, 5, -1.0]])
    found = second_order(SOFT_SMOOTHED, [x, labels], g, [u, v])
    with mpmath.workprec(1200):
        truths = second_derivatives_of(
            SOFT_SMOOTHED, *(each[0, ::2] for each in (x, labels, u, v)), 1, 1
        )
    for result, truth in zip(found, truths, strict=True):
        np.testing.assert_allclose(result[0, ::2], truth, 1e-11)
        assert not result[0, 1:2].any()


@pytest.mark.slow
@each_of_few_losses
def test_finite_logits_are_quiet_under_the_check_for_nan_and_inf(op, path, checking_nan_and_inf):
    operands = [x[:15] for x in stacked(op, "float32", 10)]
    checking_nan_and_inf(True)
    results = dynamic(op, operands, op.incoming(operands))
    assert all(np.isfinite(each).all() for each in results)


def test_bad_arguments():
    x, labels = paddle.ones([2, 3]), paddle.zeros([2], "int64")
    for error, message, target, options in [
        (TypeError, "'target' must be a Tensor, not list", [0, 1], {}),
        (TypeError, "'target' has dtype bool", labels.astype("bool"), {}),
        (ValueError, "Classes must have an integer dtype", labels.astype("float32"), {}),
        (ValueError, "Soft labels must have a float dtype", x.astype("int64"), {}),
        (ValueError, r"must have the shape of 'x', \[2, 3\], not \[1, 3\]", x[:1], {}),
        (ValueError, "'label_smoothing' must be from 0 to 1", labels, {"label_smoothing": 1.5}),
        (ValueError, "'label_smoothing' must be from 0 to 1", labels, {"label_smoothing": NAN}),
        (TypeError, "'label_smoothing' must be a number", labels, {"label_smoothing": x}),
        (ValueError, "'z_loss' must be finite and 0 or more", labels, {"z_loss": -1}),
        (ValueError, "'z_loss' must be finite and 0 or more", labels, {"z_loss": INF}),
    ]:
        with pytest.raises(error, match=rf"cross_entropy_from_logits\(\): .*{message}"):
            cross_entropy(x, target, **options)
    with pytest.raises(ValueError, match="the class axis is empty"):
        cross_entropy(x[:, :0], x[:, :0])
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'axis'"):
        pn.logsumexp(x)
    with pytest.raises(TypeError, match="'axis' must be an integer"):
        pn.logsumexp(x, [0, 1])


@pytest.mark.slow
def test_native_peak_memory_is_little_more_than_the_gradient():
    code = """
    from tests.logits.losses import FEW_LOSSES
    from tests.support.peak_memory import peak_of

    for dtype in ("float32", "bfloat16"):
        x, soft = (paddle.rand([128, 50_257]).astype(dtype) for _ in range(2))
        x.stop_gradient, options = False, {"dtype": "float32", "row_mask": paddle.arange(128) % 4}
        for op in FEW_LOSSES:
            step = lambda: paddle.grad(op(*[x, soft][: op.arity], **options), x)
            with pn.backend("native"):
                step()
                print(peak_of(step) / (x.size * x.element_size()))
    """
    peaks = list(map(float, run_code(code, MALLOC_MMAP_THRESHOLD_=2**20).stdout.split()))
    assert len(peaks) == 6
    assert 0.9 <= min(peaks) <= max(peaks) <= 1.25


def test_an_axis_may_be_a_list_of_one(path):
    x = np.log([[1.0, 2.0], [3.0, 4.0]])
    np.testing.assert_allclose(pn.logsumexp(tensor(x), [-1]).numpy(), np.log([3, 7]), 1e-15)
