"""topk_from_logits, and logsumexp with `exclude`: for tensors and for LinearLogits."""

import numpy as np
import paddle
import pytest
from scipy import special

import paddle_numerics as pn

from ..linear_logits.problems import CLASSES, ROWS, Head, assert_close, noting_products, small_tiles
from ..support.arrays import FLOATS, array, assert_identical, numpy, tensor
from ..support.modes import each_mode

INF, NAN = np.inf, np.nan
each_dtype = pytest.mark.parametrize("dtype", FLOATS)
each_tiling = pytest.mark.parametrize("kept", [0, 1200], ids=["made again", "kept"])


def highest(x, k, axis=-1):
    return np.argsort(-x.astype("f8"), axis, kind="stable").take(range(k), axis)


def tied(shape, dtype):
    """Few distinct logits, with both zeros and masked classes."""
    x = np.random.default_rng(0).choice([-INF, -1.5, -0.0, 0.0, 0.25, 2], shape)
    return array(x, dtype)


def log_prob_with_slope(x, indices, g, temperature, axis=-1):
    logs = special.log_softmax(x.astype("f8") / temperature, axis)
    at_classes = np.zeros(x.shape)
    np.put_along_axis(at_classes, indices, g, axis)
    slope = (at_classes - np.exp(logs) * g.sum(axis, keepdims=True)) / temperature
    return np.take_along_axis(logs, indices, axis), slope


@each_mode
@each_dtype
@pytest.mark.parametrize(
    ("shape", "axis", "k"), [((3, 40), -1, 17), ((2, 9, 3), 1, 9), ((70,), 0, 1)]
)
def test_top_k_with_ties(path, run, dtype, shape, axis, k):
    x = tied(shape, dtype)
    indices = highest(x, k, axis)
    assert_identical(run(lambda x: pn.topk_from_logits(x, k, axis)[1], [x]), indices)
    g = np.random.default_rng(1).integers(-4, 5, indices.shape) / 4
    wide = "float64" if dtype == "float64" else "float32"
    value, gradient = run(
        lambda x: pn.topk_from_logits(x, k, axis, temperature=0.7)[0], [x], array(g, wide)
    )
    truth, slope = log_prob_with_slope(x, indices, g, 0.7, axis)
    assert value.dtype == wide
    assert_close(tensor(value), truth)
    assert_close(tensor(gradient), slope, abs(slope).max())


@pytest.mark.parametrize("k", [1, 64, 3000])
@pytest.mark.parametrize("order", ["random", "rising", "falling"])
def test_top_k_of_a_vocabulary(path, k, order):
    x = array(np.random.default_rng(0).normal(0, 3, (25, 50_257)), "bfloat16")
    x = {"random": x, "rising": np.sort(x.astype("f4")), "falling": -np.sort(-x.astype("f4"))}[
        order
    ]
    assert_identical(pn.topk_from_logits(tensor(x), k)[1], highest(x, k))


@each_mode
def test_top_k_of_dropped_and_undefined_rows(path, run):
    x = array([[1, 3, 2], [NAN, 1, 2], [1, NAN, 2], [-INF] * 3, [0, INF, 1]], "float32")
    call = lambda x: pn.topk_from_logits(x, 2, row_mask=paddle.assign(np.array([1, 0, 1, 1, 1])))  # noqa: E731
    indices = run(lambda x: call(x)[1], [x])
    assert indices[:2].tolist() == [[1, 2], [-100, -100]]
    assert ((indices[2:] >= 0) & (indices[2:] < 3)).all()
    value, gradient = run(lambda x: call(x)[0], [x], np.ones((5, 2), "f4"))
    assert (value[1].any(), gradient[1].any(), np.isnan(value[2:]).all()) == (False, False, True)


def test_top_k_of_views_of_no_rows_and_after_a_change_to_the_indices(path):
    x = tied((2, 4, 30), "float32")
    assert_identical(pn.topk_from_logits(tensor(x)[:, :-1, 1:], 3)[1], highest(x[:, :-1, 1:], 3))
    assert [each.shape for each in pn.topk_from_logits(paddle.zeros([0, 5]), 2)] == [[0, 2]] * 2
    leaf = tensor(x, grad=True)
    log_prob, indices = pn.topk_from_logits(leaf, 2)
    indices.zero_()
    log_prob.sum().backward()
    assert_close(leaf.grad, log_prob_with_slope(x, highest(x, 2), np.ones((2, 4, 2)), 1)[1], 1)


@each_dtype
@each_tiling
@pytest.mark.parametrize("k", [1, 3, 10, CLASSES])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_top_k_of_linear_logits(path, dtype, kept, k, is_frozen):
    head, is_real = Head.exact(dtype), np.arange(ROWS) != 3
    head.hidden[0], head.hidden[3], head.bias[:2] = 0, NAN, -INF
    x = np.nan_to_num(head.logits(), neginf=-INF)
    g = np.random.default_rng(1).integers(-4, 5, (ROWS, k)) / 4
    with small_tiles(kept=kept):
        logits = head.linear([True, not is_frozen, not is_frozen])
        log_prob, indices = pn.topk_from_logits(
            logits, k, temperature=0.7, row_mask=tensor(is_real)
        )
        assert_identical(indices, np.where(is_real[:, None], highest(x, k), -100))
        indices.zero_()
        log_prob.backward(tensor(g, numpy(log_prob).dtype.name))
    truth, slope = log_prob_with_slope(x, highest(x, k), g * is_real[:, None], 0.7)
    assert_close(log_prob, np.where(is_real[:, None], truth, 0))
    head.check_gradients(slope)


