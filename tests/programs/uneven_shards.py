"""One of several CPU ranks, with distributed tensors whose shards are uneven, or empty."""

import numpy as np
import paddle
import paddle.distributed as dist
import pytest

import paddle_numerics as pn

from ..elementwise.table import ROWS, TABLE
from ..logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from ..logits.losses import LOGITS_AND_LOSSES, SOFT_SMOOTHED
from ..logits.table import LOGIT_TABLE
from ..support.arrays import assert_close, assert_identical, numpy, tensor, wide
from ..support.derivatives import second_order, sum_to
from . import shards
from .shards import whole

dist.init_parallel_env()
RANKS = dist.get_world_size()
MESH, WHOLE = dist.ProcessMesh(list(range(RANKS))), [dist.Replicate()]
# A shape, and the axis that is cut. In the last two, the last rank has nothing.
LAYOUTS = [((5, 4), 0), ((4, 7), 1), ((RANKS - 1, 6), 0), ((3, 2 * RANKS - 2 - (RANKS == 2)), 1)]
XLOGY = ROWS["xlogy"]


def distribute(values, cut, grad=True):
    return shards.distribute(values, MESH, WHOLE if cut is None else [dist.Shard(cut)], grad)


def elementwise(op, shape, cut, dtype, path):
    operands = op.ordinary(dtype, shape)
    tensors = [distribute(x, cut) for x in operands]
    result = op(*tensors)
    assert result.placements == [dist.Shard(cut)]
    op.check(whole(result), operands, path)
    if op.derivatives:
        (g,) = XLOGY.ordinary(dtype, shape)[:1]
        result.backward(distribute(g, cut, grad=False))
        for x, slope in zip(tensors, op.derivatives(*map(wide, operands)), strict=False):
            assert x.grad.placements == [dist.Shard(cut)]
            assert_close(whole(x.grad), wide(g) * slope, 4, scale=wide(g) * (abs(slope) + 1))


def of_logits(op, shape, cut, axis, dtype, path):
    operands = op.ordinary(dtype, shape)
    g, tensors = op.incoming(operands, axis), [distribute(x, cut) for x in operands]
    incoming, of_result, options = g, None if op.reduces and cut == axis else cut, {}
    if op is SOFT_SMOOTHED:  # Paddle's unsqueeze would gather a result of one row.
        incoming, of_result = g.squeeze(axis), None if cut == axis else 0
        options = {"keepdim": False}
    result = op(*tensors, axis=axis, temperature=0.7, **options)
    assert result.placements == distribute(incoming, of_result).placements
    result.backward(distribute(incoming, of_result, grad=False))
    results = [whole(result).reshape(g.shape), *(whole(x.grad) for x in tensors)]
    op.check(results, operands, g, path, axis, temperature=0.7)


def labels(shape, cut, path):
    (x,) = LOG_SOFTMAX.ordinary("float32", shape)
    label = some_labels(x, 1)
    g, of_rows = incoming_for(x, label, True), None if cut else 0
    for given in (tensor(label[:, 0]), distribute(label[:, 0], of_rows, grad=False)):
        logits = distribute(x, cut)
        results = pn.log_prob_from_logits(logits, given, return_entropy=True)
        paddle.autograd.backward(results, [distribute(each, of_rows, False) for each in g.T])
        value = np.stack(list(map(whole, results)), -1)
        check_log_probs([value, whole(logits.grad)], x, label, g, path)


def dropped_rows(shape, cut, path):
    (x,), op = LOG_SOFTMAX.ordinary("float32", shape), LOGIT_TABLE[1]
    is_real, g, of_rows = np.arange(len(x)) % 2 == 0, op.incoming([x]), None if cut else 0
    x[~is_real] = np.nan
    for given in (tensor(is_real), distribute(is_real.astype("i8"), of_rows, grad=False)):
        logits = distribute(x, cut)
        result = op(logits, row_mask=given)
        result.backward(distribute(g, of_rows, grad=False))
        results = [whole(result), whole(logits.grad)]
        op.check([each[::2] for each in results], [x[::2]], g[::2], path)
        assert not any(each[1::2].any() for each in results)


def a_loss_of_paddles_own_steps():
    x, y = XLOGY.ordinary("float64", (5, 4))
    leaf = distribute(y, 0)
    loss = pn.xlogy(distribute(x, 0, grad=False), leaf).sum() + pn.entropy_from_logits(leaf).sum()
    loss.backward()
    entropy, slope = LOGIT_TABLE[1].oracle([y], np.ones((5, 1)))
    np.testing.assert_allclose(whole(loss), (x * np.log(y)).sum() + entropy.sum(), 1e-12)
    np.testing.assert_allclose(whole(leaf.grad), x / y + slope, 1e-11)


