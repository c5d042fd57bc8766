"""One of several gloo ranks that use LinearLogits. It checks itself against NumPy."""

import dataclasses
import itertools

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.fleet.utils import recompute
from scipy import special

import paddle_numerics as pn

from ..linear_logits.problems import (
    CLASSES,
    CROSS_ENTROPY,
    ENTROPY,
    FEATURES,
    FUNCTIONS,
    KL,
    ROWS,
    SOFT,
    TEMPERATURE,
    Head,
    assert_close,
    heads_for,
    labels_for,
    small_tiles,
)
from ..logits.table import LOGIT_TABLE, relative_error, stacked
from ..support.arrays import tensor

DEVICE = paddle.get_device()
dist.init_parallel_env()  # With gloo, this makes the CPU the current device.
RANK, RANKS = dist.get_rank(), dist.get_world_size()
# With gloo, new_group may read the addresses that a late rank gave for the default group, and hang.
GROUP = dist.get_group(0)


def own_columns(edges):
    edges = [0, *edges[: RANKS - 1], None]
    return slice(edges[RANK], edges[RANK + 1])


def shard_of(head, columns):
    return dataclasses.replace(head, weight=head.weight[:, columns], bias=head.bias[columns])


def check_shard(head, shard, columns, slope):
    truths = head.gradients(slope)
    places = [..., columns if head.transpose_y else (..., columns), columns]
    for x, place, (truth, size) in zip(shard.tensors, places, truths, strict=False):
        assert_close(x.grad, truth[place], size.max() * (size[place] > 0), [head.hidden.dtype.name])


def split_classes(function, edges, dtype="float32", is_real=None, **keywords):
    heads, columns = heads_for(function, dtype, **keywords), own_columns(edges)
    shards, xs = [shard_of(each, columns) for each in heads], [each.logits() for each in heads]
    labels, g = labels_for(classes=xs[0].shape[-1]), function.incoming([ROWS])
    real = 1 if is_real is None else is_real[:, None]
    mask = {} if is_real is None else {"row_mask": tensor(is_real)}
    value = function.run([each.linear() for each in shards], labels, g, group=GROUP, **mask)
    truth, slopes = function.truth(xs, labels, g * real)
    assert_close(value, truth * real)
    for head, shard, slope in zip(heads, shards, slopes, strict=True):
        check_shard(head, shard, columns, slope)


def split_tensors():
    """Some of these rows need float64. split_classes.py has more, for a CPU alone."""
    for op in LOGIT_TABLE:
        operands, columns = [x[:19] for x in stacked(op, "float32", 10)], own_columns([3, 4])
        g = op.incoming(operands) * np.float32(1 if op.reduces else 1e20)
        expected = [x if x.shape[-1] == 1 else x[:, columns] for x in op.oracle(operands, g)]
        shards = [tensor(x[:, columns], grad=True) for x in operands]
        value = op(*shards, group=GROUP)
        value.backward(tensor(g if op.reduces else g[:, columns]))
        op.check([value], operands, g, "portable", expected=expected)
        whole = np.abs(op.oracle(operands, g)[1:]).max((0, 2))[:, None]
        for x, slope in zip(shards, expected[1:], strict=True):
            assert relative_error(x.grad.numpy(), slope, whole).max() <= 1e-3


def beside_a_shard_that_is_cut_too():
    head, columns = Head.exact(num_classes=17), own_columns([10, 19])
    shard, soft = shard_of(head, columns), np.random.default_rng(0).random((ROWS, 17), "f4")
    g = SOFT.incoming([ROWS])
    value = SOFT.run([shard.linear(), tensor(soft[:, columns])], labels_for(), g, group=GROUP)
    truth, (slope, _) = SOFT.truth([head.logits(), soft.astype("f8")], None, g)
    assert_close(value, truth)
    check_shard(head, shard, columns, slope)


def with_recompute():
    head, columns = Head.exact(num_classes=20), own_columns([10, 19])
    shard = shard_of(head, columns)
    shard.linear()

    def loss_of(hidden):
        logits = pn.LinearLogits(hidden * 1, *shard.tensors[1:], num_classes=20)
        return CROSS_ENTROPY.call(logits, tensor(labels), temperature=TEMPERATURE, group=GROUP)[
            0
        ].sum()

    labels = labels_for(classes=20)
    recompute(loss_of, shard.tensors[0]).backward()
    check_shard(head, shard, columns, CROSS_ENTROPY.truth([head.logits()], labels, 1)[1][0])


