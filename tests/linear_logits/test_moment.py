"""A LinearLogits stands for the logits at the moment when it is made."""

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn

from ..support.arrays import FLOATS, numpy, tensor
from ..support.gpu_habits import autocast
from ..support.modes import ast, static
from .problems import (
    CLASSES,
    CROSS_ENTROPY,
    ENTROPY,
    KL,
    ROWS,
    TEMPERATURE,
    Head,
    assert_close,
    heads_for,
    labels_for,
)

CHANGED = "LinearLogits has changed"


def entropy_of(logits):
    return pn.entropy_from_logits(logits, temperature=TEMPERATURE, dtype="float32").sum()


def slope_of(head):
    return ENTROPY.truth([head.logits()], None, 1)[1][0]


@pytest.mark.parametrize("use", [lambda x: x, pn.LinearLogits.dense], ids=["tiles", "dense"])
@pytest.mark.parametrize("how", ["no_grad", "frozen for a while"])
def test_a_teacher_that_is_made_without_a_gradient_gets_none(path, use, how):
    teacher, student = heads_for(KL, bias=False)
    teacher.weight = student.weight
    logits, weight = student.linear(), student.tensors[1]
    weight.stop_gradient = how != "no_grad"
    with paddle.set_grad_enabled(how != "no_grad"):
        p = pn.LinearLogits(tensor(teacher.hidden), weight)
    weight.stop_gradient = False
    pn.kl_from_logits(use(p), logits, temperature=TEMPERATURE).sum().backward()
    student.check_gradients(KL.truth([teacher.logits(), student.logits()], None, 1)[1][1])


@pytest.mark.parametrize("run", [static, ast])
def test_so_it_is_in_a_graph(run):
    head = Head.exact(bias=False)

    def function(hidden, weight):
        with paddle.no_grad():
            p = pn.LinearLogits(hidden * 2, weight)
        return pn.kl_from_logits(p, pn.LinearLogits(hidden, weight), temperature=TEMPERATURE)

    _, *gradients = run(function, head.arrays(), np.ones(ROWS, "f4"))
    head.linear()
    slope = KL.truth([2 * head.logits(), head.logits()], None, 1)[1][1]
    head.check_gradients(slope, list(map(tensor, gradients)))


