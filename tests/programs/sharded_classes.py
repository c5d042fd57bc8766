"""One of several CPU ranks, with distributed tensors that are sharded on their class axis.

Four ranks make a mesh of two by two, which cuts the rows too.
"""

import functools

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.auto_parallel.process_mesh import get_unique_process_mesh_map
from paddle.distributed.collective import _get_group_map

import paddle_numerics as pn

from ..elementwise.table import TABLE
from ..logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from ..logits.table import LOGIT_ROWS, LOGIT_TABLE
from . import shards
from .shards import whole

dist.init_parallel_env()
RANKS = dist.get_world_size()
if RANKS == 4:
    MESH, ROWS = dist.ProcessMesh([[0, 1], [2, 3]], ["rows", "classes"]), [dist.Shard(0)]
else:
    MESH, ROWS = dist.ProcessMesh(list(range(RANKS)), ["classes"]), []
CLASSES, WHOLE = [*ROWS, dist.Shard(1)], [dist.Replicate()] * MESH.ndim
KL = LOGIT_ROWS["kl_from_logits"]


def distribute(values, placements, grad=True, mesh=MESH):
    return shards.distribute(values, mesh, placements, grad)


def check(op, classes, path, mesh=MESH, placements=CLASSES):
    """Gives the size of each tensor that was resharded."""
    operands = op.ordinary("float32", (4, classes))
    g, tensors = op.incoming(operands), [distribute(x, placements, mesh=mesh) for x in operands]
    reduced = [dist.Replicate() if each.is_shard(1) else each for each in placements]
    of_result = reduced if op.reduces else placements
    sizes, reshard = [], dist.reshard
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist, "reshard", lambda x, *to: sizes.append(x.size) or reshard(x, *to))
        result = op(*tensors, temperature=0.7)
        assert result.placements == of_result
        result.backward(distribute(g, of_result, grad=False, mesh=mesh))
    assert all(x.grad.placements == placements for x in tensors)
    results = [whole(x) for x in (result, *(x.grad for x in tensors))]
    op.check(results, operands, g, path, temperature=0.7)
    return sizes


def the_classes_do_not_travel(path, *layout):
    for op in LOGIT_TABLE:
        assert 0 < max(check(op, 1201, path, *layout)) < 1201


def a_teacher_that_is_not_sharded_and_is_broadcast():
    p, q = KL.ordinary("float32", (1, 12), (4, 12))
    value, toward_p, toward_q = KL.oracle([p, q], np.full((4, 1), 0.25))
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6)
    teacher, student = distribute(p[0], WHOLE), distribute(q, CLASSES)
    result = pn.kl_from_logits(teacher, student)
    result.mean().backward()
    close(whole(result), value[:, 0])
    close(whole(teacher.grad), toward_p.sum(0))
    close(whole(student.grad), toward_q)
    close(whole(pn.kl_from_logits(paddle.to_tensor(p), student)), value[:, 0])


def labels(path, mesh=MESH, placements=CLASSES):
    (x,) = LOG_SOFTMAX.ordinary("float32", (4, 12))
    label = some_labels(x, 2)
    g, logits = incoming_for(x, label, True), distribute(x, placements, mesh=mesh)
    picked, entropy = pn.log_prob_from_logits(logits, paddle.to_tensor(label), return_entropy=True)
    (
        (picked * paddle.to_tensor(g[:, :2])).sum() + (entropy * paddle.to_tensor(g[:, 2])).sum()
    ).backward()
    value = np.hstack([whole(picked), whole(entropy)[:, None]])
    check_log_probs([value, whole(logits.grad)], x, label, g, path)


def a_mesh_whose_ranks_are_not_in_order(path):
    if RANKS == 4:
        mesh, placements = dist.ProcessMesh([[3, 0], [1, 2]]), CLASSES[::-1]
    else:
        mesh, placements = dist.ProcessMesh(list(range(RANKS))[::-1]), CLASSES
    the_classes_do_not_travel(path, mesh, placements)
    labels(path, mesh, placements)


def a_mesh_of_a_part_of_the_job():
    mesh = dist.ProcessMesh([RANKS - 1, 0])
    if dist.get_rank() in mesh.process_ids:  # elsewhere even paddle.exp crashes, in a CPU build
        (x,) = LOG_SOFTMAX.ordinary("float32", (4, 12))
        picked = pn.log_prob_from_logits(
            distribute(x, [dist.Shard(1)], mesh=mesh), paddle.arange(4)
        )
        expected = LOG_SOFTMAX.oracle([x], x)[0].diagonal()
        np.testing.assert_allclose(picked._local_value().numpy(), expected, 1e-5)


def ranks_that_do_not_share_classes_place_the_results_alike(path):
    one_slice = dist.ProcessMesh([[rank] for rank in range(RANKS)])
    for op in LOGIT_TABLE:
        check(op, 12, path, one_slice, [dist.Replicate(), dist.Shard(1)])


def a_rank_outside_the_mesh_gets_the_same_kind_of_result():
    """It has no numbers, but the stages of a pipeline must agree on all else."""

    def kind_of_result(op):
        tensors = [distribute(x, CLASSES) for x in op.ordinary("float64", (4, 12))]
        result = op(*tensors)
        if not result.stop_gradient:
            assert [each.shape for each in paddle.grad(result, tensors)] == [[4, 12]] * op.arity
        return result.shape, result.dtype, result.placements, result.stop_gradient

    for op in (*TABLE, *LOGIT_TABLE):
        expected = kind_of_result(op)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dist, "get_rank", lambda: RANKS)
            assert kind_of_result(op) == expected


def refusals():
    x = distribute(np.ones((4, 12), "f4"), CLASSES)
    with pytest.raises(TypeError, match="leave 'group' out"):
        pn.log_softmax(x, group=dist.get_group(0))
    with pytest.raises(OSError, match="first gradients only"):
        paddle.grad(pn.entropy_from_logits(x), x, create_graph=True)
    # The label is in the rows of only some of four ranks.
    with pytest.raises(ValueError, match="the label 12 is neither one of the 12 classes"):
        pn.log_prob_from_logits(x, distribute(np.array([0, 0, 0, 12]), [*ROWS, WHOLE[0]], False))


def nothing_is_registered_with_paddle(path):
    """Groups race while gloo makes them, and a mesh would change the seeds of later meshes."""
    before = len(_get_group_map()), dict(get_unique_process_mesh_map())
    check(KL, 12, path)
    assert (len(_get_group_map()), get_unique_process_mesh_map()) == before


for path in ("native", "portable"):
    with pn.backend(path):
        nothing_is_registered_with_paddle(path)
        for op in LOGIT_TABLE:
            check(op, 12, path)
            check(op, 11, path)
        the_classes_do_not_travel(path)
        a_teacher_that_is_not_sharded_and_is_broadcast()
        labels(path)
        a_mesh_whose_ranks_are_not_in_order(path)
        a_mesh_of_a_part_of_the_job()
        ranks_that_do_not_share_classes_place_the_results_alike(path)
        a_rank_outside_the_mesh_gets_the_same_kind_of_result()
        refusals()
dist.barrier()
print("finished")