def every_rank_refuses():
    head = Head.exact()
    shard = shard_of(head, own_columns([10, 19]))
    too_many = dataclasses.replace(shard, num_classes=CLASSES + 1).linear()
    with pytest.raises(ValueError, match=f"'num_classes' must be from 1 to the weight's {CLASSES}"):
        pn.entropy_from_logits(too_many, group=GROUP)
    for call in too_many.dense, lambda: pn.entropy_from_logits(too_many):
        with pytest.raises(ValueError, match="'num_classes'"):
            call()
    for differing in 5 + RANK, None if RANK else 5:
        with pytest.raises(ValueError, match="the ranks of the group differ in"):
            pn.entropy_from_logits(
                dataclasses.replace(shard, num_classes=differing).linear(), group=GROUP
            )
    with pytest.raises(ValueError, match="differ in which logits need a gradient"):
        pn.entropy_from_logits(shard.linear([RANK == 0, True, True]), group=GROUP)
    with pytest.raises(ValueError, match="differ in the 'softcap' of a LinearLogits"):
        pn.entropy_from_logits(dataclasses.replace(shard, softcap=5.0 + RANK).linear(), group=GROUP)
    fewer = dataclasses.replace(shard, hidden=shard.hidden[:, RANK:], weight=shard.weight[RANK:])
    with pytest.raises(ValueError, match="differ in the number of features"):
        pn.entropy_from_logits(fewer.linear(), group=GROUP)
    with pytest.raises(ValueError, match="differ in 'k'"):
        pn.topk_from_logits(shard.linear(), 1 + RANK, group=GROUP)
    with pytest.raises(ValueError, match=r"'axis' is 0"):
        pn.entropy_from_logits(shard.linear(), int(RANK != 1), group=GROUP)

    for change in lambda x: x.set_value(x.numpy() + 1), lambda x: x.detach().add_(x.detach()):
        logits = shard.linear()
        loss = pn.entropy_from_logits(logits, group=GROUP).sum()
        if RANK == 0:
            change(shard.tensors[1])
        with pytest.raises(OSError, match="LinearLogits has changed"):
            loss.backward()
        with pytest.raises(RuntimeError, match="LinearLogits has changed"):
            pn.entropy_from_logits(logits, group=GROUP)

    logits = shard.linear()
    losses = [pn.entropy_from_logits(logits, group=GROUP).sum() for _ in range(2)]
    with pytest.raises(OSError, match="out of step"):
        (losses[0] if RANK else sum(losses)).backward()


def frozen_and_shared():
    """Ranks with unequal slices plan the same blocks of whole rows."""
    head, columns, labels = Head.exact(), own_columns([2, 19]), labels_for()
    for wanted in [True, False, False], [True] * 3:
        shard = shard_of(head, columns)
        logits, options = shard.linear(wanted), {"temperature": TEMPERATURE, "group": GROUP}
        with small_tiles(kept=300):
            (loss,) = CROSS_ENTROPY.call(logits, tensor(labels), **options)
            (loss + pn.entropy_from_logits(logits, **options)).sum().backward()
        slope = sum(
            each.truth([head.logits()], labels, 1)[1][0] for each in (CROSS_ENTROPY, ENTROPY)
        )
        shard.tensors = shard.tensors[: sum(wanted)]
        check_shard(head, shard, columns, slope)


def top_k_and_exclude():
    head, k = Head.exact(), 4
    head.bias[3:] = np.where(np.arange(CLASSES - 3) % 9, -np.inf, head.bias[3:])
    x = head.logits()
    indices = np.argsort(-x, -1, kind="stable")
    for edges, count in ([2, 19], k), ([0, 9], CLASSES):
        columns = own_columns(edges)
        shard = shard_of(head, columns)
        for logits in shard.linear(), tensor(x[:, columns], "float32"):
            log_prob, found = pn.topk_from_logits(logits, count, group=GROUP)
            assert (found.numpy() == indices[:, :count]).all()
            assert_close(
                log_prob, np.take_along_axis(special.log_softmax(x, -1), found.numpy(), -1)
            )
            rest = pn.logsumexp(logits, -1, exclude=found[:, :2], group=GROUP)
            assert_close(rest, special.logsumexp(np.take_along_axis(x, indices[:, 2:], -1), -1))


