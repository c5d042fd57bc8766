"""Our functions of logits as a trainer calls them. It needs no peer."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

import paddle_numerics as pn
from tests.support.arrays import tensor

from .logit_formulas import SMOOTHING, WITH_LABEL, Z_LOSS

DTYPES = ("float32", "bfloat16")
LABEL, CROSS_ENTROPY = "a label", "cross entropy"

# Each takes a teacher's logits, a student's, and the teacher's choice of a class.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log_softmax": lambda _, x, __, **options: pn.log_softmax(x, **options),
    WITH_LABEL: lambda _, x, label, **options: paddle.add(
        *pn.log_prob_from_logits(x, label, return_entropy=True, **options)
    ),
    LABEL: lambda _, x, label, **options: pn.log_prob_from_logits(x, label, **options),
    CROSS_ENTROPY: lambda _, x, label, **options: pn.cross_entropy_from_logits(x, label, **options),
    "smoothed cross entropy": lambda _, x, label, **options: pn.cross_entropy_from_logits(
        x, label, label_smoothing=SMOOTHING, z_loss=Z_LOSS, **options
    ),
    "logsumexp": lambda _, x, __, **options: pn.logsumexp(x, -1, **options),
    "KL": lambda teacher, x, _, **options: pn.kl_from_logits(teacher, x, **options),
    "JS": lambda teacher, x, _, **options: pn.js_from_logits(teacher, x, **options),
}


def both_ways(function: Callable[[], Any], leaf: paddle.Tensor) -> Callable[[], Any]:
    g = paddle.ones_like(function())
    return lambda: paddle.grad(function(), leaf, g)


def step(
    name: str, pair: list[np.ndarray], dtype: str, labels: Any = None, **options: Any
) -> Callable[[], Any]:
    """Forward and backward, for the student."""
    teacher, x = tensor(pair[0], dtype), tensor(pair[1], dtype, grad=True)
    given = tensor(pair[0].argmax(-1) if labels is None else labels)
    return both_ways(functools.partial(FUNCTIONS[name], teacher, x, given, **options), x)
