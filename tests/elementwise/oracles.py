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
def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def log_sigmoid(x):
    return -softplus(-x)


@quiet
def log1mexp(x):
    return np.where(x > -1, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


@quiet
def binary_cross_entropy(x, target):
    terms = [np.where(w == 0, 0, w * softplus(z)) for w, z in ((target, -x), (1 - target, x))]
    return np.where((target >= 0) & (target <= 1), terms[0] + terms[1], NAN)


def _sigmoid(x):
    return np.exp(-softplus(-x))


@quiet
def softplus_derivatives(x):
    zeros = np.zeros_like(x)
    return [_sigmoid(x), zeros, _sigmoid(x) * _sigmoid(-x), zeros, zeros]


def log_sigmoid_derivatives(x):
    slope, zeros, curvature, *_ = softplus_derivatives(-x)
    return [slope, zeros, -curvature, zeros, zeros]


@quiet
def log1mexp_derivatives(x):
    zeros, complement = np.zeros_like(x), np.where(x > 0, NAN, abs(np.expm1(x)))
    return [-np.exp(x) / complement, zeros, -np.exp(x) / complement / complement, zeros, zeros]


@quiet
def binary_cross_entropy_derivatives(x, target):
    up, down, value = _sigmoid(x), _sigmoid(-x), binary_cross_entropy(x, target)
    is_flat = np.isinf(x) & (value == 0)
    slopes = [(1 - target) * up - target * down, np.where(is_flat, 0, -x)]
    derivatives = [*slopes, up * down, np.where(is_flat, 0, -np.ones_like(x))]
    return [*(np.where(np.isnan(value), NAN, each) for each in derivatives), np.zeros_like(x)]


def _log_rising(x, count):
    """lgamma(x + count) - lgamma(x), by Stirling's series at x + 40."""

    def series(z):
        return sum(1 / (n * z**power) for n, power in ((12, 1), (-360, 3), (1260, 5), (-1680, 7)))

    z = x + 40
    far = (z - 0.5) * np.log1p(count / z) + count * (np.log(z + count) - 1)
    return far + series(z + count) - series(z) - sum(np.log1p(count / (x + j)) for j in range(40))


@quiet
def log_beta(a, b):
    low, high = np.minimum(a, b), np.maximum(a, b)
    inside = _log_rising(np.ones_like(low), low) - np.log(low) - _log_rising(high, low)
    return np.select([~(low >= 0), low == 0, high == INF], [NAN, INF, -INF], inside)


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
