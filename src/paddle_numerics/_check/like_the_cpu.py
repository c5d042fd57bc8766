"""Holds every CUDA kernel to the CPU's results, through Paddle. It is the check at first use.

The elementwise ones must have the same bits. rows_like_the_cpu.py has the functions of logits.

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

from .._compat.convert import reinterpreted
from .._compat.dtypes import FLOAT8S, FLOATS, FORMATS, INTEGERS, dtype_of
from .._declarations import ELEMENTWISE, EXACT, FUNCTIONS, LOG_DENSITIES, OF_LOGITS, OPERAND_COUNTS
from .._elementwise import densities
from .._runtime import cuda_library
from .._runtime.self_check import described, tell
from . import rows_like_the_cpu, tiles_like_the_cpu
from .report import LINEAR_LOGITS
from .tensors import tensor_of, values_of

# Rows that are no whole number of packs, and enough of them for several blocks and folds.
_SHAPE = (67, 75)


# These factors take x, y and the incoming gradient to where a function is defined and varied.
_SCALES = {
    **dict.fromkeys(("softplus", "log_sigmoid", "log1mexp"), (-4, 1, 1)),
    "binary_cross_entropy_from_logits": (4, 0.25, 1),
    **dict.fromkeys(LOG_DENSITIES, (8, 8, 1)),
}


def everyday(seed: int, name: str = "") -> Any:
    """Returns x, y and an incoming gradient, with some zeros."""
    random = np.random.default_rng(seed)
    sizes = 2 ** random.uniform(-4, 2, (3, *_SHAPE)) * np.reshape(_SCALES.get(name, 1), (-1, 1, 1))
    return sizes * (random.random((3, *_SHAPE)) > [[[0.1]], [[0]], [[0.05]]])


def _layouts(name: str, dtype: str) -> Iterator[tuple[str, list[Any], int]]:
    """A title, the operands and the incoming gradient, and how many elements to skip of each."""
    (x, y, g), count = everyday(0, name), OPERAND_COUNTS[name]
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
    if dtype_of(tensor) not in FLOATS + FLOAT8S:
        return bytes(tensor.numpy().tobytes())
    values = values_of(tensor)
    return bytes(np.where(np.isnan(values), np.nan, values).tobytes())


def _function(name: str) -> Any:
    return getattr(densities if name in LOG_DENSITIES else pn, name)


def results_of(name: str, operands: list[paddle.Tensor], g: paddle.Tensor) -> list[paddle.Tensor]:
    result = _function(name)(*operands)
    return [result, *(paddle.grad(result, operands, g) if name not in EXACT else ())]


def _second_derivatives(name: str, dtype: str) -> list[paddle.Tensor]:
    *operands, g = (tensor_of(each, dtype) for each in everyday(1, name)[:, 0])
    operands = operands[: OPERAND_COUNTS[name]]
    firsts = paddle.grad(_function(name)(*operands), operands, g, create_graph=True)
    return list(paddle.grad(firsts, [*operands, g], [g.detach()] * len(firsts)))


def _everything(name: str, dtype: str, device: str) -> dict[str, list[bytes]]:
    paddle.set_device(device)
    found = {}
    for title, arrays, skipped in _layouts(name, dtype):
        tensors = [tensor_of(each, dtype) for each in arrays]
        *operands, g = [each[skipped:] for each in tensors] if skipped else tensors
        found[title] = results_of(name, operands, g.detach())
    if name not in EXACT and OPERAND_COUNTS[name] == 2:
        x, y, g = (tensor_of(each[0], dtype) for each in everyday(2, name))
        found["one gradient"] = paddle.grad(_function(name)(x.detach(), y), y, g.detach())
    if name not in EXACT:
        found["second derivatives"] = _second_derivatives(name, dtype)
    return {title: list(map(numbers_of, tensors)) for title, tensors in found.items()}


def _of_other_dtypes(name: str, device: str) -> dict[str, list[bytes]]:
    """Every value of a float8 type, and integers of either sign."""
    paddle.set_device(device)
    declared, found = ELEMENTWISE[name], {}
    bits = [paddle.to_tensor(np.arange(256, dtype="u1")[::step].copy()) for step in (1, -1)]
    for dtype in FLOAT8S * declared.takes_float8:
        result = getattr(pn, name)(*(reinterpreted(x, dtype) for x in bits[: OPERAND_COUNTS[name]]))
        found[dtype] = [numbers_of(result)]
    for dtype in INTEGERS * declared.takes_integers:
        integers = paddle.to_tensor(np.arange(-100, 100).astype(dtype))
        found[dtype] = [numbers_of(getattr(pn, name)(integers))]
    return found


def differences(name: str, dtype: str, device: str) -> list[str]:
    if name == LINEAR_LOGITS:
        return list(tiles_like_the_cpu.differences(dtype, device))
    if name in OF_LOGITS:
        return list(rows_like_the_cpu.differences(name, dtype, device))
    if name == "log_beta":  # It has no kernel, and stands for the private ones.
        kernels = {"float64": list(LOG_DENSITIES), "float32": ["poisson_log_density"]}.get(
            dtype, []
        )
        return [
            f"{kernel}: {each}" for kernel in kernels for each in differences(kernel, dtype, device)
        ]
    expected, found = (_everything(name, dtype, each) for each in ("cpu", device))
    if name in EXACT and dtype == FLOATS[-1]:
        expected, found = (
            expected | _of_other_dtypes(name, "cpu"),
            found | _of_other_dtypes(name, device),
        )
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
            for name, dtype in itertools.product((*FUNCTIONS, LINEAR_LOGITS), FLOATS):
                tell(f"checking {name}, {dtype}")
                if found := differences(name, dtype, device):
                    tell(f"failed: a wrong value in {name}, {dtype}: {found[0]}")
                    return 1
    except Exception as error:
        tell(f"raised: {described(error)}")
        raise
    tell("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
