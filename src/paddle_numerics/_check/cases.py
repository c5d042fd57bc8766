"""Runs each function on one path and device, and prints a line of JSON for each dtype.

Usage: python -m paddle_numerics._check.cases BACKEND DEVICE [CUDA_LIBRARY]
"""

import decimal
import itertools
import json
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import paddle

import paddle_numerics as pn

from .._compat.dtypes import FLOATS, FORMATS, HALVES, round_to
from .._declarations import (
    ELEMENTWISE,
    EXACT,
    OF_LOGITS,
    OPERAND_COUNTS,
    RELATIVE_BOUNDS,
)
from .._logits.portable import pieces
from .._runtime import cuda_library
from .._runtime.self_check import described
from . import like_the_cpu, streams, truth
from .report import LINEAR_LOGITS, RAISED, functions_of
from .tensors import from_bits, tensor_of, to_bits, values_of

_PIECE = 1000

# The largest error as a share of its bound, and where it is.
Error = tuple[float, str]


def _points(dtype: str, count: int) -> list[tuple[float, ...]]:
    """Edges, and then ordinary numbers: some nearly equal, and some near 1 or near 0."""
    layout, draw = FORMATS[dtype], random.Random(0).uniform
    step = 2.0**-layout.fraction_bits
    sizes = [0.0, layout.min_subnormal, layout.min_normal, 0.5, 1, 1 + step, layout.max, math.inf]
    edges = [*sizes, -0.0, -0.5, -1, -3, -math.inf, math.nan]
    ordinary: list[tuple[float, ...]] = []
    for _ in range(40):
        x, small = 2 ** draw(-6, 3), draw(-1, 1) * step ** draw(0, 1)
        ordinary += [(x, 2 ** draw(-12, 12)), (x, x * (1 + small)), (1 + small, 1 - small)]
        ordinary += [(-x, small), (small, x), (-abs(small), 0.0), (-10 * x, 1.0)]
    points = [*itertools.product(edges, repeat=count), *(each[:count] for each in ordinary)]
    return [tuple(round_to(dtype, x) for x in point) for point in points]


def _error(found: float, true: Decimal, dtype: str, unit: Callable[[float], float]) -> float:
    """In multiples of `unit` of the true size. Infinite for a wrong NaN or infinity."""
    if true.is_nan() or math.isnan(found):
        return 0 if true.is_nan() and math.isnan(found) else math.inf
    if true.is_infinite() or math.isinf(found):
        return 0 if found == round_to(dtype, float(true)) else math.inf
    return float(abs(Decimal(found) - true) / Decimal(unit(min(float(abs(true)), 1e308))))


def _ulp(dtype: str, least: float = 0) -> Callable[[float], float]:
    layout = FORMATS[dtype]
    return lambda size: math.ldexp(
        1, math.frexp(max(size, least, layout.min_normal))[1] - 1 - layout.fraction_bits
    )


def _check_elementwise(name: str, dtype: str, portable: bool) -> Iterator[Error]:
    count, declared = OPERAND_COUNTS[name], ELEMENTWISE[name]
    points = _points(dtype, count)
    truths = [getattr(truth, name)(*map(Decimal, point)) for point in points]
    # Once as they are, and once long enough for the kernels' packed loops and for several blocks.
    for repeats in (1, 64):
        tensors = [tensor_of(column * repeats, dtype) for column in zip(*points, strict=True)]
        result = getattr(pn, name)(*tensors)
        for part, found in enumerate(
            [result, *paddle.grad(result, tensors, tensor_of([1] * len(result), dtype))]
        ):
            rows = values_of(found).reshape(repeats, -1)
            if (
                not np.array_equal(rows, rows[:1].repeat(repeats, 0), equal_nan=True)
                and not portable
            ):
                yield math.inf, "equal inputs give different results"
            of_value = declared.bound(dtype, portable=portable)
            bound = declared.gradient_bounds[portable] if part else of_value
            for point, true, each in zip(points, truths, rows[-1].tolist(), strict=True):
                least = truth.larger_term(name, part, point) if part else declared.least_size
                error = _error(each, true[part], dtype, _ulp(dtype, least)) / bound
                yield error, f"{'gradient' if part else 'value'} {each} at {point}"
    if count == 2:  # a broadcast gradient is summed by kernels of its own
        x, y = tensor_of([[0.5, 0.25]] * 300, dtype), tensor_of([1.0, 0.125], dtype)
        result = getattr(pn, name)(x, y)
        sums = values_of(paddle.grad(result, y, tensor_of(np.ones((300, 2)), dtype))[0]).tolist()
        for each, pair in zip(sums, [("0.5", "1"), ("0.25", "0.125")], strict=True):
            true_sum = 300 * getattr(truth, name)(*map(Decimal, pair))[2]
            bound = 300 if portable or name == "log_beta" else 4  # Paddle's sum, or our kernels'
            yield _error(each, true_sum, dtype, _ulp(dtype)) / bound, f"summed gradient {each}"


