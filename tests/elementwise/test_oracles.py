"""The oracles and comparisons are themselves checked, against mpmath, SciPy and NumPy."""

import mpmath
import numpy as np
import pytest
import scipy.special

from ..support.arrays import assert_close, assert_identical, special_grid, ulp_error, wide
from . import oracles
from .table import each_differentiable, rows


def exactly(value):
    numerator, denominator = value.as_integer_ratio()
    return mpmath.mpf(numerator) / denominator


@each_differentiable
def test_an_oracle_is_a_hundred_times_as_precise_as_float64(op):
    operands = [wide(x) for x in op.hard("float64", 60)]
    truth = op.oracle(*operands)
    ordinary = np.isfinite(truth) & (truth != 0)
    assert ordinary.sum() > 500
    with mpmath.workprec(2400):
        for *point, value in zip(*(x[ordinary] for x in [*operands, truth]), strict=True):
            expected = op.formula(mpmath, *map(exactly, point))
            assert abs(exactly(value) - expected) <= abs(expected) * 2**-52 / 100


@rows(lambda row: hasattr(scipy.special, row.name))
def test_an_oracle_has_scipys_special_values(op):
    # float32's values, so that SciPy's float64 does not overflow.
    operands = [wide(x).astype("f8") for x in special_grid("float32", op.arity)]
    x, y = operands[0], operands[-1]
    theirs = getattr(scipy.special, op.name)(*operands)
    if op.name == "kl_div":  # SciPy has NaN, from inf - inf, where the limit is +inf
        theirs[(np.isinf(x) != np.isinf(y)) & (x > 0) & (y > 0)] = np.inf
    ours = op.oracle(*map(wide, operands)).astype("f8")
    special = ~np.isfinite(ours) | (ours == 0) | ~np.isfinite(theirs)
    assert_identical(ours[special], theirs[special], [z[special] for z in operands])
    np.testing.assert_allclose(ours, theirs, 1e-12, 1e-15)


def test_spacing_is_numpys_for_float32():
    (x,) = special_grid("float32", 1)
    with np.errstate(all="ignore"):
        assert_identical(oracles.spacing(x), np.spacing(x))


@pytest.mark.parametrize(
    ("actual", "truth", "error"),
    [
        (1 + 2**-23, 1, 1),
        (1 - 2**-24, 1 - 2**-25, 0.5),
        (2**-149, 3 * 2**-149, 2),
        (np.inf, 1e300, 0),
        (np.nan, np.nan, 0),
        (-0.0, 0.0, np.inf),
        (np.nan, 1, np.inf),
        (1, np.nan, np.inf),
        (3e38, np.inf, np.inf),
    ],
)
def test_ulp_error(actual, truth, error):
    assert ulp_error(np.array([actual], "f4"), wide([truth])) == error


@pytest.mark.parametrize(("actual", "truth"), [(1, 1.001), (np.inf, 1), (1, np.inf), (np.nan, 0)])
def test_comparisons_can_fail(actual, truth):
    with pytest.raises(AssertionError):
        assert_close(np.array([actual], "f4"), wide([truth]), 4)
    with pytest.raises(AssertionError):
        assert_identical(np.array([actual, 0], "f4"), np.array([actual, -0.0], "f4"))
