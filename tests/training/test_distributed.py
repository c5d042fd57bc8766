"""Programs of several CPU ranks. Each rank checks itself, and exits with an error if it differs."""

import paddle
import pytest

import paddle_numerics as pn

from ..logits.table import each_of_logits
from ..support.processes import run_ranks


@pytest.mark.slow
def test_data_parallel_and_tensors_sharded_by_rows():
    run_ranks(2, "-m", "tests.programs.rank")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "backend"),
    [
        (2, "native"),
        (3, "native"),
        pytest.param(2, "portable", marks=pytest.mark.exhaustive),
        (3, "portable"),
    ],
)
def test_classes_split_across_a_group(ranks, backend):
    run_ranks(ranks, "-m", "tests.programs.split_classes", PADDLE_NUMERICS_BACKEND=backend)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_tensors_sharded_by_classes(ranks):
    run_ranks(ranks, "-m", "tests.programs.sharded_classes")


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_uneven_and_empty_shards(ranks):
    run_ranks(ranks, "-m", "tests.programs.uneven_shards")


@each_of_logits
def test_a_group_must_be_one(op):
    with pytest.raises(TypeError, match=r"'group' must be a paddle\.distributed group, not list"):
        op(*[paddle.ones([2])] * op.arity, group=[0, 1])


def test_a_group_of_one_rank_shares_nothing():
    alone = paddle.distributed.communication.group.Group(0, 7, [0])  # as Fleet makes it
    assert pn.log_softmax(paddle.ones([1]), group=alone).tolist() == [0]
    others = paddle.distributed.communication.group.Group(-1, 7, [1, 2])
    with pytest.raises(ValueError, match=r"this rank is not in 'group', which has \[1, 2\]"):
        pn.log_softmax(paddle.ones([1]), group=others)
