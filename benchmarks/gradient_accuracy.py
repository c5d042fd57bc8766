"""The largest errors of our first and second derivatives."""

import itertools

import numpy as np
from tqdm import tqdm

import paddle_numerics as pn
from paddle_numerics._declarations import SECOND_DERIVATIVE_BOUND
from tests.elementwise import worst_inputs
from tests.elementwise.table import ROWS, TABLE, Row
from tests.support.arrays import array, finfo
from tests.support.derivatives import gradient_errors, second_order_errors
from tests.support.modes import dynamic

from . import report

SAMPLES_PER_REGION = 5000
# The portable path's range of incoming gradients, as a power of two.
MODERATE = 30
COLUMNS = [
    ("native", "first, any incoming"),
    ("native", "second, any incoming"),
    ("portable", f"first, incoming 2^±{MODERATE}"),
    ("portable", "second, all within 2^±20"),
]


def largest_errors(op: Row, dtype: str, *, write: bool) -> list[float]:
    rng, info, operands = np.random.default_rng(0), finfo(dtype), op.hard(dtype, SAMPLES_PER_REGION)

    def incoming(octaves: float, count: int) -> np.ndarray:
        return array(np.exp2(rng.uniform(-octaves, octaves, count)), dtype)

    def first(operands: list[np.ndarray], octaves: float) -> float:
        g = incoming(octaves, operands[0].size)
        return np.max(gradient_errors(op, operands, g, dynamic(op, operands, g)[1:]))

    def second(path: str, operands: list[np.ndarray], octaves: float) -> float:
        g, weight = (incoming(octaves, operands[0].size) for _ in range(2))
        errors = np.max(second_order_errors(op, operands, g, weight), 0)
        if write:
            point = [float(x[errors.argmax()]).hex() for x in (*operands, g, weight)]
            worst_inputs.add([(f"{op} {dtype}, {path} second derivatives", point)])
        return errors.max()

    with np.errstate(all="ignore"):
        sizes = [*operands, *op.derivatives(*(x.astype("f8") for x in operands))[2:]]
        moderate = np.all([(x == 0) | (abs(np.log2(abs(x))) < 20) for x in sizes], 0)
    with pn.backend("native"):
        found = [first(operands, -info.minexp), second("native", operands, -info.minexp)]
    with pn.backend("portable"):
        found.append(first(operands, MODERATE))
        return [*found, second("portable", [x[moderate] for x in operands], 20)]


def _bounds(op: Row) -> list[float]:
    return [each for first in op.gradient_bounds for each in (first, SECOND_DERIVATIVE_BOUND)]


def sweep(*, write: bool) -> tuple[report.Table, list[str]]:
    """The table, and any broken bounds. With `write`, the tests get the worst inputs."""
    cases = list(itertools.product([op for op in TABLE if op.derivatives], ("float32", "float64")))
    found = {
        f"{op} {dtype}": largest_errors(op, dtype, write=write)
        for op, dtype in tqdm(cases, "gradients")
    }
    rows = [[name, *(f"{error:.2f}" for error in errors)] for name, errors in found.items()]
    header = ["derivatives, largest error, ULP", *(", ".join(column) for column in COLUMNS)]
    broken = [
        f"derivatives of {name}: {errors}"
        for name, errors in found.items()
        if np.greater(errors, _bounds(ROWS[name.split()[0]])).any()
    ]
    return report.Table(header, rows), broken
