"""Inside training code. What could crash runs in tests/programs/linear_training.py."""

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import numpy
from ..support.modes import ast, sot, static
from ..support.processes import run, run_ranks
from .problems import CLASSES, KL, ROWS, TEMPERATURE, Head, assert_close


@pytest.mark.parametrize("backend", ["native", "portable"])
def test_sequences_of_autograd(backend):
    run("-m", "tests.programs.linear_training", PADDLE_NUMERICS_BACKEND=backend)


@pytest.mark.parametrize(
    ("backend", "seeds"),
    [
        ("native", (0, 300)),
        pytest.param("portable", (300, 400), marks=pytest.mark.slow),
        pytest.param("native", (400, 3000), marks=pytest.mark.exhaustive),
    ],
    ids=str,
)
def test_random_programs_agree_with_matmul(backend, seeds):
    run("-m", "tests.programs.random_training", *seeds, PADDLE_NUMERICS_BACKEND=backend)


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "backend"), [(3, "native"), (2, "portable")])
def test_on_several_ranks(ranks, backend):
    run_ranks(ranks, "-m", "tests.programs.linear_ranks", PADDLE_NUMERICS_BACKEND=backend)


@pytest.mark.slow
@pytest.mark.parametrize("stride_kernels", [1, 0])
def test_the_memory_does_not_grow_with_the_classes_or_the_rows(stride_kernels):
    run("-m", "tests.programs.linear_memory", FLAGS_use_stride_kernel=stride_kernels)


@pytest.mark.quick_graphs(path="native")
@pytest.mark.parametrize("run", [static, ast, sot])
def test_graphs(path, products, run):
    """The default to_static leaves its graph and makes tiles. The others make the logits whole."""
    head = Head.exact(bias=False, softcap=3.0, num_classes=CLASSES - 1)

    def function(hidden, weight):
        student = pn.LinearLogits(hidden * 1, weight, softcap=3.0, num_classes=CLASSES - 1)
        teacher = paddle.zeros([student.shape[-1]])
        return pn.kl_from_logits(teacher, student, temperature=TEMPERATURE, keepdim=True) * 1

    g = KL.incoming([ROWS])
    value, *gradients = run(function, head.arrays(), g.astype("f4"))
    truth, (_, slope) = KL.truth([0 * head.logits(), head.logits()], None, g)
    assert_close(paddle.to_tensor(value), truth)
    head.linear()
    head.check_gradients(slope, list(map(paddle.to_tensor, gradients)))
    assert (len(products) > 1) == (run is sot)


@pytest.mark.parametrize("full_graph", [False, True])
def test_an_object_from_outside_a_graph(full_graph):
    head = Head.exact()
    logits = head.linear()

    def function(scale):
        return pn.logsumexp(logits, -1) * scale + logits.dense().mean(-1)

    found = paddle.jit.to_static(function, full_graph=full_graph, backend=None)(paddle.ones([1]))
    x = head.logits()
    assert_close(found, np.log(np.exp(x).sum(-1)) + x.mean(-1))
    assert numpy(found).shape == (ROWS,)


@pytest.mark.device
@pytest.mark.parametrize("backend", ["native", "portable"])
def test_the_same_programs_on_a_gpu(backend):
    run("-m", "tests.programs.linear_training", PADDLE_NUMERICS_BACKEND=backend)
    run("-m", "tests.programs.random_training", 0, 100, PADDLE_NUMERICS_BACKEND=backend)
    run_ranks(2, "-m", "tests.programs.linear_ranks", PADDLE_NUMERICS_BACKEND=backend)
