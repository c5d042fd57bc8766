"""The operator table. Each generic test runs on every row."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import ELEMENTWISE, HALF_TYPE_BOUND, Elementwise

from ..support.arrays import (
    FLOAT8S,
    FLOATS,
    HALVES,
    INTEGERS,
    array,
    assert_identical,
    assert_within,
    finfo,
    numpy,
    random_bits,
    wide,
)
from . import oracles


@dataclasses.dataclass(frozen=True)
class Row:
    """It also has the attributes of the function's declaration."""

    name: str
    oracle: Callable
    derivatives: Callable | None = None
    # The definition inside the domain, given a module with log and so on: mpmath, or paddle.
    formula: Callable | None = None
    cancelling_slope: float = 0  # d/dx is this number plus a term that may cancel it

    def __getattr__(self, attribute):
        if attribute not in Elementwise._fields:
            raise AttributeError(attribute)
        return getattr(ELEMENTWISE[self.name], attribute)

    def __call__(self, *operands, **options):
        return getattr(pn, self.name)(*operands, **options)

    def __str__(self):
        return self.name

    @property
    def arity(self):
        return len(self.parameters)

    @property
    def other_dtypes(self):
        complexes = ("complex64", "complex128") * self.takes_complex
        return INTEGERS * self.takes_integers + FLOAT8S * self.takes_float8 + complexes

    def bound(self, dtype, path):
        return HALF_TYPE_BOUND if dtype in HALVES else self.bounds[path == "portable"]

    def check(self, result, operands, path):
        """Hold a result against the oracle, for operands of the result's dtype."""
        if not self.bounds:
            return assert_identical(result, self.oracle(*operands), operands)
        result = result if isinstance(result, np.ndarray) else numpy(result)
        assert result.dtype == operands[0].dtype
        bound = self.bound(result.dtype.name, path)
        assert_within(result, self.oracle(*map(wide, operands)), bound, operands)

    def ordinary(self, dtype, *shapes, seed=0):
        """Operands inside the domain. The last shape serves for any that are not given."""
        rng = np.random.default_rng(seed)
        shapes = (*shapes, shapes[-1])[: self.arity]
        return [array(rng.uniform(0.1, 3, shape), dtype) for shape in shapes]

    def hard(self, dtype, count, seed=0):
        """Operands from every region where an algorithm changes or is at its weakest."""
        rng, info = np.random.default_rng(seed), finfo(dtype)

        def spread(low, high):
            return np.exp2(rng.uniform(low, high, count))

        def signed(values):
            return values * rng.choice([-1, 1], count)

        def near_one():
            return 1 + signed(spread(-info.nmant - 1, -1))

        def anywhere():
            return spread(info.minexp - info.nmant, info.maxexp - 0.001)

        tiny = spread(info.minexp - info.nmant, info.minexp + 12)
        huge = spread(info.maxexp - 10, info.maxexp - 0.001)
        with np.errstate(over="ignore"):
            regions = [
                (signed(anywhere()), anywhere()),
                (spread(-2, 2), spread(-2, 2)),
                (signed(spread(-4, np.log2(info.maxexp))), spread(-2, 2)),
                (near_one(), near_one()),
                (anywhere(), near_one()),
                (anywhere(), signed(spread(-info.nmant - 8, 0))),
                (spread(-2, 2), -near_one()),
                (spread(-2, 2), tiny),
                (spread(-2, 2), spread(info.nmant - 4, info.nmant + 14)),
                *((x, spread(-3, 3)) for x in (tiny, huge)),
                *((x, x * spread(-2.5, 2.5)) for x in (anywhere(), tiny, huge)),
                *((x, x * near_one()) for x in (anywhere(), tiny, huge)),
            ]
        columns = [array(np.concatenate(column), dtype) for column in zip(*regions, strict=True)]
        return [np.concatenate([c, random_bits(rng, dtype, count)]) for c in columns[: self.arity]]


def _times_log(offset):
    return functools.partial(oracles.times_log_derivatives, offset=offset)


TABLE = [
    Row("xlogy", oracles.xlogy, _times_log(0), lambda m, x, y: x * m.log(y)),
    Row("xlog1py", oracles.xlog1py, _times_log(1), lambda m, x, y: x * m.log(1 + y)),
    Row("entr", oracles.entr, oracles.entr_derivatives, lambda m, x: -x * m.log(x), 1),
    Row(
        "rel_entr",
        oracles.rel_entr,
        oracles.rel_entr_derivatives,
        lambda m, x, y: x * (m.log(x) - m.log(y)),
        1,
    ),
    Row(
        "kl_div",
        oracles.kl_div,
        oracles.kl_div_derivatives,
        lambda m, x, y: x * (m.log(x) - m.log(y)) - x + y,
    ),
    Row("signbit", oracles.signbit),
    Row("nextafter", oracles.nextafter),
    Row("spacing", oracles.spacing),
    Row("ulp_distance", oracles.ulp_distance),
    Row("expm1mx", oracles.expm1mx, oracles.expm1mx_derivatives, lambda m, x: m.exp(x) - 1 - x),
]
ROWS = {row.name: row for row in TABLE}


def rows(condition=lambda row: True):
    return pytest.mark.parametrize("op", [row for row in TABLE if condition(row)], ids=str)


each_operator = rows()
each_binary = rows(lambda row: row.arity == 2)
each_differentiable = rows(lambda row: row.derivatives)
each_float = pytest.mark.parametrize("dtype", FLOATS)
