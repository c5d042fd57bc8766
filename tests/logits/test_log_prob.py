"""log_prob_from_logits, against log_softmax's and the entropy's oracles."""

import functools
import math

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..elementwise.table import each_float
from ..support.arrays import array, assert_identical, numpy, tensor
from ..support.derivatives import second_order
from ..support.modes import ast, dynamic, dynamic_and_static, sot, static
from ..support.processes import run_code
from .label_oracle import (
    ENTROPY,
    LOG_SOFTMAX,
    at_labels,
    check_log_probs,
    incoming_for,
    some_labels,
)
from .table import LOGIT_ROWS, stacked

INF = math.inf


@each_float
@pytest.mark.parametrize(("classes", "picks"), [(1, 1), (2, 5), (10, 1), (130, 3), (600, 40)])
@pytest.mark.parametrize("with_entropy", [False, True])
def test_hard_rows(dtype, classes, picks, with_entropy, path):
    (x,) = stacked(LOG_SOFTMAX, dtype, classes)
    labels = some_labels(x, picks)
    g = incoming_for(x, labels, with_entropy)
    results = dynamic(at_labels(labels, return_entropy=with_entropy, temperature=0.7), [x], g)
    check_log_probs(results, x, labels, g, path, 0.7)


@pytest.mark.parametrize(
    ("run", "dtype"),
    [
        (static, "bfloat16"),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [(static, "float64"), (ast, "float16"), (sot, "float32")]
        ),
    ],
)
def test_in_a_graph(run, dtype, path):
    (x,) = stacked(LOG_SOFTMAX, dtype, 10)
    labels = some_labels(x, 3).astype("i4")
    g = incoming_for(x, labels, True)
    results = run(at_labels(labels, return_entropy=True, temperature=0.7), [x], g)
    check_log_probs(results, x, labels, g, path, 0.7)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((5,), 0),
        ((3, 4, 5), 0),
        ((3, 4, 20), 1),
        ((2, 1000, 35), 1),
        ((2, 1, 1, 3, 1, 1, 1, 1, 2), 3),
    ],
    ids=str,
)
@pytest.mark.parametrize("picks", [None, 2])
def test_any_axis_with_and_without_one_for_the_labels(shape, axis, picks, path):
    x = np.random.default_rng(0).integers(-8, 8, shape).astype("f4")
    last = np.moveaxis(x, axis, -1)
    labels = some_labels(last, picks or 1)
    g = incoming_for(last, labels, False)
    given, incoming = (np.ascontiguousarray(np.moveaxis(each, -1, axis)) for each in (labels, g))
    if not picks:
        given, incoming = given.squeeze(axis), incoming.squeeze(axis)
    value, gradient = dynamic(at_labels(given, axis), [x], incoming)
    assert value.shape == given.shape
    value = value if picks else np.expand_dims(value, axis)
    check_log_probs(
        [np.moveaxis(each, axis, -1) for each in (value, gradient)], last, labels, g, path
    )


@dynamic_and_static
@pytest.mark.parametrize("rank", [7, 8])
def test_ranks_that_paddle_cannot_slice(run, rank, path):
    (x,) = LOG_SOFTMAX.ordinary("float32", (2, *[1] * (rank - 3), 2, 5))
    labels = some_labels(x, 2)
    g = incoming_for(x, labels, True)
    results = run(at_labels(labels, return_entropy=True), [x], g)
    check_log_probs(results, x, labels, g, path)


@pytest.mark.parametrize("used", [0, 1])
@pytest.mark.parametrize("run", [dynamic, ast])
def test_either_result_may_go_unused(used, run, path):
    x, g = np.float32([[0, 1, 3], [2, 0, 0]]), np.float32([2, 3])
    labels = np.array([[2], [1]])

    def call(x):
        return pn.log_prob_from_logits(x, paddle.to_tensor([2, 1]), return_entropy=True)[used]

    value, gradient = run(call, [x], g)
    both = np.zeros((2, 2), "f4")
    both[:, used] = g
    values = dynamic(at_labels(labels, return_entropy=True), [x])
    np.testing.assert_allclose(value, values[:, used], 1e-6)
    check_log_probs([values, gradient], x, labels, both, path)