def data_parallel():
    """The last rank has no real token."""
    head, labels = Head.exact(rows=(RANKS, ROWS)), labels_for((RANKS, ROWS))
    labels[-1] = -100

    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.body, self.head = (
                paddle.nn.Linear(FEATURES, FEATURES),
                paddle.nn.Linear(FEATURES, CLASSES),
            )
            self.body.weight.set_value(np.eye(FEATURES, dtype="f4"))
            self.head.weight.set_value(head.weight), self.head.bias.set_value(head.bias)

        def forward(self, x, labels=None):
            logits = pn.LinearLogits(self.body(x), self.head.weight, self.head.bias)
            return logits if labels is None else loss_of(logits, labels)

    def loss_of(logits, labels):
        return CROSS_ENTROPY.call(logits, labels, temperature=TEMPERATURE)[0].sum()

    x, own_labels = tensor(head.hidden[RANK]), tensor(labels[RANK])
    for find_unused, returns_logits in itertools.product([False, True], repeat=2):
        model = Model()
        parallel = paddle.DataParallel(model, find_unused_parameters=find_unused)
        for _ in range(2):
            loss = loss_of(parallel(x), own_labels) if returns_logits else parallel(x, own_labels)
            loss.backward()
        slope = CROSS_ENTROPY.truth([head.logits()], labels, 2 / RANKS)[1][0]
        (of_hidden, _), (of_weight, _), (of_bias, _) = head.gradients(slope)
        for parameter, truth in (
            (model.head.weight, of_weight),
            (model.head.bias, of_bias),
            (model.body.bias, of_hidden.sum((0, 1))),
        ):
            np.testing.assert_allclose(parameter.grad.numpy(), truth, 1e-5, 1e-5)


def distributed_tensors():
    mesh = dist.ProcessMesh(list(range(RANKS)), dim_names=["classes"])
    heads = heads_for(KL, classes=6 * RANKS, bias=False)
    logits = [
        pn.LinearLogits(
            dist.shard_tensor(tensor(each.hidden), mesh, [dist.Replicate()]),
            dist.shard_tensor(tensor(each.weight, grad=True), mesh, [dist.Shard(1)]),
        )
        for each in heads
    ]
    value = pn.kl_from_logits(*logits, temperature=TEMPERATURE)
    value.sum().backward()
    truth, slopes = KL.truth([each.logits() for each in heads], None, 1)
    assert_close(value._local_value(), truth[:, 0])
    own = heads[1].gradients(slopes[1])[1][0][:, 6 * RANK : 6 * RANK + 6]
    assert_close(logits[1].head.weight.grad._local_value(), own)


def uneven_distributed_tensors():
    """The dropped rows hold NaN."""
    mesh, is_real = dist.ProcessMesh(list(range(RANKS)), dim_names=["x"]), np.arange(ROWS) % 3 != 1
    whole, first, second = dist.Replicate(), dist.Shard(0), dist.Shard(1)
    for placements, keywords in [
        ((first, whole, whole), {}),
        ((whole, second, first), {}),
        ((first, first, whole), {"transpose_y": True, "softcap": 3.0}),
        ((whole, second, whole), {"num_classes": 11}),
    ]:
        head = Head.exact(classes=CLASSES + 2, **keywords)
        head.hidden[~is_real] = np.nan
        tensors = [
            dist.shard_tensor(tensor(x, grad=True), mesh, [each])
            for x, each in zip(head.arrays(), placements, strict=True)
        ]
        logits = pn.LinearLogits(*tensors, **keywords)
        value = pn.entropy_from_logits(logits, temperature=TEMPERATURE, row_mask=tensor(is_real))
        gathered(value, mesh).sum().backward()
        truth, (slope,) = ENTROPY.truth([np.nan_to_num(head.logits())], None, is_real[:, None])
        assert_close(gathered(value, mesh)._local_value(), truth[:, 0] * is_real)
        head.hidden[~is_real] = 0
        for x, (gradient, size) in zip(tensors, head.gradients(slope), strict=True):
            assert_close(gathered(x.grad, mesh)._local_value(), gradient, size.max())


def gathered(x, mesh):
    return dist.reshard(x, mesh, [dist.Replicate()])


paddle.set_device(DEVICE)
with small_tiles():
    for function in FUNCTIONS:
        print(function, flush=True)
        split_classes(function, [18, 19], transpose_y=True)
    for function in CROSS_ENTROPY, KL:
        split_classes(function, [0, 9], "bfloat16", np.arange(ROWS) % 3 != 0)
        split_classes(function, [12, 19], num_classes=11, softcap=2.0)
        split_classes(function, [9, 19], is_real=np.zeros(ROWS, bool), num_classes=20)
    # Paddle's own exchanges in these would hand a GPU's memory to gloo.
    only_on_a_cpu = [data_parallel, distributed_tensors, uneven_distributed_tensors]
    for each in (
        split_tensors,
        beside_a_shard_that_is_cut_too,
        with_recompute,
        every_rank_refuses,
        frozen_and_shared,
        top_k_and_exclude,
        *only_on_a_cpu * (DEVICE == "cpu"),
    ):
        print(each.__name__, flush=True)
        each()
dist.barrier()
print("finished")
