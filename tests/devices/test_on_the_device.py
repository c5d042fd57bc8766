"""What only a GPU can show, on the plug-in device: `make test-device` runs these."""

import contextlib

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..linear_logits.problems import (
    CLASSES,
    CROSS_ENTROPY,
    KL,
    ROWS,
    TEMPERATURE,
    WITH_ENTROPY,
    Head,
    assert_close,
    each_function,
    heads_for,
    labels_for,
    small_tiles,
)
from ..support.arrays import array, finfo, numpy, tensor

pytestmark = pytest.mark.device
each_backend = pytest.mark.parametrize("backend", ["native", "portable"], indirect=True)


@pytest.fixture
def meters():
    from ..stand_in.bindings import meters

    yield meters()
    meters().product_noise = 0


@pytest.fixture
def backend(request):
    paddle.set_device("gpu")
    with pn.backend(getattr(request, "param", "native")), small_tiles():
        yield


@contextlib.contextmanager
def captured():
    from paddle.device.cuda.graphs import CUDAGraph

    graph = CUDAGraph()
    graph.capture_begin()
    try:
        yield graph
    finally:
        graph.capture_end()


def step(function, operands, labels, g, **keywords):
    results = function.call(*operands, labels, temperature=TEMPERATURE, **keywords)
    value = paddle.concat([x.astype("float32").reshape([ROWS, -1]) for x in results], -1)
    (value * g).sum().backward()
    return value


@each_backend
@each_function
@pytest.mark.parametrize(
    ("dtype", "wanted", "kept"),
    [
        ("float32", [True] * 3, 0),
        ("float16", [True] * 3, 0),
        ("bfloat16", [True, False, False], 1200),
    ],
    ids=["trained", "float16", "frozen"],
)
def test_a_replay_takes_new_numbers_labels_and_padding(backend, function, dtype, wanted, kept):
    heads, g = heads_for(function, dtype), function.incoming([ROWS])
    labels, is_real = tensor(np.zeros((ROWS, 3), "i8")), tensor(np.ones(ROWS, bool))
    incoming, _ = tensor(g, "float32"), [each.linear(wanted) for each in heads]
    with small_tiles(kept=kept), captured() as graph:
        operands = [pn.LinearLogits(*each.tensors) for each in heads]
        value = step(function, operands, labels, incoming, row_mask=is_real, dtype="float32")
    real = np.arange(ROWS) % 3 != 0
    labels.set_value(labels_for()), is_real.set_value(real)
    for head in heads:
        head.hidden = head.hidden[::-1].copy()
        head.hidden[~real] = np.nan
        head.tensors[0].set_value(tensor(head.hidden))
    graph.replay()
    truth, slopes = function.truth(
        [np.nan_to_num(x.logits()) for x in heads], labels_for(), g * real[:, None]
    )
    assert_close(value, truth * real[:, None])
    for head, slope in zip(heads, slopes, strict=True):
        head.check_gradients(slope)
    graph.reset()


@each_backend
def test_a_replay_of_tensors_with_labels_top_k_and_exclude(backend):
    x, labels, g = Head.exact().logits(), labels_for(), WITH_ENTROPY.incoming([ROWS])
    leaf, given = tensor(0 * x, "float32", grad=True), (tensor(labels), tensor(g, "float32"))
    with captured() as graph:
        value = step(WITH_ENTROPY, [leaf], *given)
        indices = pn.topk_from_logits(leaf, 2)[1]
        rest = pn.logsumexp(leaf, -1, exclude=indices)
    leaf.set_value(x.astype("f4"))
    graph.replay()
    truth, (slope,) = WITH_ENTROPY.truth([x], labels, g)
    assert_close(value, truth)
    assert_close(leaf.grad, slope, abs(slope).max())
    assert_close(rest, np.log(np.exp(np.sort(x)[:, :-2]).sum(-1)))
    graph.reset()


@each_backend
@pytest.mark.parametrize("function", [CROSS_ENTROPY, KL], ids=str)
def test_on_a_second_stream_which_matmul_ignores(backend, function):
    heads, g = heads_for(function), function.incoming([ROWS])
    given, _ = (tensor(labels_for()), tensor(g, "float32")), [each.linear() for each in heads]
    with paddle.device.stream_guard(paddle.device.Stream()):
        value = step(
            function, [pn.LinearLogits(x.tensors[0] * 1, *x.tensors[1:]) for x in heads], *given
        )
    paddle.device.synchronize()
    truth, slopes = function.truth([each.logits() for each in heads], labels_for(), g)
    assert_close(value, truth)
    heads[-1].check_gradients(slopes[-1])