def a_gradient_that_paddle_has_gathered():
    """Its cast gathers uneven shards, and so sends back a gradient that is not sharded."""
    (x,) = LOG_SOFTMAX.ordinary("float32", (5, 4))
    label = np.arange(5) % 4
    entropy = LOGIT_TABLE[1].oracle([x], np.ones((5, 1)))[1]
    for function, expected in [
        (pn.expm1mx, np.expm1(x)),
        (pn.entropy_from_logits, entropy),
        (
            lambda x: pn.log_prob_from_logits(x, tensor(label)),
            LOG_SOFTMAX.oracle([x], np.eye(4)[label])[1],
        ),
    ]:
        leaf = distribute(x, 0)
        function(leaf).astype("float64").sum().backward()
        np.testing.assert_allclose(whole(leaf.grad), expected, 1e-4, 1e-6)


def operands_that_are_placed_differently(shape, cut):
    """The other operand is cut along another axis, replicated, broadcast, or not distributed."""
    for of_y, y_cut in [(shape, 1 - cut), (shape, None), (shape[1:], None), ((shape[0], 1), 0)]:
        x, y = XLOGY.ordinary("float64", shape, of_y)
        for other in (distribute(y, y_cut), tensor(y, grad=True)):
            result = pn.xlogy(distribute(x.astype("f4").astype("f8"), cut), other)
            result.backward(distribute(np.ones(shape), cut, grad=False))
            rounded = x.astype("f4").astype("f8")
            np.testing.assert_allclose(whole(result), rounded * np.log(y), 1e-14)
            found = whole(other.grad) if other.is_dist() else numpy(other.grad)
            np.testing.assert_allclose(found, sum_to(of_y, rounded / y), 1e-14)


def promotion_and_the_other_forms(shape, cut, path):
    x, y = XLOGY.ordinary("float32", shape)
    counts, ones = np.arange(x.size).reshape(shape), distribute(np.ones_like(x), cut, grad=False)
    result = pn.xlogy(distribute(counts, cut, grad=False), distribute(y, cut))
    XLOGY.check(whole(result), [counts.astype("f4"), y], path)

    leaf = distribute(x, cut)
    stepped = pn.nextafter(leaf, 9, straight_through=True)
    stepped.register_hook(lambda _: distribute(np.full_like(x, 3), cut, grad=False))
    stepped.backward(ones)
    assert_identical(whole(stepped), np.nextafter(x, np.float32(9)))
    assert_identical(whole(leaf.grad), np.full_like(x, 3))

    for write in (pn.xlogy_, lambda x, y: pn.xlogy(x, y, out=x)):
        target = distribute(x, cut, grad=False)
        assert write(target, distribute(y, cut, grad=False)) is target
        XLOGY.check(whole(target), [x, y], path)


def second_derivatives(op, shapes):
    """Those of one rank, which other tests hold to their oracles."""
    operands = op.ordinary("float64", *shapes)
    g = np.asarray(op.ordinary("float64", numpy(op(*map(tensor, operands))).shape)[0])
    weights = [x[::-1].copy() for x in operands]
    cuts = [0 if x.ndim == 2 else None for x in (*operands, g)]
    tensors = list(map(distribute, [*operands, g], cuts))
    # paddle.grad crashes if it is given a distributed gradient, even with Paddle's own operators.
    firsts = paddle.grad(op(*tensors[:-1]) * tensors[-1], tensors[:-1], create_graph=True)
    weighted = [
        x * distribute(*each, False) for x, *each in zip(firsts, weights, cuts, strict=False)
    ]
    seconds = paddle.grad(weighted, tensors)
    for found, expected in zip(seconds, second_order(op, operands, g, weights), strict=True):
        np.testing.assert_allclose(whole(found), expected, 1e-12, 1e-14)


def different_meshes():
    other = shards.distribute(np.ones(4), dist.ProcessMesh(MESH.process_ids[::-1]), WHOLE)
    for function in (pn.xlogy, pn.kl_from_logits):
        with pytest.raises(ValueError, match="on different meshes"):
            function(distribute(np.ones(4), None), other)


for path in ("native", "portable"):
    with pn.backend(path):
        for shape, cut in LAYOUTS:
            print(path, shape, flush=True)
            for dtype in ("float32", "float64"):  # the CPU cannot shard half types
                for op in TABLE:
                    elementwise(op, shape, cut, dtype, path)
                for op in LOGITS_AND_LOSSES if dtype == "float32" else LOGIT_TABLE:
                    for axis in (0, 1):
                        of_logits(op, shape, cut, axis, dtype, path)
            labels(shape, cut, path)
            dropped_rows(shape, cut, path)
            operands_that_are_placed_differently(shape, cut)
            promotion_and_the_other_forms(shape, cut, path)
        for op in LOGIT_TABLE:
            for cut in (0, 1, 2):
                of_logits(op, (5, 7, 5), cut, 1, "float32", path)
        a_loss_of_paddles_own_steps()
        a_gradient_that_paddle_has_gathered()
        for op in (each for each in (*TABLE, *LOGIT_TABLE) if each.formula):
            second_derivatives(op, [(5, 4)])
            second_derivatives(op, [(5, 4), (4,)])
        different_meshes()
dist.barrier()
print("finished")