def last_bit(x):
    x.reshape(-1).view(f"u{x.itemsize}")[x.size // 2] ^= 1


def swap(x):
    places = [x.argmin(), x.argmax()]
    x.reshape(-1)[places] = x.reshape(-1)[places[::-1]]


CHANGES = {
    "one bit": last_bit,
    "a swap": swap,
    "every sign": lambda x: np.negative(x, x),
    "NaN": lambda x: x.fill(np.nan),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_change_is_an_error_until_it_is_undone(path, dtype, change):
    head = Head.exact(dtype, (ROWS + 1,), classes=CLASSES + 1, seed=3)
    head.hidden[0] = 0
    logits = head.linear()
    loss = pn.logsumexp(logits, -1, dtype="float64").sum()
    for x, before in zip(head.tensors, head.arrays(), strict=True):
        after = before.copy()
        change(after)
        assert after.tobytes() != before.tobytes()
        x.set_value(tensor(after))
        for use in lambda: pn.entropy_from_logits(logits), logits.dense:
            with pytest.raises(RuntimeError, match=CHANGED):
                use()
        with pytest.raises(OSError, match=CHANGED):
            loss.backward(retain_graph=True)
        x.set_value(tensor(before))
    assert all(x.grad is None for x in head.tensors)
    pn.entropy_from_logits(logits, temperature=TEMPERATURE, dtype="float64").sum().backward()
    head.check_gradients(slope_of(head))


def test_a_change_through_a_view_and_in_a_large_weight(path):
    hidden, weight = paddle.ones([2, 3, 4]), paddle.zeros([4, 300_001])
    for x, place in (hidden, (1, 1, 3)), (weight, (3, -1)):
        logits = pn.LinearLogits(hidden[:, :-1], weight)
        x[place] += 1e-3
        if logits.head.hidden.is_contiguous() and x is hidden:  # The slice is a copy.
            continue
        with pytest.raises(RuntimeError, match=CHANGED):
            logits.dense()


def test_a_weight_whose_memory_sharding_has_freed(path):
    head = Head.exact()
    logits = head.linear()
    head.tensors[1]._clear_data()
    with pytest.raises(RuntimeError, match="lost its memory"):
        entropy_of(logits)


def test_a_teachers_tensor_that_changes_before_backward(path):
    teacher = paddle.zeros([ROWS, CLASSES])
    loss = pn.kl_from_logits(teacher, Head.exact().linear()).sum()
    teacher.add_(paddle.ones([CLASSES]).cumsum())
    with pytest.raises(OSError, match="inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "use", [entropy_of, lambda x: entropy_of(x.dense())], ids=["tiles", "dense"]
)
def test_recompute_cannot_lose_a_gradient(path, use):
    head = Head.exact()
    with pytest.raises(RuntimeError, match=r"was given a LinearLogits.*make it inside"):
        recompute(lambda x, _: use(x), head.linear(), tensor([1]))

    def returning(x):
        return pn.LinearLogits(x, head.tensors[1]), x * 2

    with pytest.raises(RuntimeError, match=r"made inside recompute.*make it outside"):
        use(recompute(returning, head.tensors[0])[0])


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_one_object_inside_and_outside_recompute(path, use_reentrant):
    head, scale = Head.exact(), tensor(2.0, "float32", grad=True)
    logits = head.linear()
    before = entropy_of(logits)
    inside = recompute(lambda s: entropy_of(logits) * s, scale, use_reentrant=use_reentrant)
    (before + inside + entropy_of(logits)).backward()
    head.check_gradients(4 * slope_of(head))


def test_one_that_the_other_kind_of_recompute_returns(path):
    head = Head.exact()
    head.linear()
    make = lambda x: pn.LinearLogits(x * 1, *head.tensors[1:])  # noqa: E731
    entropy_of(recompute(make, head.tensors[0], use_reentrant=False)).backward()
    head.check_gradients(slope_of(head))


def test_backward_inside_auto_cast(path):
    head = Head.exact(bias=False)
    with autocast("O2"):
        loss = entropy_of(head.linear())
        loss.backward()
    for x, (truth, size) in zip(head.tensors, head.gradients(slope_of(head)), strict=False):
        assert_close(x.grad, truth, size, ["bfloat16"])


def test_no_grad_vars(path):
    head = Head.exact()
    head.linear()
    hidden = head.tensors[0] * 1
    loss = entropy_of(pn.LinearLogits(hidden, *head.tensors[1:]))
    (found,) = paddle.grad(loss, head.tensors[1], no_grad_vars=[hidden])
    assert_close(found, *head.gradients(slope_of(head))[1])


@pytest.mark.parametrize("ndim", [7, 8, 9])
def test_hidden_states_of_many_axes(path, ndim):
    head = Head.exact(rows=(2, *[1] * (ndim - 3), 3))
    entropy_of(head.linear()).backward()
    head.check_gradients(slope_of(head))


@pytest.mark.quick_graphs(path="native")
@pytest.mark.parametrize("run", [static, ast])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_dropped_row_may_hold_nan_in_a_graph(path, run, dtype):
    head, labels, is_real = Head.exact(dtype, bias=False), labels_for(), np.arange(ROWS) != 5
    head.hidden[[1, 5]] = np.nan

    def function(hidden, weight):
        given = paddle.assign(labels), paddle.assign(is_real)
        logits = pn.LinearLogits(hidden, weight)
        return CROSS_ENTROPY.call(logits, given[0], temperature=TEMPERATURE, row_mask=given[1])[0]

    _, *gradients = run(function, head.arrays(), np.ones(ROWS, "f4"))
    head.linear()
    slope = CROSS_ENTROPY.truth([np.nan_to_num(head.logits())], labels, is_real[:, None])[1][0]
    head.check_gradients(slope, list(map(tensor, gradients)))


@pytest.mark.parametrize("full_graph", [False, True])
def test_into_a_graph_and_out_of_one(full_graph):
    def inward(logits):
        return entropy_of(logits)

    def outward(hidden, weight, bias):
        return pn.LinearLogits(hidden * 1, weight, bias, softcap=3.0)

    inward, outward = (
        paddle.jit.to_static(f, full_graph=full_graph, backend=None) for f in (inward, outward)
    )
    for seed in range(3):
        head = Head.exact(seed=seed, softcap=3.0)
        inward(head.linear()).backward()
        entropy_of(outward(*head.tensors)).backward()
        head.check_gradients(2 * slope_of(head))
    if full_graph:
        assert inward.get_traced_count() == 1

    logits = head.linear()
    head.tensors[1].set_value(numpy(head.tensors[1]) + 1)
    with pytest.raises(RuntimeError, match=CHANGED):
        inward(logits)


def test_a_full_graph_that_first_takes_one_under_no_grad():
    def inward(logits):
        return entropy_of(logits)

    graph = paddle.jit.to_static(inward, full_graph=True, backend=None)
    head = Head.exact()
    with paddle.no_grad():
        found = graph(head.linear())
    assert_close(found, ENTROPY.truth([head.logits()], None, 1)[0].sum())


def test_a_learned_temperature_is_told_to_divide_hidden():
    with pytest.raises(TypeError, match="divide a float32 'hidden' by it"):
        pn.entropy_from_logits(Head.exact().linear(), temperature=paddle.ones([]))
