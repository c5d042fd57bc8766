"""One of several CPU ranks that each hold a slice of the classes, on the path that is set."""

import functools
import itertools
import math
import os

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn

from ..logits.dense_rows import dense_pairs, truth
from ..logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from ..logits.losses import FEW_LOSSES, LOGITS_AND_LOSSES, LOGSUMEXP, SMOOTHED
from ..logits.table import LOGIT_ROWS, LOGIT_TABLE, stacked
from ..support.arrays import array, assert_identical, numpy, tensor
from ..support.modes import dynamic
from ..support.peak_memory import held_bytes, peak_of
from ..support.recipes import recipes

dist.init_parallel_env()
GROUP, RANK, RANKS = dist.get_group(0), dist.get_rank(), dist.get_world_size()
PATH = os.environ["PADDLE_NUMERICS_BACKEND"]
KL = LOGIT_ROWS["kl_from_logits"]
turns = itertools.cycle(range(RANKS))


def uneven(classes):
    return [classes // 5, classes - 2][: RANKS - 1]


def mine(x, cuts, axis=-1):
    return np.ascontiguousarray(np.split(x, cuts, axis)[RANK])


def from_all(own):
    of_ranks = []
    dist.all_gather_object(of_ranks, own)
    return of_ranks


def whole_results(function, operands, g, cuts, reduces=True, axis=-1):
    """The value and the gradients, put together. A reduced value has the same bits everywhere."""
    slices = [mine(x, cuts, axis) for x in operands]
    own = dynamic(function, slices, g if reduces else mine(g, cuts, axis))
    values, *gradients = zip(*from_all(own), strict=True)
    for other in values[1:] if reduces else []:
        assert_identical(other, values[0])
    value = values[0] if reduces else np.concatenate(values, axis)
    return [value, *(np.concatenate(each, axis) for each in gradients)]


def check(op, operands, cuts, axis=-1, scale=1, expected=None, **options):
    g = op.incoming(operands, axis, options.get("dtype"))
    g = array(g.astype("f8") * scale, g.dtype.name)
    function = functools.partial(op, axis=axis, group=GROUP, **options)
    results = whole_results(function, operands, g, cuts, op.reduces, axis)
    if next(turns) == RANK:  # the oracle is slow
        expected = expected and expected(op.name, operands, g, **options)
        op.check(results, operands, g, PATH, axis, expected, **options)
    return results


def hard_rows(op):
    for dtype in ("float32", "float64"):
        check(op, stacked(op, dtype, 10), uneven(10), temperature=0.7)
    check(op, stacked(op, "float16", 3), [1, 2][: RANKS - 1])
    # One rank takes its rows side by side, and another one after another.
    check(op, stacked(op, "bfloat16", 130), uneven(130), temperature=0.6, dtype="float32")
    if op in LOGIT_TABLE:
        operands = stacked(op, "float32", 50_257, dense_pairs)
        check(op, operands, uneven(50_257), expected=truth, temperature=0.7)


def odd_slices(op):
    operands = op.ordinary("float32", (3, 12))
    for cuts in ([0, 5], [12, 12]):  # some ranks have no classes
        check(op, operands, cuts[: RANKS - 1])
    check(op, op.ordinary("bfloat16", (3, 12)), [0, 5][: RANKS - 1])
    check(op, operands, uneven(12), scale=1e20)  # too large for the kernels in float
    check(op, op.ordinary("float32", (2, 12, 20)), uneven(12), axis=1)
    masked = [np.where(np.arange(12) < 2, np.float32(-math.inf), x) for x in operands]
    check(op, masked if op in LOGIT_TABLE else [masked[0], *operands[1:]], uneven(12))

    operands[-1][1, -1] = math.nan
    g = op.incoming(operands)
    for each in whole_results(
        functools.partial(op, group=GROUP), operands, g, uneven(12), op.reduces
    ):
        assert np.isnan(each[1]).all()
        assert np.isfinite(each[::2]).all()
    no_rows = [tensor(mine(x[:0], uneven(12)), grad=True) for x in operands]
    assert op(*no_rows, group=GROUP).shape[0] == 0


def a_tiny_divergence():
    p, noise = KL.ordinary("float32", (4, 3000))
    value, *_ = check(KL, [p, p + noise * np.float32(2.2e-5)], uneven(3000), expected=truth)
    assert ((value > 2e-10) & (value < 5e-9)).all()


def a_broadcast_teacher():
    p, q = KL.ordinary("float32", (1, 12), (5, 12))
    g = KL.incoming([p, q])
    results = whole_results(functools.partial(KL, group=GROUP), [p, q], g, uneven(12))
    value, toward_p, toward_q = KL.oracle([p, q], g)
    for found, expected in zip(results, [value, toward_p.sum(0)[None], toward_q], strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-6)


def labels():
    for dtype, classes, picks, cuts in [
        ("float32", 10, 5, uneven(10)),
        ("bfloat16", 600, 40, uneven(600)),
        ("float64", 10, 1, [0, 10][: RANKS - 1]),
    ]:
        (x,) = stacked(LOG_SOFTMAX, dtype, classes)
        label = some_labels(x, picks)

        def call(x, label=label):
            picked, entropy = pn.log_prob_from_logits(
                x, paddle.to_tensor(label), return_entropy=True, temperature=0.7, group=GROUP
            )
            return paddle.concat([picked, entropy.unsqueeze(-1)], -1)

        g = incoming_for(x, label, True)
        check_log_probs(whole_results(call, [x], g, cuts), x, label, g, PATH, 0.7)


def cross_entropy_at_the_labels_of_each_rank():
    for dtype, classes, cuts in [("float32", 10, [0, 6]), ("bfloat16", 600, uneven(600))]:
        (x,) = stacked(SMOOTHED, dtype, classes)
        label, g = some_labels(x, 1).clip(0), SMOOTHED.incoming([x])
        function = functools.partial(SMOOTHED, labels=tensor(label), group=GROUP)
        results = whole_results(function, [x], g, cuts[: RANKS - 1])
        SMOOTHED.check(results, [x], g, PATH, labels=label)


def logsumexp_of_nothing():
    function, g = functools.partial(LOGSUMEXP, group=GROUP), np.ones((2, 1), "f4")
    for classes in (0, 12):
        x = np.full((2, classes), -math.inf, "f4")
        value, gradient = whole_results(function, [x], g, [0, classes][: RANKS - 1])
        assert (value == -math.inf).all()
        assert_identical(abs(gradient), np.zeros_like(x))


def dropped_rows(op):
    for classes in (12, 600):
        operands, is_real = op.ordinary("float32", (5, classes)), np.arange(5) % 2 == 0
        g = op.incoming(operands)
        for x in (*operands, g):
            x[1], x[3] = math.nan, -math.inf
        function = functools.partial(op, group=GROUP, row_mask=tensor(is_real))
        results = whole_results(function, operands, g, uneven(classes))
        op.check([x[::2] for x in results], [x[::2] for x in operands], g[::2], PATH)
        assert not any(x[1::2].any() for x in results)


def hooks_and_a_second_backward_pass():
    (x,), cuts = LOG_SOFTMAX.ordinary("float32", (3, 12)), uneven(12)
    g, own = LOG_SOFTMAX.incoming([x]), tensor(mine(x, cuts), grad=True)
    result = pn.log_softmax(own, group=GROUP)
    result.register_hook(lambda gradient: gradient * 3)
    result.backward(tensor(mine(g, cuts)), retain_graph=True)
    result.backward(tensor(mine(g * g, cuts)))
    expected = LOG_SOFTMAX.oracle([x], 3 * (g + g * g))[1]
    np.testing.assert_allclose(numpy(own.grad), mine(expected, cuts), 1e-4, 1e-5)


def saved_tensors_that_are_put_away(op):
    def packed(*operands):
        with paddle.autograd.saved_tensors_hooks(lambda x: x.numpy(), paddle.to_tensor):
            return op(*operands, group=GROUP)

    def recomputed(*operands):
        function = functools.partial(op, group=GROUP)
        return recompute(
            lambda *x: function(*x), *operands, use_reentrant=False, preserve_rng_state=False
        )

    operands = op.ordinary("float32", (3, 12))
    g = op.incoming(operands)
    for function in (packed, recomputed):
        op.check(whole_results(function, operands, g, uneven(12), op.reduces), operands, g, PATH)


def a_result_added_to_its_operand_is_freed(op):
    x, held = tensor(np.ones((2, 500)), grad=True), []
    for _ in range(3):
        h = x * 2
        h.add_(op(*[h] * op.arity, group=GROUP))
        del h
        held.append(held_bytes())
    assert held[1] == held[2]


def ranks_that_differ_in_their_path():
    with pn.backend("portable" if RANK == 1 else "native"):
        operands = KL.ordinary("float32", (3, 12))
        g = KL.incoming(operands)
        results = whole_results(functools.partial(KL, group=GROUP), operands, g, uneven(12))
    KL.check(results, operands, g, "portable")


def in_different_orders(first, second):
    """A loss of two calls. Terms of 0 make rank 1 run their backward passes in the other order."""

    def loss_of(x, y):
        a, b = ((each * each).sum() for each in (first(x), second(y)))
        late, early = (a, b) if RANK == 1 else (b, a)
        for _ in range(9):
            late = late + 0
        return early + late

    arrays = KL.ordinary("float64", (3, 12))
    return arrays, functools.partial(
        whole_results, loss_of, arrays, np.ones((), "f8"), uneven(12), reduces=True
    )


def graphs_that_differ_between_the_ranks():
    label = np.array([[0, 11], [5, 5], [-100, 2]])
    teacher = KL.ordinary("float64", (3, 12), seed=5)[0]
    own = tensor(mine(teacher, uneven(12)))
    for function in [
        lambda x, teacher, **options: pn.entropy_from_logits(x, **options),
        lambda x, teacher, **options: pn.log_prob_from_logits(x, tensor(label), **options),
        lambda x, teacher, **options: pn.kl_from_logits(x, teacher, **options),
        lambda x, teacher, **options: pn.js_from_logits(x, teacher, **options),
    ]:
        split = functools.partial(function, teacher=own, group=GROUP)
        arrays, run = in_different_orders(split, split)
        for x, found in zip(arrays, run()[1:], strict=True):
            # One rank's gradient, which other tests hold to the oracles.
            expected = dynamic(lambda x, f=function: (f(x, tensor(teacher)) ** 2).sum(), [x], 1.0)
            np.testing.assert_allclose(found, expected[1], 1e-11, 1e-14)

    def recomputed(x, reentrant):
        return recompute(
            lambda x: pn.entropy_from_logits(x, group=GROUP) * 2,
            x,
            use_reentrant=reentrant,
            preserve_rng_state=False,
        )

    log_softmax = functools.partial(pn.log_softmax, group=GROUP)
    reentrant, other = (functools.partial(recomputed, reentrant=each) for each in (True, False))
    for calls, passes in [
        ([log_softmax] * 2, "backward pass of call .* backward pass of call"),
        ([reentrant] * 2, "recomputation pass of call .* recomputation pass of call"),
        ([other] * 2, "recomputation pass of call .* recomputation pass of call"),
        ([log_softmax, reentrant], "(backward .* recomputation|recomputation .* backward)"),
    ]:
        # An error inside a PyLayer would leave gradients switched off.
        with paddle.enable_grad(), pytest.raises(Exception, match=f"out of step.*{passes}"):
            in_different_orders(*calls)[1]()

    # Only one rank runs the backward pass, and the others go on to their next call.
    result = log_softmax(tensor(np.ones((2, 3)), grad=True))
    with pytest.raises((OSError, RuntimeError), match=r"forward pass .* backward pass"):
        result.backward() if RANK == 1 else log_softmax(result)
    np.testing.assert_allclose(numpy(log_softmax(result)), -math.log(3 * RANKS))


def refusals():
    x, label, is_odd = paddle.ones([2, 3]), paddle.to_tensor([0, 1]), int(RANK == 1)
    kl, pick = (
        functools.partial(f, group=GROUP) for f in (pn.kl_from_logits, pn.log_prob_from_logits)
    )
    trained = tensor(np.ones((2, 3), "f4"), grad=is_odd)
    for error, message, call in [
        (ValueError, "'p' has 3 classes, but 'q' has 2", lambda: kl(x, x[:, is_odd:])),
        (TypeError, "'q' must be a Tensor", lambda: kl(x, None if is_odd else x)),
        (ValueError, "differ in the shapes", lambda: kl(x[is_odd:], x[is_odd:])),
        (
            ValueError,
            "differ in the dtype|differ in 'dtype'",
            lambda: kl(x, x.astype("float64") if is_odd else x),
        ),
        (ValueError, "differ in 'temperature'", lambda: kl(x, x, temperature=1 + is_odd)),
        (ValueError, "differ in which logits need a gradient", lambda: kl(x, trained)),
        (ValueError, "the class axis is empty", lambda: kl(x[:, :0], x[:, :0])),
        (ValueError, "differ in the labels", lambda: pick(x, label + 99 * is_odd)),
        (ValueError, "differ in the labels", lambda: pick(x, label.flip(0) if is_odd else label)),
        (ValueError, "differ in .*mask", lambda: kl(x, x, row_mask=label + is_odd)),
        (ValueError, "differ in .*mask", lambda: kl(x, x, row_mask=label if is_odd else None)),
        (ValueError, f"label 99 is neither one of the {3 * RANKS}", lambda: pick(x, label + 99)),
    ]:
        with pytest.raises(error, match=message):
            call()

    trained.stop_gradient = False
    with pytest.raises(OSError, match="first gradients only"):
        paddle.grad(kl(x, trained), trained, create_graph=True)

    def traced(x):
        return pn.entropy_from_logits(x, group=GROUP)

    with pytest.raises(NotImplementedError, match="dynamic mode only"):
        paddle.jit.to_static(traced, full_graph=True, backend=None)(x)
    for each in (traced, paddle.jit.to_static(traced, full_graph=False, backend=None)):
        np.testing.assert_allclose(numpy(each(x)), math.log(3 * RANKS), 1e-6)


def training_behind_a_layer_that_is_split_by_columns():
    rng, classes = np.random.default_rng(0), 700
    states, teacher = (
        rng.normal(size=(6, 8)).astype("f4"),
        rng.normal(size=(6, classes)).astype("f4"),
    )
    inner, outer = (rng.normal(0, 0.3, shape).astype("f4") for shape in [(8, 8), (8, classes)])
    tokens, cuts = paddle.to_tensor(rng.integers(0, classes, 6)), uneven(classes)

    def train(outer, teacher, group):
        weights = [tensor(inner, grad=True), tensor(outer, grad=True)]

        def loss_of(hidden):
            logits, options = hidden @ weights[1], {"temperature": 0.7, "group": group}
            picked, entropy = pn.log_prob_from_logits(
                logits, tokens, return_entropy=True, **options
            )
            distance = pn.kl_from_logits(tensor(teacher), logits, **options)
            distance += pn.js_from_logits(logits, tensor(teacher), **options)
            return (distance - picked - 0.1 * entropy).mean()

        for _ in range(3):
            hidden = paddle.tanh(tensor(states) @ weights[0])
            if group:  # as ColumnParallelLinear does
                hidden.register_hook(lambda g: tensor(sum(from_all(numpy(g)))))
            loss = recompute(loss_of, hidden, preserve_rng_state=False)
            loss.backward()
            weights = [tensor(numpy(w) - numpy(w.grad) / 2, grad=True) for w in weights]
        return numpy(loss), *map(numpy, weights)

    loss, first, second = train(outer, teacher, None)
    assert abs(second - outer).max() > 0.05
    results = train(mine(outer, cuts), mine(teacher, cuts), GROUP)
    for found, expected in zip(results, [loss, first, mine(second, cuts)], strict=True):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


def the_recipe():
    teacher, student = KL.ordinary("bfloat16", (4, 600))
    tokens, cuts, g = np.array([0, 130, 599, 7]), uneven(600), np.ones(4, "f4")
    is_real = paddle.ones([4], "bool")

    def recipe(student):
        return recipes.tensor_parallel(
            tensor(mine(teacher, cuts)), student, tensor(tokens), 0.7, is_real, GROUP
        )

    value, gradient = whole_results(recipe, [student], g, cuts)
    soft, _, slope = truth(KL.name, [teacher, student], g[:, None], 0.7)
    logs, hard_slope = truth("log_softmax", [student], np.eye(600)[tokens])
    np.testing.assert_allclose(value, 0.49 * soft[:, 0] - logs[range(4), tokens], 1e-5)
    np.testing.assert_allclose(gradient.astype("f8"), 0.49 * slope - hard_slope, 0, 2**-7)


def with_labels(x, group):
    label = paddle.arange(len(x))
    return sum(pn.log_prob_from_logits(x, label, return_entropy=True, group=group))


def traffic():
    def bytes_of_each_exchange(op, arity, shape):
        sizes, all_gather = [], dist.stream.all_gather

        def counting(result, own, group, **options):
            sizes.append(own.size * own.element_size())
            all_gather(result, own, group, **options)

        arrays = (op if op in FEW_LOSSES else KL).ordinary("float32", shape)[:arity]
        operands = [tensor(x, grad=True) for x in arrays]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dist.stream, "all_gather", counting)
            op(*operands, group=GROUP).sum().backward()
        return sizes

    for op, arity in [*((op, op.arity) for op in LOGITS_AND_LOSSES), (with_labels, 1)]:
        few, long, many = (
            bytes_of_each_exchange(op, arity, shape) for shape in [(4, 1000), (4, 8000), (64, 5000)]
        )
        print(op, len(few), len(many))
        assert 0 < sum(few) == sum(long) < 4 * 256
        assert len(few) == len(many) <= (4 if PATH == "native" else 8)


