"""Batches that the portable path works through a few rows at a time."""

import functools

import numpy as np
import pytest

from ..support.arrays import assert_identical, numpy, tensor
from ..support.modes import dynamic
from .dense_rows import truth
from .label_oracle import LOG_SOFTMAX, at_labels
from .losses import SMOOTHED, each_of_few_losses
from .table import each_of_logits

each_shape = pytest.mark.parametrize("shape", [(64, 5000), (3, 11, 2000)], ids=str)


@each_of_logits
@each_shape
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_values_and_gradients(op, shape, dtype, path):
    operands = op.ordinary(dtype, shape)
    g = op.incoming(operands)
    op.check(dynamic(op, operands, g), operands, g, path, expected=truth(op.name, operands, g))


@each_of_logits
def test_an_inner_axis(op, path):
    operands = op.ordinary("float32", (5, 2000, 7))
    g = op.incoming(operands, 1)
    *last, of_g = (x.swapaxes(1, 2) for x in (*operands, g))
    expected = [x.swapaxes(1, 2) for x in truth(op.name, last, of_g)]
    op.check(dynamic(functools.partial(op, axis=1), operands, g), operands, g, path, 1, expected)


@each_shape
def test_labels(shape, path):
    (x,) = LOG_SOFTMAX.ordinary("float32", shape)
    labels, g = x.argmin(-1)[..., None], np.ones((*shape[:-1], 1), "f4")
    logs, slope = truth("log_softmax", [x], (np.arange(shape[-1]) == labels).astype("f4"))
    value, gradient = dynamic(at_labels(labels), [x], g)
    np.testing.assert_allclose(value, np.take_along_axis(logs, labels, -1), 1e-5)
    np.testing.assert_allclose(gradient, slope, 1e-4)


@each_of_few_losses
@each_shape
def test_losses_with_dropped_rows(op, shape, path):
    """Each row repeats a few values, which keeps the oracle quick."""
    operands = [np.tile(x, shape[-1] // 5) for x in op.ordinary("float32", (*shape[:-1], 5))]
    g, is_real = op.incoming(operands), operands[0][..., 0] > 0
    labels = {"labels": operands[0].argmin(-1)[..., None]} if op is SMOOTHED else {}
    given = {name: tensor(x) for name, x in {"row_mask": is_real, **labels}.items()}
    results = dynamic(functools.partial(op, **given), operands, g)
    assert not any(x[~is_real].any() for x in results)
    results, operands = ([x[is_real] for x in each] for each in (results, operands))
    op.check(results, operands, g[is_real], path, **{k: x[is_real] for k, x in labels.items()})


def test_the_incoming_gradient_is_left_as_it_was(path):
    (x,) = LOG_SOFTMAX.ordinary("float32", (64, 5000))
    result, g, seen = LOG_SOFTMAX(tensor(x, grad=True)), tensor(x), []
    result.register_hook(seen.append)
    result.backward(g)
    for each in (g, *seen):
        assert_identical(numpy(each), x)
