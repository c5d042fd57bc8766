"""Batches of short rows, which the CPU's loops transpose and work on side by side."""

import functools

import numpy as np
import pytest

from ..elementwise.table import each_float
from ..support.arrays import assert_identical
from ..support.modes import dynamic
from ..support.processes import run_code
from .label_oracle import LOG_SOFTMAX, at_labels, check_log_probs, incoming_for, some_labels
from .losses import each_of_logits_and_losses
from .table import stacked

# Around the side of a square, the most that wide vectors take, and the most that are held whole.
each_layout = pytest.mark.parametrize(
    ("classes", "axis"),
    [
        *((classes, -1) for classes in (2, 3, 5, 16, 17, 256, 257)),
        (2, 1),
        (17, 1),
        (256, 1),
        (257, 1),
    ],
)
# Several vectors of rows, and a part of one.
ROWS = 2 * 107


def hard_and_ordinary(op, dtype, classes):
    pairs = zip(stacked(op, dtype, classes), op.ordinary(dtype, (4, classes)), strict=True)
    return [np.concatenate(each) for each in pairs]


def call_on_rows(call, axis, tables, images):
    """With an axis of 1, the rows become the pixels of so many images."""
    if axis == -1:
        return call(*tables)
    inside = [x.reshape(images, -1, x.shape[-1]).swapaxes(1, 2).copy() for x in tables]
    return [x.swapaxes(1, 2).reshape(-1, x.shape[1]) for x in call(*inside)]


def same_in_a_batch(call, axis, tables):
    """The results for the rows of `tables`, the ordinary last, which a batch must repeat."""
    rng, count = np.random.default_rng(0), len(tables[0])
    assert count < 32  # too few for wide vectors
    rows = np.concatenate([rng.integers(count - 4, count, 70), rng.integers(0, count, ROWS - 70)])
    few = call_on_rows(call, axis, tables, 1)
    for many, each in zip(call_on_rows(call, axis, [x[rows] for x in tables], 2), few, strict=True):
        assert_identical(many, each[rows])
    return few


@each_of_logits_and_losses
@each_float
@each_layout
def test_a_row_has_the_same_bits_in_a_batch(op, dtype, classes, axis, native):
    def call(g, *operands):
        return dynamic(functools.partial(op, axis=axis, temperature=0.7), list(operands), g)

    operands = hard_and_ordinary(op, dtype, classes)
    g = op.incoming(operands)
    few = same_in_a_batch(call, axis, [g, *operands])
    op.check(few, operands, g, "native", temperature=0.7)


@each_float
@each_layout
def test_and_so_have_its_labels(dtype, classes, axis, native):
    def call(g, x, labels):
        return dynamic(at_labels(labels, axis, return_entropy=True), [x], g)

    (x,) = hard_and_ordinary(LOG_SOFTMAX, dtype, classes)
    labels = some_labels(x, 2)
    g = incoming_for(x, labels, True)
    few = same_in_a_batch(call, axis, [g, x, labels])
    check_log_probs(few, x, labels, g, "native")


@pytest.mark.slow
def test_a_thread_with_a_small_stack():
    code = """
        import concurrent.futures, threading

        def step():
            with pn.backend("native"):
                p, q = paddle.zeros([64, 10]), paddle.zeros([64, 10])
                q[:, 0], q.stop_gradient = -1e17, False  # which takes both float32 and float64
                loss = pn.kl_from_logits(p, q).mean()
                loss.backward()
                return float(loss)

        step()
        threading.stack_size(64 * 1024)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            print(thread.submit(step).result())
    """
    assert float(run_code(code).stdout) == pytest.approx(1e16)