@each_backend
@each_function
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_tile_that_rounds_another_way_changes_only_by_that(backend, meters, function, dtype):
    """The rows have a tie at the top, a near tie, and a top class that leads a little or far."""
    leads = [0, 0, float(finfo(dtype).eps) * 4, 0.5, 3, 8, 30]
    weight = np.random.default_rng(0).integers(-8, 0, (ROWS, CLASSES)) / 4
    weight[:, 8], weight[:, 16] = 2, np.add(2, leads)
    heads = [
        Head(array(np.eye(ROWS), dtype), array(weight + i * (np.arange(CLASSES) == 8), dtype))
        for i in range(function.heads)
    ]
    labels, g = np.maximum(labels_for(), 0), function.incoming([ROWS])
    labels[::2, 0] = 16
    slopes = function.truth([each.logits() for each in heads], labels, g)[1]
    for noise in 1, 2, 3:
        meters.product_noise = 0
        options = {
            "temperature": TEMPERATURE,
            "dtype": "float64" if dtype == "float64" else "float32",
        }
        results = function.call(*(each.linear() for each in heads), tensor(labels), **options)
        value = paddle.concat([x.reshape([ROWS, -1]) for x in results], -1)
        meters.product_noise = noise
        value.backward(tensor(g, options["dtype"]))
        for head, slope in zip(heads, slopes, strict=True):
            # One ULP of the highest logit moves its weight by this share.
            share = float(finfo(dtype).eps) * head.logits().max(-1, keepdims=True) / TEMPERATURE
            error = abs(numpy(head.tensors[1].grad).astype("f8") - slope)
            assert (
                error
                <= (4 * share + 100 * float(finfo(options["dtype"]).eps))
                * np.maximum(abs(g).sum(-1, keepdims=True), 1)
            ).all()


@each_backend
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ["trained", "frozen", "soft cap"])
@pytest.mark.parametrize("incoming", [2.0**-13, 8.0])
def test_half_types_are_at_most_twice_as_far_off_as_the_dense_call(backend, dtype, kind, incoming):
    rng, rows, features, classes = np.random.default_rng(0), 96, 32, 2500
    arrays = [
        rng.normal(0, size, shape)
        for size, shape in ((1, (rows, features)), (0.5, (features, classes)))
    ]
    head = Head(*(array(x, dtype) for x in arrays), softcap=8.0 if kind == "soft cap" else None)
    labels = np.where(
        rng.random(rows) < 0.5, head.logits().argmax(-1), rng.integers(classes, size=rows)
    )
    probabilities = np.exp(head.logits() - head.logits().max(-1, keepdims=True))
    slope = probabilities / probabilities.sum(-1, keepdims=True) - (
        labels[:, None] == np.arange(classes)
    )
    errors = []
    for use in lambda x: x, pn.LinearLogits.dense:
        with small_tiles(32, 128, 1 << 22 if kind == "frozen" else 0):
            logits = use(head.linear([True, kind != "frozen"]))
            (pn.cross_entropy_from_logits(logits, tensor(labels)).sum() * incoming).backward()
        pairs = zip(head.tensors, head.gradients(slope * incoming), strict=False)
        errors.append(
            [
                np.linalg.norm(numpy(x.grad).astype("f8") - true)
                for x, (true, _) in pairs
                if not x.stop_gradient
            ]
        )
    assert (np.array(errors[0]) <= 2 * np.array(errors[1])).all(), errors


def test_the_weights_gradient_is_rounded_once(backend):
    """A block of the first four rows would give 1 + 2^-8, which bfloat16 rounds to 1."""
    hidden = array([[2], [2**-7], [0], [0], [2**-8]], "bfloat16")
    head = Head(hidden, array([[0, 0]], "bfloat16"))
    pn.logsumexp(head.linear(), -1, dtype="float32").sum().backward()
    assert (numpy(head.tensors[1].grad) == 1 + 2**-7).all()


@each_backend
def test_a_label_that_is_no_class_gives_nan(backend):
    labels = tensor([0, CLASSES, -1, -100, 1, 2, 3])
    for function in pn.log_prob_from_logits, pn.cross_entropy_from_logits:
        value = function(Head.exact().linear(), labels).numpy()
        assert np.isnan(value).tolist() == [False, True, True] + [False] * 4


@each_backend
def test_labels_of_tensors_need_no_wait(backend, meters):
    leaf, labels = tensor(Head.exact().logits(), "float32", grad=True), tensor(labels_for())
    waits = meters.waits
    for create_graph in False, True:
        results = WITH_ENTROPY.call(leaf, labels)
        assert paddle.grad(results, leaf, create_graph=create_graph)[0].shape == leaf.shape
    assert meters.waits == waits


def test_what_a_step_at_a_real_size_asks_of_the_device():
    from benchmarks.device_steps import CASES, count

    paddle.set_device("gpu")
    counts = {title: count(case) for title, case in CASES.items()}
    assert max(each.mib_held for each in counts.values()) <= 512, counts
    for title in "cross entropy", "with padding", "with a frozen weight":
        launches, waits, moved, _ = counts[title]
        assert (20 < launches <= 450, 0 < waits <= 3, 5 < moved <= 25) == (True,) * 3, counts
