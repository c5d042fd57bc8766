"""Training code that a custom operator or a PyLayer would crash in, with every function."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn
from tests.elementwise.table import ROWS, TABLE
from tests.programs.autograd_sequences import FUNCTIONS
from tests.support.arrays import FLOATS, tensor


def leaves(op):
    positive = [np.array([[4.0 - i, 0.5 + i]]) for i in range(op.arity)]
    return [tensor(x, grad=True) for x in (op.into_domain(*positive) if op in TABLE else positive)]


def expected_gradient(op):
    tensors = leaves(op)
    op.formula(paddle, *tensors).sum().backward()
    return tensors[-1].grad.numpy()


def in_threads(op):
    def work(_):
        tensors = leaves(op)
        for _ in range(150):
            op(*tensors).sum().backward()
        return tensors[-1].grad.numpy() / 150

    with ThreadPoolExecutor(4) as pool:
        for gradient in pool.map(work, range(4)):
            np.testing.assert_allclose(gradient, expected_gradient(op), 1e-11)


def backward_twice(op):
    tensors = leaves(op)
    result = op(*tensors)
    result.sum().backward(retain_graph=True)
    result.sum().backward()
    np.testing.assert_allclose(tensors[-1].grad.numpy(), 2 * expected_gradient(op), 1e-12)
    with pytest.raises(SystemError, match="retain_graph"):
        result.mean().backward()


def penalty_backward_twice(op):
    tensors = leaves(op)
    (slope,) = paddle.grad(op(*tensors), tensors[-1], create_graph=True)
    slope.sum().backward()
    with pytest.raises(SystemError, match="retain_graph"):
        slope.mean().backward()


def with_no_gradient_for_the_result(op, dtypes=FLOATS):
    for dtype, axes in itertools.product(dtypes, (2, 9)):
        tensors = leaves(op)
        operands = [x.reshape([*[1] * (axes - 1), 2]).astype(dtype) for x in tensors]
        recompute(
            lambda h, v: v * (h.astype(v.dtype).sum() > -99).astype(v.dtype),
            *(op(*operands), tensors[-1] * 1),
            preserve_rng_state=False,
        ).backward()
        np.testing.assert_array_equal(tensors[-1].grad.numpy(), [[1, 1]])


paddle.set_device("cpu")
for op in FUNCTIONS:
    for case in (
        in_threads,
        backward_twice,
        penalty_backward_twice,
        with_no_gradient_for_the_result,
    ):
        print(op, case.__name__, flush=True)
        case(op)


def label_alone(x):
    return pn.log_prob_from_logits(x, paddle.ones(x.shape, "int64"))


def label_beside_entropy(x):
    return pn.log_prob_from_logits(x, paddle.ones(x.shape[:-1], "int64"), return_entropy=True)[0]


def straight_through(x):
    return pn.nextafter(x, 0.0, straight_through=True)


for function in (label_alone, label_beside_entropy, straight_through):
    print(function.__name__, flush=True)
    function.arity = 1
    with_no_gradient_for_the_result(function)

for name in ("xlogy", "xlog1py"):
    with_no_gradient_for_the_result(ROWS[name], ("complex64", "complex128"))
