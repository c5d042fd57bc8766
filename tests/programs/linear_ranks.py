"""One of several CPU ranks that use LinearLogits. It checks itself against NumPy."""

import dataclasses

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn

from ..linear_logits.problems import (
    CLASSES,
    CROSS_ENTROPY,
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
from ..support.arrays import tensor

paddle.set_device("cpu")
dist.init_parallel_env()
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
    for x, place, (truth, size) in zip(shard.tensors, places, truths, strict=True):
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
    with pytest.raises(ValueError, match=r"'axis' is 0"):
        pn.entropy_from_logits(shard.linear(), int(RANK != 1), group=GROUP)

    loss = pn.entropy_from_logits(shard.linear(), group=GROUP).sum()
    if RANK == 0:
        shard.tensors[1].set_value(shard.tensors[1].numpy() + 1)
    with pytest.raises(OSError, match="inplace operation"):
        loss.backward()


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

        def forward(self, x, labels):
            logits = pn.LinearLogits(self.body(x), self.head.weight, self.head.bias)
            return CROSS_ENTROPY.call(logits, labels, temperature=TEMPERATURE)[0].sum()

    for find_unused in False, True:
        model = Model()
        parallel = paddle.DataParallel(model, find_unused_parameters=find_unused)
        for _ in range(2):
            parallel(tensor(head.hidden[RANK]), tensor(labels[RANK])).backward()
        slope = CROSS_ENTROPY.truth([head.logits()], labels, 2 / RANKS)[1][0]
        (of_hidden, _), (of_weight, _), (of_bias, _) = head.gradients(slope)
        for x, truth in (
            (model.head.weight, of_weight),
            (model.head.bias, of_bias),
            (model.body.bias, of_hidden.sum((0, 1))),
        ):
            np.testing.assert_allclose(x.grad.numpy(), truth, 1e-5, 1e-5)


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
    assert_close(logits[1].weight.grad._local_value(), own)


with small_tiles():
    for function in FUNCTIONS:
        print(function, flush=True)
        split_classes(function, [18, 19], transpose_y=True)
    for function in CROSS_ENTROPY, KL:
        split_classes(function, [0, 9], "bfloat16", np.arange(ROWS) % 3 != 0)
        split_classes(function, [12, 19], num_classes=11, softcap=2.0)
        split_classes(function, [9, 19], is_real=np.zeros(ROWS, bool), num_classes=20)
    for each in (
        beside_a_shard_that_is_cut_too,
        with_recompute,
        every_rank_refuses,
        data_parallel,
        distributed_tensors,
    ):
        print(each.__name__, flush=True)
        each()
dist.barrier()
print("finished")
