"""Holds every CUDA kernel to the CPU's results, through Paddle. It is the check at first use.

The elementwise ones must have the same bits. Rows are summed in another order, and may differ by
twice their bounds.

Usage: python -m paddle_numerics._check.like_the_cpu DEVICE LIBRARY
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle

import paddle_numerics as pn

from .._compat.dtypes import FLOATS, FORMATS, dtype_of
from .._declarations import EXACT, FUNCTIONS, OF_LOGITS, OPERAND_COUNTS, RELATIVE_BOUNDS
from .._native import cuda_library
from .self_check import tell
from .tensors import tensor_of, values_of

# Rows that are no whole number of packs, and enough of them for several blocks and folds.
_SHAPE = (67, 75)


def everyday(seed: int) -> Any:
    """x, y and an incoming gradient, with some zeros."""
    random = np.random.default_rng(seed)
    return 2 ** random.uniform(-4, 2, (3, *_SHAPE)) * (
        random.random((3, *_SHAPE)) > [[[0.1]], [[0]], [[0.05]]]
    )


def _layouts(dtype: str, count: int) -> Iterator[tuple[str, list[Any], int]]:
    """A title, the operands and the incoming gradient, and how many elements to skip of each."""
    x, y, g = everyday(0)
    sizes = [
        0,
        FORMATS[dtype].min_subnormal,
        FORMATS[dtype].min_normal,
        0.3,
        1,
        FORMATS[dtype].max,
        np.inf,
    ]
    edges = [*sizes, *np.negative(sizes, dtype=float), np.nan]
    a, b, c = (each.ravel() for each in np.meshgrid(edges, edges, edges))
    yield "everyday numbers", [*(x, y)[:count], g], 0
    yield "edges", [*(a, b)[:count], c], 0
    yield "misaligned views", [each.ravel() for each in (*(x, y)[:count], g)], 1
    if count == 2:
        yield "a row", [x, y[0], g], 0
        yield "a column", [y[:, :1], y, g], 0
        yield "a scalar", [x, y[0, :1], g], 0


def numbers_of(tensor: paddle.Tensor) -> bytes:
    """Equal for equal bits, and for any two NaNs."""
    if dtype_of(tensor) not in FLOATS:
        return bytes(tensor.numpy().tobytes())
    values = values_of(tensor, dtype_of(tensor))
    return bytes(np.where(np.isnan(values), np.nan, values).tobytes())


def results_of(name: str, operands: list[paddle.Tensor], g: paddle.Tensor) -> list[paddle.Tensor]:
    result = getattr(pn, name)(*operands)
    return [result, *(paddle.grad(result, operands, g) if name not in EXACT else ())]


def _second_derivatives(name: str, dtype: str) -> list[paddle.Tensor]:
    *operands, g = (tensor_of(each, dtype) for each in everyday(1)[:, 0])
    operands, g = operands[: OPERAND_COUNTS[name]], g.detach()
    firsts = paddle.grad(getattr(pn, name)(*operands), operands, g, create_graph=True)
    return list(paddle.grad(firsts, operands, [g] * len(firsts)))


def _everything(name: str, dtype: str, device: str) -> dict[str, list[bytes]]:
    paddle.set_device(device)
    found = {}
    for title, arrays, skipped in _layouts(dtype, OPERAND_COUNTS[name]):
        tensors = [tensor_of(each, dtype) for each in arrays]
        *operands, g = [each[skipped:] for each in tensors] if skipped else tensors
        found[title] = results_of(name, operands, g.detach())
    if name not in EXACT:
        found["second derivatives"] = _second_derivatives(name, dtype)
    return {title: list(map(numbers_of, tensors)) for title, tensors in found.items()}


def of_logits(name: str, operands: list[paddle.Tensor], **options: Any) -> paddle.Tensor:
    """In the operands' dtype, and with the first class for any label."""
    if name == "log_prob_from_logits":
        label = paddle.to_tensor(np.zeros(operands[0].shape[:-1], "int64"))
        return pn.log_prob_from_logits(operands[0], label, dtype=operands[0].dtype, **options)
    return getattr(pn, name)(*operands, **options)


def _results_of_rows(name: str, dtype: str, classes: int, device: str) -> list[Any]:
    paddle.set_device(device)
    logits = np.random.default_rng(0).normal(0, 2, (2, 5, classes))
    logits[0, 0, 2:] = -np.inf
    logits[0, 1, 0] = 200  # which float leaves to double
    operands = [tensor_of(each, dtype) for each in logits[: OPERAND_COUNTS[name]]]
    result = of_logits(name, operands, temperature=0.7)
    g = tensor_of(np.ones(result.shape), dtype).detach()
    return [values_of(each, dtype) for each in (result, *paddle.grad(result, operands, g))]


def _differences_of_rows(name: str, dtype: str, device: str) -> Iterator[str]:
    layout = FORMATS[dtype]
    relative = RELATIVE_BOUNDS.get(("native", dtype))
    bound = 2 * (10 * relative if relative else 2.0**-layout.fraction_bits)
    for classes in (3, 150, 5001):  # for a thread, a warp and a block
        both = (_results_of_rows(name, dtype, classes, each) for each in ("cpu", device))
        for expected, found in zip(*both, strict=True):
            size = np.abs(expected).max(where=np.isfinite(expected), initial=layout.min_normal)
            if not np.allclose(found, expected, 0, bound * size):
                yield f"not the CPU's results with {classes} classes"


def differences(name: str, dtype: str, device: str) -> list[str]:
    if name in OF_LOGITS:
        return list(_differences_of_rows(name, dtype, device))
    expected, found = _everything(name, dtype, "cpu"), _everything(name, dtype, device)
    return [
        f"not the CPU's bits with {title}" for title in found if found[title] != expected[title]
    ]


def main(device: str, library: str) -> int:
    paddle.set_device(device)
    (paddle.ones([8]) + 1).numpy()
    tell("ready")
    try:
        cuda_library.use(Path(library))
        with pn.backend("native"), np.errstate(all="ignore"):
            for name, dtype in itertools.product(FUNCTIONS, FLOATS):
                tell(f"checking {name}, {dtype}")
                if found := differences(name, dtype, device):
                    tell(f"failed: {name}, {dtype}: {found[0]}")
                    return 1
    except Exception as error:
        tell(f"failed: {type(error).__name__}: {' '.join(str(error).split())[-300:]}")
        raise
    tell("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