def _check_exact(name: str, dtype: str, portable: bool) -> Iterator[Error]:
    points, sign = _points(dtype, OPERAND_COUNTS[name]), 1 << (FORMATS[dtype].width - 1)

    def place(x: float) -> int:
        bits = int(to_bits(x, dtype))
        return sign - bits if bits >= sign else bits

    def step(x: float, y: float) -> float:
        if x == y or math.isnan(x) or math.isnan(y):
            return y if x == y else math.nan
        to = place(x) + (1 if y > x else -1)
        size = float(from_bits(np.array(abs(to), f"u{sign.bit_length() // 8}"), dtype))
        return math.copysign(size, to or x)

    def distance(x: float, y: float) -> int:
        if math.isnan(x) or math.isnan(y):
            return 0 if math.isnan(x) and math.isnan(y) else 2**63 - 1
        return min(abs(place(x) - place(y)), 2**63 - 1)

    truths: dict[str, Callable[..., object]] = {
        "signbit": lambda x: math.copysign(1, x) < 0,
        "nextafter": step,
        "spacing": lambda x: step(x, -math.inf if x < 0 else math.inf) - x,
        "ulp_distance": distance,
    }
    result = getattr(pn, name)(*(tensor_of(column, dtype) for column in zip(*points, strict=True)))
    found = values_of(result) if name in ("nextafter", "spacing") else result.numpy()
    for point, each in zip(points, found.tolist(), strict=True):
        yield 0 if repr(each) == repr(truths[name](*point)) else math.inf, f"{each} at {point}"


def _rows(dtype: str) -> Iterator[Sequence[list[float]]]:
    gauss = random.Random(0).gauss
    for classes in (5, 70):
        base = [gauss(0, 2) for _ in range(classes)]
        other, near = ([x + gauss(0, noise) for x in base] for noise in (2, 1e-3))
        masked, peaked = [*base[:3], *[-math.inf] * (classes - 3)], [*base[:-1], 40]
        for pair in [
            (base, other),
            (base, near),
            (masked, near),
            (base, masked),
            (peaked, [x + 100 for x in near]),
        ]:
            yield [[round_to(dtype, x) for x in row] for row in pair]


def _check_of_logits(name: str, dtype: str, portable: bool) -> Iterator[Error]:
    def unit(part: int, least: float) -> Callable[[float], float]:
        if dtype in HALVES:
            return _ulp(dtype, least)
        bound = RELATIVE_BOUNDS["portable" if portable else "native", dtype] * (10 if part else 1)
        return lambda size: bound * max(size, least, FORMATS[dtype].min_normal)

    for number, pair in enumerate(_rows(dtype)):
        rows = pair[: OPERAND_COUNTS[name]]
        truths = getattr(truth, name)(*([Decimal(x) for x in row] for row in rows))
        largest = max(float(abs(x)) for gradient in truths[1:] for x in gradient)
        # One of the rows fills a batch, which the portable path works through in pieces.
        repeats = 2 * _PIECE // len(rows[0]) if number == 5 else 1
        tensors = [tensor_of([row] * repeats, dtype) for row in rows]
        result = _of_logits(name, tensors)
        first = np.eye(1, len(truths[0])).repeat(repeats, 0).reshape(result.shape)
        for part, found in enumerate(
            [result, *paddle.grad(result, tensors, tensor_of(first, dtype))]
        ):
            batch = values_of(found).reshape(repeats, -1)
            for row in (batch.min(0).tolist(), batch.max(0).tolist()):
                for each, true in zip(row, truths[part], strict=True):
                    error = _error(each, true, dtype, unit(part, largest * (part > 0)))
                    yield error, f"{'gradient' if part else 'value'} {each} in row {number}"


def _of_logits(name: str, operands: list[paddle.Tensor]) -> paddle.Tensor:
    """In the operands' dtype, and with the first class for any label."""
    options: dict[str, Any] = {"axis": -1, "dtype": operands[0].dtype}
    if name == "cross_entropy_from_logits":
        options |= {"label_smoothing": truth.LABEL_SMOOTHING, "z_loss": truth.Z_LOSS}
    if OF_LOGITS[name].labels:
        operands = [*operands, paddle.to_tensor(np.zeros(operands[0].shape[:-1], "int64"))]
    return getattr(pn, name)(*operands, **options)


def _errors(name: str, dtype: str, backend: str, device: str) -> Iterator[Error]:
    yield 0, ""
    if name in streams.CHECKS:
        yield from ((math.inf, each) for each in streams.CHECKS[name](dtype))
        return
    if name != LINEAR_LOGITS:
        check = _check_of_logits if name in OF_LOGITS else _check_elementwise
        yield from (_check_exact if name in EXACT else check)(name, dtype, backend == "portable")
    if backend == "native" and device != "cpu":
        yield from ((math.inf, each) for each in like_the_cpu.differences(name, dtype, device))


def main(backend: Any, device: str, library: str | None = None) -> None:
    if library:
        cuda_library.use(Path(library))
    pieces.least_size = lambda x: _PIECE  # A batch of the real size would take minutes.
    with pn.backend(backend), decimal.localcontext(truth.CONTEXT), np.errstate(all="ignore"):
        for name, dtype in itertools.product(functions_of(backend, device), FLOATS):
            paddle.set_device(device)
            try:
                share, place = max(_errors(name, dtype, backend, device))
            except Exception as error:
                share, place = math.inf, f"{RAISED}{described(error)}"
            print(json.dumps([name, dtype, share, place]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
