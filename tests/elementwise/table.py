"""The operator table. Each generic test runs on every row."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import ELEMENTWISE, Elementwise

from ..support.arrays import (
    FLOAT8S,
    FLOATS,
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
    # d/dx is a difference whose error is relative to this term, if that is larger.
    cancelling_slope: Callable = lambda *_: 0
    into_domain: Callable = lambda *operands: operands  # from positive numbers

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
        return ELEMENTWISE[self.name].bound(dtype, portable=path == "portable")

    def check(self, result, operands, path):
        """Hold a result against the oracle, for operands of the result's dtype."""
        if not self.bounds:
            return assert_identical(result, self.oracle(*operands), operands)
        result = result if isinstance(result, np.ndarray) else numpy(result)
        assert result.dtype == operands[0].dtype
        bound = self.bound(result.dtype.name, path)
        assert_within(result, self.oracle(*map(wide, operands)), bound, operands, self.least_size)

    def ordinary(self, dtype, *shapes, seed=0):
        """Operands inside the domain. The last shape serves for any that are not given."""
        rng = np.random.default_rng(seed)
        shapes = (*shapes, shapes[-1])[: self.arity]
        positive = (rng.uniform(0.1, 3, shape) for shape in shapes)
        return [array(x, dtype) for x in self.into_domain(*positive)]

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
            regions += _MORE_REGIONS.get(self.name, lambda *_: [])(regions, rng)
        columns = [array(np.concatenate(column), dtype) for column in zip(*regions, strict=True)]
        return [np.concatenate([c, random_bits(rng, dtype, count)]) for c in columns[: self.arity]]


def _with_targets(regions, rng):
    """Hard ones, soft ones, and those that the logits nearly predict."""
    logits = [x * rng.choice([-1, 1], x.shape) for x, _ in regions[:3]]
    return [
        (x, target)
        for x in logits
        for target in (
            *(rng.integers(2, size=x.shape) * 1.0, rng.random(x.shape)),
            *(1 / (1 + np.exp(-x)), rng.random(x.shape) ** 200),
        )
    ]


_MORE_REGIONS = {
    **dict.fromkeys(
        ("softplus", "log_sigmoid", "log1mexp"),
        lambda regions, _: [(-abs(x), y) for x, y in regions[:4] * 3],
    ),
    "binary_cross_entropy_from_logits": _with_targets,
    "log_beta": lambda regions, rng: [10 ** rng.uniform(-6, 8, (2, len(regions[0][0])))] * 4,
}


def _log1p(m, x):
    """Paddle's log1p has no second derivative."""
    return m.log(1 + x) if m.__name__ == "paddle" else m.log1p(x)


def _softplus(m, x):
    return _log1p(m, m.exp(x))


def _times_log(offset):
    return functools.partial(oracles.times_log_derivatives, offset=offset)


TABLE = [
    Row("xlogy", oracles.xlogy, _times_log(0), lambda m, x, y: x * m.log(y)),
    Row("xlog1py", oracles.xlog1py, _times_log(1), lambda m, x, y: x * m.log(1 + y)),
    Row("entr", oracles.entr, oracles.entr_derivatives, lambda m, x: -x * m.log(x), lambda x: 1),
    Row(
        "rel_entr",
        oracles.rel_entr,
        oracles.rel_entr_derivatives,
        lambda m, x, y: x * (m.log(x) - m.log(y)),
        lambda x, y: 1,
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
    Row("softplus", oracles.softplus, oracles.softplus_derivatives, _softplus),
    Row(
        "log_sigmoid",
        oracles.log_sigmoid,
        oracles.log_sigmoid_derivatives,
        lambda m, x: -_softplus(m, -x),
    ),
    Row(
        "log1mexp",
        oracles.log1mexp,
        oracles.log1mexp_derivatives,
        lambda m, x: _log1p(m, -m.exp(x)),
        into_domain=lambda x: [-x],
    ),
    Row(
        "binary_cross_entropy_from_logits",
        oracles.binary_cross_entropy,
        oracles.binary_cross_entropy_derivatives,
        lambda m, x, t: t * _softplus(m, -x) + (1 - t) * _softplus(m, x),
        lambda x, t: np.where((t > 0) & (t < 1), t, 0),
        lambda x, t: [x, t / 4],
    ),
    Row("log_beta", oracles.log_beta),  # tests/distribution has its derivatives.
]
ROWS = {row.name: row for row in TABLE}


def rows(condition=lambda row: True):
    return pytest.mark.parametrize("op", [row for row in TABLE if condition(row)], ids=str)


each_operator = rows()
each_binary = rows(lambda row: row.arity == 2)
each_differentiable = rows(lambda row: row.derivatives)
each_float = pytest.mark.parametrize("dtype", FLOATS)