def test_one_pass_gives_both_results(native):
    with small_tiles(), noting_products() as products, paddle.no_grad():
        pn.topk_from_logits(Head.exact().linear(), 5)
    assert sum(rows * columns for rows, columns in products) == ROWS * CLASSES


@pytest.mark.parametrize(
    ("k", "error"),
    [
        (0, ValueError),
        (-1, ValueError),
        (6, ValueError),
        (2.0, TypeError),
        (True, TypeError),
        (None, TypeError),
    ],
)
def test_a_bad_k(k, error):
    for x in paddle.zeros([2, 5]), Head.exact(classes=5).linear():
        with pytest.raises(error, match=r"topk_from_logits\(\): 'k' must be"):
            pn.topk_from_logits(x, k)


def without(x, excluded, axis=-1):
    x, excluded = np.moveaxis(x.astype("f8"), axis, -1), np.moveaxis(excluded, axis, -1)
    is_excluded = (excluded[..., None] == np.arange(x.shape[-1])).any(-2)
    return np.moveaxis(np.where(is_excluded, -INF, x), -1, axis)


def logsumexp_with_slope(x, temperature, axis=-1):
    with np.errstate(all="ignore"):
        total = special.logsumexp(x / temperature, axis, keepdims=True)
        return total.squeeze(axis), np.nan_to_num(np.exp(x / temperature - total)) / temperature


@each_mode
@each_dtype
@pytest.mark.parametrize("axis", [-1, 0])
def test_exclude(path, run, dtype, axis):
    """The rows exclude a top class, repeats, nothing, everything, and what is no number."""
    x = array([[40, 1, 1], [1, 2, 3], [1, 2, 3], [1, 2, 3], [NAN, 2, INF]], dtype)
    excluded = np.array([[0, -1, -100], [2, 2, 2], [-1, -2, -3], [2, 0, 1], [0, 2, -1]], "i4")
    x, excluded = (np.moveaxis(each, -1, axis).copy() for each in (x, excluded))
    value, gradient = run(
        lambda x: pn.logsumexp(x, axis, exclude=paddle.assign(excluded), temperature=0.5),
        [x],
        array(np.ones(5), dtype),
    )
    truth, slope = logsumexp_with_slope(without(x, excluded, axis), 0.5, axis)
    assert_close(tensor(value), truth)
    assert_close(tensor(gradient), slope)


def test_exclude_has_second_derivatives(path):
    x, direction = np.array([0.5, 9, -1, 2]), np.array([1, 2, -3, 0.5])
    leaf = tensor(x, grad=True)
    (first,) = paddle.grad(pn.logsumexp(leaf, [0], exclude=tensor(1)), leaf, create_graph=True)
    p = logsumexp_with_slope(without(x, np.array([1])), 1)[1]
    assert_close(paddle.grad(first, leaf, tensor(direction))[0], p * (direction - p @ direction))


def test_excluding_nothing_and_what_is_no_class(path):
    x = paddle.zeros([2, 3])
    assert_close(pn.logsumexp(x, -1, exclude=paddle.zeros([2, 0], "int64")), np.log([3, 3]))
    for logits in x, pn.LinearLogits(x, paddle.eye(3)):
        if paddle.get_device() == "cpu":
            with pytest.raises(ValueError, match="'exclude' has 3, but there are 3 classes"):
                pn.logsumexp(logits, -1, exclude=tensor([0, 3]))
        else:
            assert np.isnan(pn.logsumexp(logits, -1, exclude=tensor([0, 3])).numpy()).tolist() == [
                0,
                1,
            ]
        with pytest.raises(TypeError, match="'exclude' has dtype float32"):
            pn.logsumexp(logits, -1, exclude=paddle.zeros([2]))
        with pytest.raises(ValueError, match=r"'exclude' has shape \[3\]"):
            pn.logsumexp(logits, -1, exclude=tensor([0, 1, 2]))


@each_dtype
@each_tiling
@pytest.mark.parametrize("is_frozen", [False, True])
def test_exclude_of_linear_logits_beside_another_call(path, dtype, kept, is_frozen):
    head, is_real = Head.exact(dtype), np.arange(ROWS) != 3
    excluded = np.hstack([highest(head.logits(), 2), np.full((ROWS, 1), -1)])
    excluded[1] = -100
    with small_tiles(kept=kept):
        logits = head.linear([True, not is_frozen, not is_frozen])
        options = {"temperature": 0.7, "dtype": "float64"}
        rest = pn.logsumexp(
            logits, -1, exclude=tensor(excluded), row_mask=tensor(is_real), **options
        )
        (rest - pn.logsumexp(logits, -1, **options) * 0.5).sum().backward()
    truth, slope = logsumexp_with_slope(without(head.logits(), excluded), 0.7)
    assert_close(rest, truth * is_real)
    head.check_gradients(
        slope * is_real[:, None] - 0.5 * logsumexp_with_slope(head.logits(), 0.7)[1]
    )