def test_half_types_give_float32_unless_asked(path):
    x, label = tensor([0.0, 1], "bfloat16", grad=True), paddle.to_tensor(0)
    for asked, dtype in [
        (None, paddle.float32),
        ("bfloat16", paddle.bfloat16),
        ("float64", paddle.float64),
    ]:
        results = pn.log_prob_from_logits(x, label, return_entropy=True, dtype=asked)
        assert [(each.dtype, each.shape) for each in results] == [(dtype, [])] * 2
        assert paddle.grad(results, x)[0].dtype == paddle.bfloat16


@dynamic_and_static
@pytest.mark.parametrize("ignore_index", [-100, 0, 2**62 + 1])
def test_an_ignored_label_gives_zero_whatever_its_row_holds(run, ignore_index, path):
    x = np.float32([[0, 1], [math.nan, 0], [-INF, -INF], [INF, 0], [0, 1]])
    labels = np.array([ignore_index] * 4 + [1])

    def call(x):  # a graph would round a large constant
        high, low, shift = map(paddle.to_tensor, (*np.divmod(labels, 2**32), np.array([2**32])))
        return pn.log_prob_from_logits(x, high * shift + low, ignore_index=ignore_index)

    value, gradient = run(call, [x], np.ones(5, "f4"))
    assert_identical(value[:4], np.zeros(4, "f4"))
    assert not gradient[:4].any()
    np.testing.assert_allclose([value[4], gradient[4, 1]], [-0.313262, 0.268941], 1e-5)


@dynamic_and_static
def test_a_bad_row_is_nan_and_a_masked_label_is_minus_infinity(run, path):
    x = np.float32([[math.nan, 0], [-INF, -INF], [0, -INF]])
    value, gradient = run(at_labels(np.array([1, 1, 1])), [x], np.ones(3, "f4"))
    assert np.isnan([*value[:2], *gradient[:2].flat]).all()
    assert [value[2], *gradient[2]] == [-INF, -1, 1]


@pytest.mark.parametrize("label", [-1, 3, 2**40])
def test_a_label_that_is_no_class(label, path):
    x, labels = np.float32([[0, 1, 2]] * 2), np.array([0, label])
    if paddle.get_device() == "cpu":
        with pytest.raises(ValueError, match=f"the label {label} is neither one of the 3 classes"):
            dynamic(at_labels(labels), [x])
    value, gradient = static(at_labels(labels), [x], np.ones(2, "f4"))
    assert value[0] == pytest.approx(-2.407606, 1e-6)
    assert np.isnan(value[1])
    assert not gradient[1].any()


def test_no_rows_and_no_labels(path):
    x = paddle.zeros([2, 3])
    picked, entropy = pn.log_prob_from_logits(x, paddle.zeros([2, 0], "int64"), return_entropy=True)
    assert picked.shape == [2, 0]
    np.testing.assert_allclose(numpy(entropy), math.log(3), 1e-6)
    assert pn.log_prob_from_logits(x[:0], paddle.zeros([0], "int64")).shape == [0]


@each_float
@dynamic_and_static
def test_no_labels_give_a_gradient_of_zero(dtype, run, path):
    def call(x):
        return pn.log_prob_from_logits(x, paddle.zeros([2, 0], "int64")).sum() * 1

    (x,) = LOG_SOFTMAX.ordinary(dtype, (2, 3))
    value, gradient = run(call, [x], np.ones((), "f8" if dtype == "float64" else "f4"))
    assert (value, gradient.shape, gradient.astype("f8").any()) == (0, (2, 3), False)


def test_the_gradients_of_a_label_and_the_entropy_are_added_before_rounding(path):
    x, labels = array([[0, 0.5, -1]], "bfloat16"), np.array([[1]])
    g = np.float32([[1, 0]])
    # This weight of the entropy nearly cancels the label's gradient.
    slopes = [
        op.oracle([x], each)[1] for op, each in [(LOG_SOFTMAX, np.eye(3)[1:2]), (ENTROPY, g[:, :1])]
    ]
    g[0, 1] = -slopes[0][0, 1] / slopes[1][0, 1] * 1.01
    gradient = dynamic(at_labels(labels, return_entropy=True), [x], g)[1]
    np.testing.assert_allclose(gradient.astype("f8"), slopes[0] + g[0, 1] * slopes[1], 2**-7)


