"""Holds labels' log-probabilities, with any entropy after them, to the documented bounds."""

import numpy as np
import paddle

import paddle_numerics as pn
from paddle_numerics._declarations import RELATIVE_BOUNDS

from .table import LOGIT_ROWS, relative_error

LOG_SOFTMAX, ENTROPY = LOGIT_ROWS["log_softmax"], LOGIT_ROWS["entropy_from_logits"]


def some_labels(x, picks):
    """Often the top class, and sometimes ignored. More than one are apt to repeat."""
    rng, shape = np.random.default_rng(2), (*x.shape[:-1], picks)
    labels = rng.integers(0, x.shape[-1], shape)
    labels = np.where(rng.random(shape) < 0.4, x.astype("f8").argmax(-1)[..., None], labels)
    return np.where(rng.random(shape) < 0.15, -100, labels)


def incoming_for(x, labels, with_entropy):
    shape = (*labels.shape[:-1], labels.shape[-1] + with_entropy)
    # Not round numbers, whose sums for two equal classes could cancel the gradient exactly.
    g = np.random.default_rng(1).uniform(0.25, 2, shape)
    return g.astype("f8" if x.dtype == np.float64 else "f4")


def check_log_probs(results, x, labels, g, path, temperature=1):
    picks, counts = labels.shape[-1], labels >= 0
    spread = np.zeros(x.shape)
    rows = np.indices(labels.shape)[:-1]
    np.add.at(spread, (*rows, labels.clip(0)), np.where(counts, g[..., :picks], 0))
    logs, slope = LOG_SOFTMAX.oracle([x], spread, temperature=temperature)
    truth = np.where(counts, np.take_along_axis(logs, labels.clip(0), -1), 0)
    largest = abs(slope).max(-1, keepdims=True)
    if g.shape[-1] > picks:
        entropy, other = ENTROPY.oracle([x], g[..., picks:], temperature=temperature)
        truth, slope = np.concatenate([truth, entropy], -1), slope + other
        largest = np.maximum(largest, abs(other).max(-1, keepdims=True))

    value, *gradients = results
    assert (value.dtype, value.shape) == (g.dtype, g.shape)
    assert relative_error(value, truth).max() <= RELATIVE_BOUNDS[path, g.dtype.name]
    for gradient in gradients:
        assert gradient.dtype == x.dtype
        largest = np.maximum(largest, abs(slope).max(-1, keepdims=True))
        bound = 10 * RELATIVE_BOUNDS.get((path, x.dtype.name), 0.1)
        assert relative_error(gradient, slope, largest).max() <= bound


def at_labels(labels, axis=-1, **options):
    """As a function of the logits alone, with any entropy after the log-probabilities."""

    def call(x):
        results = pn.log_prob_from_logits(x, paddle.to_tensor(labels), axis, **options)
        if not options.get("return_entropy"):
            return results
        return paddle.concat([results[0], results[1].unsqueeze(axis)], axis)

    return call
