"""`row_mask`, in every function that takes it."""

import functools
import math

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..elementwise.table import each_float
from ..support.arrays import array, tensor
from ..support.derivatives import second_order
from ..support.modes import ast, dynamic, sot, static
from ..support.processes import run_code
from .label_oracle import LOG_SOFTMAX, at_labels, check_log_probs, incoming_for, some_labels
from .losses import FEW_LOSSES, SMOOTHED
from .table import LOGIT_ROWS, LOGIT_TABLE

pytestmark = pytest.mark.quick_graphs(mode="static", dtype="float32")

REDUCING = [op for op in (*LOGIT_TABLE, *FEW_LOSSES) if op.reduces]
each_reducing = pytest.mark.parametrize("op", REDUCING, ids=str)
JUNK = [math.nan, -math.inf, math.inf, 1]


def padded(arrays, is_real):
    """Copies with junk in the rows that are not real."""
    copies = [x.copy() for x in arrays]
    for shift, x in enumerate(copies):
        x[~is_real] = array(np.resize(np.roll(JUNK, shift), (~is_real).sum()), x.dtype.name)[
            :, None
        ]
    return copies


def check(op, dtype, rows, classes, path, run=dynamic):
    operands, is_real = op.ordinary(dtype, (rows, classes)), np.arange(rows) % 9 < 3
    is_real[rows // 2 :] = False
    g = op.incoming(operands)
    labels = {"labels": np.where(is_real, 0, -7)[:, None]} if op is SMOOTHED else {}

    @paddle.jit.marker.unified
    def call(*tensors):
        return op(
            *tensors, **{k: paddle.assign(x) for k, x in {"row_mask": is_real, **labels}.items()}
        )

    *junk, junk_g = padded([*operands, g], is_real)
    results = run(call, junk, junk_g)
    op.check([x[is_real] for x in results], [x[is_real] for x in operands], g[is_real], path)
    for x in results:
        assert not x[~is_real].astype("f8").any()


@each_reducing
@each_float
@pytest.mark.parametrize(("rows", "classes"), [(150, 3), (40, 50), (11, 601)])
def test_a_dropped_row_gives_zero_whatever_it_holds_or_gets(op, dtype, rows, classes, path):
    check(op, dtype, rows, classes, path)


@each_reducing
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("run", [static, ast, sot])
def test_in_a_graph(op, dtype, run, path):
    check(op, dtype, 11, 5, path, run)


@pytest.mark.parametrize("run", [dynamic, static])
@pytest.mark.parametrize("classes", [5, 601])
def test_labels_and_their_entropy(classes, run, path):
    (x,), is_real = LOG_SOFTMAX.ordinary("float32", (8, classes)), np.arange(8) % 3 == 0
    labels = np.where(is_real[:, None], some_labels(x, 3), 10**6)
    g = incoming_for(x, labels, True)

    def call(x):
        picked, entropy = pn.log_prob_from_logits(
            x, paddle.assign(labels), return_entropy=True, row_mask=paddle.assign(is_real)
        )
        return paddle.concat([picked, entropy.unsqueeze(-1)], -1)

    junk, junk_g = padded([x, g], is_real)
    results = run(call, [junk], junk_g)
    check_log_probs(
        [each[is_real] for each in results], x[is_real], labels[is_real], g[is_real], path
    )
    assert not any(each[~is_real].any() for each in results)


def test_a_bad_label_in_a_real_row_still_raises():
    with pytest.raises(ValueError, match="the label 9 is neither"):
        dynamic(at_labels(np.array([7, 9]), row_mask=tensor([0, 1])), [np.ones((2, 3))])


@each_reducing
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("shape", [(), (1,), (-1,), (-2, 1), (-2, -1)], ids=str)
def test_it_broadcasts_around_any_axis(op, axis, shape, path):
    operands = op.ordinary("float32", (3, 4, 20))
    rows, g = np.delete([3, 4, 20], axis), op.incoming(operands, axis)
    shape = [rows[each] if each < 0 else each for each in shape]
    mask = (np.arange(math.prod(shape)) % 3 * 256).reshape(shape)
    is_real = np.expand_dims(np.broadcast_to(mask != 0, rows), axis)
    results = dynamic(functools.partial(op, axis=axis, row_mask=tensor(mask)), operands, g)
    for found, whole in zip(
        results, dynamic(functools.partial(op, axis=axis), operands, g), strict=True
    ):
        np.testing.assert_array_equal(found, np.where(is_real, whole, 0))


def test_a_teacher_that_is_broadcast_gets_nothing_from_dropped_rows(path):
    op = LOGIT_ROWS["kl_from_logits"]
    (p, q), is_real = op.ordinary("float32", (600,), (4, 600)), np.array([True, False] * 2)
    g = op.incoming([p, q])
    gradient = dynamic(
        functools.partial(op, row_mask=tensor(is_real)), [p, *padded([q], is_real)], g
    )[1]
    np.testing.assert_allclose(gradient, op.oracle([p, q], g)[1][is_real].sum(0), 1e-3, 1e-8)


@each_reducing
@pytest.mark.parametrize("classes", [3, 200])
def test_second_derivatives(op, classes, path):
    operands, is_real = op.ordinary("float64", (5, classes)), np.arange(5) == 1
    g, weights = op.incoming(operands), [x[::-1].copy() for x in operands]
    call = functools.partial(op, row_mask=tensor(is_real))
    found = second_order(call, padded(operands, is_real), g, weights)
    for result, whole in zip(found, second_order(op, operands, g, weights), strict=True):
        np.testing.assert_array_equal(result, np.where(is_real[:, None], whole, 0))


def test_the_native_kernels_do_not_read_a_dropped_row():
    run_code("""
    import ctypes, mmap
    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    rows = np.frombuffer(memory, "f4").reshape(3, -1)
    x, is_real = paddle.from_dlpack(rows), paddle.to_tensor([1, 0, 1])
    assert x.data_ptr() == rows.ctypes.data
    x.stop_gradient = False
    # The middle row can now be neither read nor written.
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(rows[1].ctypes.data), mmap.PAGESIZE, 0) == 0
    with pn.backend("native"):
        losses = [
            pn.js_from_logits(x, x, row_mask=is_real),
            pn.logsumexp(x, -1, row_mask=is_real),
            pn.cross_entropy_from_logits(x, x, row_mask=is_real),
            pn.cross_entropy_from_logits(x, paddle.to_tensor([0, -100, 5])),
        ]
    sum(losses).backward()
    assert x.grad.numpy().any(-1).tolist() == [True, False, True]
    """)


def test_a_bad_mask():
    x = paddle.ones([2, 3])
    for error, message, mask in [
        (TypeError, "Pass `mask > 0`, and multiply the result by any weights", paddle.ones([2])),
        (TypeError, "'row_mask' must be a Tensor, not list", [1, 0]),
        (
            ValueError,
            r"has shape \[3\], which does not broadcast to that of the rows, \[2\]",
            tensor([1, 0, 1]),
        ),
        (ValueError, r"has shape \[2, 1\], which does not", tensor([[1], [0]])),
    ]:
        with pytest.raises(error, match=message):
            pn.entropy_from_logits(x, row_mask=mask)
    with pytest.raises(TypeError, match="unexpected keyword argument 'row_mask'"):
        pn.log_softmax(x, row_mask=tensor([1, 0]))