def test_a_second_derivative_toward_what_arrives_at_half_type_results(path):
    x, g = array([[0, 0.5, -1]], "bfloat16"), array([1], "bfloat16")
    leaf, *incoming = (tensor(each, grad=True) for each in (x, g, g))
    results = pn.log_prob_from_logits(leaf, tensor([1]), return_entropy=True, dtype="bfloat16")
    (first,) = paddle.grad(results, leaf, incoming, create_graph=True)
    found = paddle.grad(first, incoming, tensor([[1, 0, 0]], "bfloat16"))
    expected = [LOG_SOFTMAX.oracle([x], np.eye(3)[1:2])[1], ENTROPY.oracle([x], g[None])[1]]
    for each, slope in zip(found, expected, strict=True):
        assert each.item() == pytest.approx(slope[0, 0], 2**-7)


def test_second_derivatives_are_those_of_log_softmax_and_the_entropy(path):
    x, weights = (
        array([[18, 0, -1], [0.5, 0, -1]], "float64"),
        [array([[1, 0.5, 0.25]] * 2, "float64")],
    )
    labels, g = (
        np.array([[0, 0, -100], [2, 1, 2]]),
        array([[1, 2, 3, 4], [-1, 2, 3, 0.5]], "float64"),
    )
    call = at_labels(labels, return_entropy=True, temperature=0.7)
    toward_x, toward_g = second_order(call, [x], g, weights)
    of_rows, of_entropy = (
        second_order(functools.partial(op, temperature=0.7), [x], incoming, weights)
        for op, incoming in [
            (LOG_SOFTMAX, array([[3, 0, 0], [0, 2, 2]], "float64")),
            (LOGIT_ROWS["entropy_from_logits"], g[:, 3:].copy()),
        ]
    )
    np.testing.assert_allclose(toward_x, of_rows[0] + of_entropy[0], 1e-11)
    picked = np.take_along_axis(of_rows[1], labels.clip(0), -1) * (labels >= 0)
    np.testing.assert_allclose(toward_g, np.hstack([picked, of_entropy[1]]), 1e-11)


def test_bad_input(path):
    x, label = paddle.ones([2, 3]), paddle.zeros([2], "int64")
    for error, message, given, options in [
        (TypeError, "'label' must be a Tensor, not list", [0, 1], {}),
        (TypeError, "'label' has dtype float32; accepted are uint8, int8", x[:, 0], {}),
        (ValueError, r"'label' has shape \[3\].*must be \[2\]", paddle.zeros([3], "int64"), {}),
        (ValueError, r"'label' has shape \[1, 1\]", paddle.zeros([1, 1], "int64"), {}),
        (ValueError, r"'label' has shape \[\]", paddle.zeros([], "int64"), {}),
        (TypeError, "'ignore_index' must be an integer", label, {"ignore_index": None}),
        (ValueError, "int64 cannot hold", label, {"ignore_index": 2**63}),
        (TypeError, "'return_entropy' must be a bool", label, {"return_entropy": "yes"}),
        (ValueError, "positive and finite", label, {"temperature": 0}),
    ]:
        with pytest.raises(error, match=rf"log_prob_from_logits\(\): .*{message}"):
            pn.log_prob_from_logits(x, given, **options)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "portable"])
def test_a_policy_trains_under_mixed_precision_with_recompute_and_two_backward_passes(backend):
    code = """
    import sys
    from paddle.distributed.fleet.utils import recompute
    paddle.seed(0)
    layer, states = paddle.nn.Linear(8, 700), paddle.randn([2, 5, 8])
    labels, states.stop_gradient = paddle.randint(700, shape=[2, 5]), False

    def loss_of(states):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            logits = layer(states).astype("bfloat16")
            picked, entropy = pn.log_prob_from_logits(
                logits, labels, temperature=0.7, return_entropy=True
            )
        return -(picked + 0.01 * entropy).mean()

    with pn.backend(sys.argv[1]):
        loss = loss_of(states)
        loss.backward(retain_graph=True)
        once = layer.weight.grad.numpy()
        loss.backward()
        np.testing.assert_array_equal(layer.weight.grad.numpy(), 2 * once)
        layer.clear_gradients()
        recompute(loss_of, states, preserve_rng_state=False).backward()
        np.testing.assert_array_equal(layer.weight.grad.numpy(), once)

        optimiser = paddle.optimizer.Adam(0.1, parameters=layer.parameters())
        for _ in range(30):
            optimiser.clear_grad()
            loss_of(states).backward()
            optimiser.step()
        assert loss_of(states).item() < loss.item() / 20
    """
    run_code(code, backend)