def peak_memory():
    p, q = (paddle.randn([128, 80_000]) for _ in range(2))
    q.stop_gradient, label = False, paddle.arange(128)
    for call in [
        lambda: pn.kl_from_logits(p, q, group=GROUP),
        lambda: SMOOTHED(q, group=GROUP),
        lambda: sum(pn.log_prob_from_logits(q, label, return_entropy=True, group=GROUP)),
    ]:
        q.clear_gradient(False)
        peak = peak_of(lambda call=call: call().sum().backward())
        assert 0.9 <= peak / (4 * p.size) <= 1.25, peak


for op in LOGITS_AND_LOSSES:
    if op.reduces:
        dropped_rows(op)
    hard_rows(op)
    odd_slices(op)
    a_result_added_to_its_operand_is_freed(op)
    saved_tensors_that_are_put_away(op)
a_tiny_divergence()
a_broadcast_teacher()
labels()
cross_entropy_at_the_labels_of_each_rank()
logsumexp_of_nothing()
hooks_and_a_second_backward_pass()
ranks_that_differ_in_their_path()
graphs_that_differ_between_the_ranks()
refusals()
training_behind_a_layer_that_is_split_by_columns()
the_recipe()
traffic()
if PATH == "native":
    peak_memory()
dist.barrier()
print("finished")
