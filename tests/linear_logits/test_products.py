"""How many products a step takes, and the right results from tiles that are kept or shared."""

import itertools

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import FLOATS, tensor
from .problems import (
    CLASSES,
    CROSS_ENTROPY,
    ENTROPY,
    FEATURES,
    JS,
    KL,
    LABELS,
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

FROZEN = (True, False, False)


class Work:
    """Counts multiplications, in products of all rows and classes."""

    def __init__(self, monkeypatch):
        self.count, matmul = 0, paddle.matmul

        def counting(x, y, transpose_x=False, transpose_y=False):
            self.count += x.size * y.shape[not transpose_y]
            return matmul(x, y, transpose_x, transpose_y)

        monkeypatch.setattr(paddle, "matmul", counting)

    @property
    def products(self):
        return self.count / (ROWS * FEATURES * CLASSES)


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


EVERY_ROW = np.maximum(labels_for(), 0)


@pytest.mark.parametrize("wanted", list(itertools.product([False, True], repeat=3)), ids=str)
def test_only_what_needs_a_gradient_is_multiplied(native, work, wanted):
    CROSS_ENTROPY.check([Head.exact()], EVERY_ROW, wanted=wanted)
    assert work.products == 1 + any(wanted) + sum(wanted[:2])


@pytest.mark.parametrize(("function", "count"), [(WITH_ENTROPY, 4), (KL, 8), (JS, 10)], ids=str)
def test_the_backward_pass_makes_each_tile_once(native, work, function, count):
    function.check(heads_for(function))
    assert work.products == count


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_frozen_weight_takes_two_products(path, keeping, work, dtype):
    CROSS_ENTROPY.check([Head.exact(dtype)], EVERY_ROW, wanted=FROZEN)
    assert work.products == 2


def test_logits_that_fit_in_one_tile_take_three(path, work):
    with small_tiles(kept=1 << 30):
        WITH_ENTROPY.check([Head.exact()])
    assert work.products == 3


@each_function
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("wanted", [FROZEN, (True,) * 3], ids=["frozen", "trained"])
def test_kept_tiles(path, keeping, function, dtype, wanted):
    keywords = {"float16": {"softcap": 3.0}, "float64": {"num_classes": CLASSES - 2}}.get(dtype, {})
    heads = heads_for(function, dtype, transpose_y=dtype == "bfloat16", **keywords)
    is_real = np.arange(ROWS) != 2
    for head in heads:
        head.hidden[2] = np.nan
    function.check(heads, is_real=is_real, wanted=wanted)


def test_slopes_bear_any_incoming_gradient_and_a_second_pass(path, keeping):
    head = Head.exact()
    head.hidden[4] = np.nan  # It gets a gradient of 0, as in a dense call.
    result = pn.entropy_from_logits(head.linear(FROZEN), temperature=TEMPERATURE)
    g = np.array([3, -2e-20, 0, 1e20, 0, 1, 2.0])
    for retain_graph in True, False:
        result.backward(tensor(g, "float32"), retain_graph=retain_graph)
    slope = ENTROPY.truth([np.nan_to_num(head.logits())], None, 2 * g[:, None])[1][0]
    (truth, size), *_ = head.gradients(slope)
    assert_close(head.tensors[0].grad, truth, size)


def distillation(is_real, labels, weights=(1, 1), teacher_is_trained=False):
    teacher, student = heads_for(KL)
    teacher.hidden[~is_real] = np.nan
    student.hidden[~is_real & (labels[:, 0] < 0)] = np.nan
    logits = student.linear()
    p = teacher.linear([teacher_is_trained] * 3)
    losses = [
        pn.kl_from_logits(p, logits, temperature=TEMPERATURE, row_mask=tensor(is_real)),
        *CROSS_ENTROPY.call(logits, tensor(labels), temperature=TEMPERATURE),
    ]
    sum(w * each.sum() for w, each in zip(weights, losses, strict=True) if w).backward()
    xs = [np.nan_to_num(each.logits()) for each in (teacher, student)]
    of_p, of_q = KL.truth(xs, None, weights[0] * is_real[:, None])[1]
    student.check_gradients(of_q + CROSS_ENTROPY.truth(xs[1:], labels, weights[1])[1][0])
    if teacher_is_trained:
        teacher.check_gradients(of_p)


@pytest.mark.parametrize(("weights", "count"), [((2, 3), 7), ((2, 0), 7), ((0, 3), 6)], ids=str)
def test_kl_and_cross_entropy_share_their_backward_pass(native, work, weights, count):
    distillation(np.ones(ROWS, bool), EVERY_ROW, weights)
    assert work.products == count


@pytest.mark.parametrize("teacher_is_trained", [False, True])
@pytest.mark.parametrize("real", [[0, 2, 3, 4, 5, 6], [1, 2], [2, 3], []], ids=str)
@pytest.mark.parametrize("kept", [0, 1 << 30])
def test_calls_with_different_rows(path, real, teacher_is_trained, kept):
    with small_tiles(kept=kept):
        distillation(np.isin(np.arange(ROWS), real), labels_for(), (2, 3), teacher_is_trained)


def test_calls_with_different_shapes_and_paths(path):
    head, other = Head.exact(), Head.exact(rows=(2, 1), seed=1)
    logits = head.linear()
    loss = pn.kl_from_logits(other.linear([False] * 3), logits, temperature=TEMPERATURE).sum()
    with pn.backend("portable"):
        loss += LABELS.call(logits, tensor(labels_for()), temperature=TEMPERATURE)[0].sum()
    (loss + pn.kl_from_logits(logits, logits).sum()).backward()
    of_kl = KL.truth(np.broadcast_arrays(other.logits(), head.logits()), None, 1)[1][1].sum(0)
    head.check_gradients(
        of_kl + LABELS.truth([head.logits()], labels_for(), np.ones((ROWS, 3)))[1][0]
    )


def test_a_pass_that_stopped_short_leaves_nothing_for_the_next(path):
    head = Head.exact()
    logits = head.linear()
    unused = pn.logsumexp(logits, -1)
    paddle.grad(unused * 5, unused, retain_graph=True)
    pn.entropy_from_logits(logits, temperature=TEMPERATURE).sum().backward()
    head.check_gradients(ENTROPY.truth([head.logits()], None, 1)[1][0])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_views_are_read_where_they_lie(path, dtype, is_masked):
    """The hidden states and the teacher lose their last position, and the weight is transposed."""
    whole, teacher = (
        Head.exact(dtype, (2, 5), bias=False),
        Head.exact(dtype, (2, 5), seed=1).logits(),
    )
    head = Head(whole.hidden[:, :-1], whole.weight)
    hidden, weight = tensor(whole.hidden, grad=True), tensor(whole.weight.T, grad=True)
    is_real = np.arange(8).reshape(2, 4) % 3 >= is_masked
    wide = tensor(np.repeat(teacher, 2, -1), dtype)
    if dtype == "float16":  # whose slices a CPU cannot differentiate
        hidden.stop_gradient = weight.stop_gradient = True
    value = pn.kl_from_logits(
        wide[:, :-1, ::2],
        pn.LinearLogits(hidden[:, :-1], weight.T),
        temperature=TEMPERATURE,
        dtype="float32",
        row_mask=tensor(is_real),
    )
    truth, (_, slope) = KL.truth([teacher[:, :-1], head.logits()], None, is_real[..., None])
    assert_close(value, truth[..., 0] * is_real)
    if dtype == "float32":
        value.sum().backward()
        (of_hidden, size), (of_weight, other_size), _ = head.gradients(slope)
        assert_close(hidden.grad[:, :-1], of_hidden, size)
        assert_close(weight.grad, of_weight.T, other_size.T)


@pytest.mark.parametrize("wanted", [FROZEN, (True,) * 3], ids=["frozen", "trained"])
def test_float16_keeps_the_gradients_of_a_mean_without_a_loss_scale(path, wanted):
    weight = np.ones((1, 32_000), "f2")
    hidden, leaf = tensor([[0]] * 2, "float16", grad=True), tensor(weight, grad=wanted[1])
    with small_tiles(4, 8000, 0 if wanted[1] else 1 << 30):
        total = pn.logsumexp(pn.LinearLogits(hidden, leaf), -1, dtype="float32")
        (total.sum() / 8192).backward()
    assert_close(hidden.grad, np.full((2, 1), 1 / 8192), 1 / 8192)
