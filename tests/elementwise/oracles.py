"""What the results should be, by NumPy, in a wider type than the one under test.

test_oracles.py holds these against mpmath and SciPy.
"""

import functools

import numpy as np

from ..support.arrays import finfo, unsigned, wide

INF, NAN = np.inf, np.nan


def quiet(function):
    @functools.wraps(function)
    def wrapper(*operands, **options):
        with np.errstate(all="ignore"):
            return function(*np.broadcast_arrays(*operands), **options)

    return wrapper


def _has_nan(x, y):
    return np.isnan(x) | np.isnan(y)


def _inside(x, y):
    return (x > 0) & (x < INF) & (y > 0) & (y < INF)


def _masked(x, y):
    return (x == 0) & (y >= 0)


def _log_ratio(x, y):
    return np.where(abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x / y))


@quiet
def xlogy(x, y):
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


@quiet
def xlog1py(x, y):
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y))


@quiet
def entr(x):
    return np.select([x == 0, x < 0], [0, -INF], -x * np.log(x))


@quiet
def rel_entr(x, y):
    cases = [_has_nan(x, y), _masked(x, y), (x > 0) & (y > 0)]
    return np.select(cases, [NAN, 0, x * _log_ratio(x, y)], INF)


@quiet
def kl_div(x, y):
    # With d = y / x - 1, this is x (d - log1p(d)), whose Taylor series does not cancel.
    d = (y - x) / x
    series = functools.reduce(lambda tail, n: 1 / d.dtype.type(n) - d * tail, range(24, 1, -1), 0)
    inside = np.where(abs(d) < 1 / 8, x * d * d * series, x * _log_ratio(x, y) + (y - x))
    undefined = _has_nan(x, y) | ((x == INF) & (y == INF))
    return np.select([undefined, _masked(x, y), _inside(x, y)], [NAN, y, inside], INF)


@quiet
def expm1mx(x):
    series = functools.reduce(lambda tail, n: 1 + x * tail / n, range(24, 2, -1), 1)
    return np.select([abs(x) < 0.5, x == INF], [x * x * series / 2, INF], np.expm1(x) - x)


@quiet
def expm1mx_derivatives(x):
    zeros = np.zeros_like(x)
    return [np.expm1(x), zeros, np.exp(x), zeros, zeros]


@quiet
def times_log_derivatives(x, y, *, offset):
    """(fx, fy, fxx, fxy, fyy), as each function below."""
    w = y + offset if offset else y
    flat = (x == 0) & ((w <= 0) | (w == INF))
    log = np.log1p(y) if offset else np.log(y)
    return [np.where(flat, 0, d) for d in (log, x / w, np.zeros_like(x), 1 / w, -x / w / w)]


def _only_inside(x, y, derivatives):
    return [np.select([_has_nan(x, y), _inside(x, y)], [NAN, d], 0) for d in derivatives]


@quiet
def entr_derivatives(x):
    return _only_inside(x, x, [-1 - np.log(x), 0 * x, -1 / x, 0 * x, 0 * x])


@quiet
def rel_entr_derivatives(x, y):
    return _only_inside(x, y, [1 + _log_ratio(x, y), -x / y, 1 / x, -1 / y, x / y / y])


@quiet
def kl_div_derivatives(x, y):
    fx, fy, *second = _only_inside(x, y, [_log_ratio(x, y), (y - x) / y, 1 / x, -1 / y, x / y / y])
    return [fx, np.where(_masked(x, y), 1, fy), *second]


@quiet
def signbit(x):
    return np.signbit(x)


@quiet
def nextafter(x, y):
    # C gives y for equal operands. NumPy's float16 gives x, which differs for the two zeros.
    return np.where(x == y, y, np.nextafter(x, y))


@quiet
def spacing(x):
    away = np.where(x < 0, -INF, INF).astype(x.dtype)
    return (wide(np.nextafter(x, away)) - wide(x)).astype("f8").astype(x.dtype)


@quiet
def ulp_distance(x, y):
    sign = 2 ** (finfo(x.dtype.name).bits - 1)

    def place(z):
        bits = z.view(unsigned(z.dtype.name)).ravel().tolist()
        return [sign - value if value >= sign else value for value in bits]

    steps = [min(abs(a - b), 2**63 - 1) for a, b in zip(place(x), place(y), strict=True)]
    steps = np.array(steps, np.int64).reshape(x.shape)
    return np.select([np.isnan(x) & np.isnan(y), _has_nan(x, y)], [0, 2**63 - 1], steps)
