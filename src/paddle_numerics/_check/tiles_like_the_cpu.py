"""Holds a step of a LinearLogits on a device to the CPU's. It reaches every kernel of a tile."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

import paddle_numerics as pn

from .._compat.dtypes import FORMATS
from .._logits.tiles import plan
from .tensors import tensor_of, values_of

_ROWS, _FEATURES, _CLASSES = 9, 3, 700
_SMALL_TILES = plan.Limits(rows=8, classes=300, memory=1 << 30, kept=0, fewest_whole_rows=1)


def _results(dtype: str, softcap: float | None) -> dict[str, Any]:
    """Every dtype holds these logits exactly, so that all agree on the highest."""
    random = np.random.default_rng(0)
    shapes = [(_ROWS, _FEATURES), (_FEATURES, _CLASSES), (_CLASSES,)]
    arrays = [random.integers(-6, 7, shape) / 4 for shape in shapes]
    arrays[0][2], arrays[2][5] = np.nan, -np.inf
    tensors = [tensor_of(x, dtype) for x in arrays]
    logits = pn.LinearLogits(*tensors, softcap=softcap)
    options: dict[str, Any] = {"dtype": "float64" if dtype == "float64" else "float32"}
    options["row_mask"] = paddle.to_tensor(np.arange(_ROWS) != 2)
    labels = paddle.to_tensor(random.integers(6, _CLASSES, _ROWS))
    loss = pn.cross_entropy_from_logits(logits, labels, **options)
    highest = pn.topk_from_logits(logits, 5, **options)[0]
    gradients = paddle.grad(loss.sum() + pn.entropy_from_logits(logits, **options).sum(), tensors)
    found = dict(zip(("hidden", "weight", "bias"), gradients, strict=True))
    found = {f"the gradient of {name}": x for name, x in found.items()}
    found |= {"the cross entropy": loss, "the top k": highest}
    numbers = {name: values_of(x) for name, x in found.items()}
    arrays[1][-1, -1] += 0.25
    tensors[1].set_value(tensor_of(arrays[1], dtype).detach())
    assert logits.snapshot
    return numbers | {
        "a change of the weight": np.array(float(logits.snapshot.fingerprint.change()))
    }


def differences(dtype: str, device: str) -> Iterator[str]:
    limits, plan.ON_A_GPU = plan.ON_A_GPU, _SMALL_TILES
    try:
        for softcap in None, 2.5:
            paddle.set_device("cpu")
            truths = _results("float64", softcap)
            paddle.set_device(device)
            for name, found in _results(dtype, softcap).items():
                # A GPU may multiply float32 numbers with only ten bits of each.
                is_rounded = name.startswith("the gradient") and dtype != "float64"
                share = 2.0 ** (3 - min(FORMATS[dtype].fraction_bits, 10)) if is_rounded else 1e-5
                if not (abs(found - truths[name]) <= share * abs(truths[name]).max()).all():
                    yield f"{name} is not the CPU's, with a soft cap of {softcap}"
    finally:
        plan.ON_A_GPU = limits
