"""Each distribution in each of its forms: the textbook's formulas in mpmath, and hard points."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
from mpmath import exp, fsum, log, loggamma, mpf, psi

import paddle_numerics as pn

from ..support.arrays import array, numpy, tensor

CLASSES = 4
PRECISE = mpmath.workdps(70)


class Form(NamedTuple):
    family: str
    keywords: tuple[str, ...]
    log_prob: Callable  # of the parameters and then the value; a row of classes is a list
    points: Callable  # from a generator and a count, float64 parameters and then values
    entropy: Callable | None = None
    kl: Callable | None = None  # of the parameters of both

    def __str__(self):
        return f"{self.family}({', '.join(self.keywords)})"

    def make(self, *parameters, module=pn.distribution):
        return getattr(module, self.family)(**dict(zip(self.keywords, parameters, strict=True)))

    def is_count(self, index):
        """The last index is that of the value."""
        if index == len(self.keywords):
            return self.family not in ("Bernoulli", "Gamma", "Beta", "Dirichlet")
        return (self.family, index) == ("Binomial", 0)

    def arrays(self, dtype, count, seed=0):
        found = self.points(
            np.random.default_rng(seed), count, lambda x: array(x, dtype).astype("f8")
        )
        return [array(x, "int64" if self.is_count(i) else dtype) for i, x in enumerate(found)]


def xlog(x, y):
    return x * log(y) if x else mpf(0)


def log_choose(*counts):
    return loggamma(fsum(counts) + 1) - fsum(loggamma(k + 1) for k in counts)


def logs_of_probs(p):
    return (log(p) if p else -mpmath.inf), (mpmath.log1p(-p) if p < 1 else -mpmath.inf)


def logs_of_logit(x):
    return -mpmath.log1p(exp(-x)), -mpmath.log1p(exp(x))


def normalised(logs):
    top = max(logs)
    return [each - top - log(fsum(exp(x - top) for x in logs)) for each in logs]


def dot(weights, logs):
    return fsum(w * each for w, each in zip(weights, logs, strict=True) if w)


def kl_of_logs(own, other):
    return dot(map(exp, own), [a - b for a, b in zip(own, other, strict=True)])


def dirichlet(a, x):
    return loggamma(fsum(a)) + fsum(
        xlog(c - 1, v / fsum(x)) - loggamma(c) for c, v in zip(a, x, strict=True)
    )


def mean_log_dirichlet(a, b):
    means = [psi(0, c) - psi(0, fsum(a)) for c in a]
    return loggamma(fsum(b)) - fsum(map(loggamma, b)) + dot([c - 1 for c in b], means)


def mean_log_gamma(a, rate, b, other_rate):
    return (
        b * log(other_rate)
        - loggamma(b)
        + (b - 1) * (psi(0, a) - log(rate))
        - other_rate * a / rate
    )


def negative_binomial(r, logs, k):
    return loggamma(k + r) - loggamma(r) - loggamma(k + 1) + dot((k, r), logs)


def sizes(rng, shape):
    """Half of them are everyday numbers."""
    return 10 ** np.where(
        rng.random(shape) < 0.5, rng.uniform(-6, 8, shape), rng.uniform(-1, 1.5, shape)
    )


def around(rng, mean, variance):
    """Mostly within a few deviations, where the textbook's terms cancel, and some far away."""
    near = mean + np.sqrt(variance) * rng.normal(size=mean.shape) * rng.choice(
        [0.01, 1, 4], mean.shape
    )
    return np.where(rng.random(mean.shape) < 0.8, near, mean * 10 ** rng.uniform(-3, 1, mean.shape))


def counts(rng, mean, variance, most=1e9):
    found = around(rng, mean, variance) + (rng.random(mean.shape) < 0.3) * rng.integers(
        3, size=mean.shape
    )
    return np.round(found).clip(0, most)


def logits(rng, count):
    return (
        np.log(sizes(rng, count))
        * rng.choice([1, 1, 1, 1, 100], count)
        * rng.choice([-1, 1], count)
    )


def probs(rng, count):
    return np.where(
        rng.random(count) < 0.3, 10 ** rng.uniform(-9, 0, count), rng.random(count)
    ).clip(max=1 - 1e-6)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _trials(draw, chance):
    def bernoulli(rng, count, rounded):
        return draw(rng, count), np.where(
            rng.random(count) < 0.7, rng.integers(2, size=count), rng.random(count)
        )

    def binomial(rng, count, rounded):
        n, x = np.round(10 ** rng.uniform(0, 9, count)), rounded(draw(rng, count))
        return n, x, counts(rng, n * chance(x), n * chance(x) * (1 - chance(x)), n)

    def negative(rng, count, rounded):
        r, x = rounded(sizes(rng, count)), rounded(draw(rng, count))
        failure = np.maximum(1 - chance(x), 1e-15)
        return r, x, counts(rng, r * chance(x) / failure, r * chance(x) / failure**2)

    return bernoulli, binomial, negative


def _forms_of_trials(keyword, logs_of, draw, chance):
    bernoulli, binomial, negative = _trials(draw, chance)

    def kl(x, y):
        return kl_of_logs(logs_of(x), logs_of(y))

    return [
        Form(
            "Bernoulli",
            (keyword,),
            lambda x, v: dot((v, 1 - v), logs_of(x)),
            bernoulli,
            lambda x: -dot(map(exp, logs_of(x)), logs_of(x)),
            kl,
        ),
        Form(
            "Binomial",
            ("total_count", keyword),
            lambda n, x, k: log_choose(k, n - k) + dot((k, n - k), logs_of(x)),
            binomial,
            kl=lambda n, x, _, y: n * kl(x, y),
        ),
        Form(
            "NegativeBinomial",
            ("total_count", keyword),
            lambda r, x, k: negative_binomial(r, logs_of(x), k),
            negative,
        ),
    ]


def _poisson(keyword, rate_of, draw, to_rate):
    def points(rng, count, rounded):
        x = rounded(draw(rng, count))
        return x, counts(rng, to_rate(x), to_rate(x))

    return Form(
        "Poisson",
        (keyword,),
        lambda x, k: xlog(k, rate_of(x)) - rate_of(x) - loggamma(k + 1),
        points,
        kl=lambda x, y: xlog(rate_of(x), rate_of(x) / rate_of(y)) - rate_of(x) + rate_of(y),
    )


def _log_rates(rng, count):
    return np.log(sizes(rng, count)) - 1000 * (rng.random(count) < 0.05)


def _multinomial(keyword, logs_of, to_parameter, to_weights):
    def points(rng, count, rounded):
        x = rounded(to_parameter(sizes(rng, (count, CLASSES))))
        mean = (
            10 ** rng.uniform(0, 8.9, (count, 1))
            * to_weights(x)
            / to_weights(x).sum(-1, keepdims=True)
        )
        is_far = rng.random((count, 1)) < 0.2
        near = np.round(mean + np.sqrt(mean) * rng.normal(size=mean.shape) * 1.5).clip(0)
        return x, np.where(is_far, counts(rng, mean, mean), near)

    return Form(
        "Multinomial",
        (keyword,),
        lambda x, k: log_choose(*k) + dot(k, normalised(logs_of(x))),
        points,
    )


def _by_mean(rng, count, rounded):
    r, mean = rounded(sizes(rng, (2, count)))
    return r, mean, counts(rng, mean, mean + mean**2 / r)


def _gamma(rng, count, rounded):
    a, rate = rounded(sizes(rng, (2, count)))
    return a, rate, (abs(around(rng, a, a)) / rate).clip(1e-30)


def _beta(rng, count, rounded):
    a, b = rounded(sizes(rng, (2, count)))
    x = abs(around(rng, a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)))
    return a, b, np.where(x < 1 - 1e-7, x, rng.random(count)).clip(1e-30)


def _dirichlet(rng, count, rounded):
    a = rounded(sizes(rng, (count, CLASSES)))
    x = abs(a + np.sqrt(a) * rng.normal(size=a.shape) * rng.choice([0.01, 1, 3], (count, 1)))
    return a, x / x.sum(-1, keepdims=True)


FORMS = [
    *_forms_of_trials("probs", logs_of_probs, probs, lambda p: p),
    *_forms_of_trials("logits", logs_of_logit, logits, sigmoid),
    Form(
        "NegativeBinomial",
        ("total_count", "mean"),
        lambda r, m, k: negative_binomial(r, (log(m / (m + r)), log(r / (m + r))), k),
        _by_mean,
    ),
    _poisson("rate", lambda x: x, sizes, lambda x: x),
    _poisson("log_rate", exp, _log_rates, np.exp),
    _multinomial("probs", lambda x: list(map(log, x)), lambda x: x, lambda x: x),
    _multinomial("logits", list, np.log, np.exp),
    Form(
        "Gamma",
        ("concentration", "rate"),
        lambda a, rate, x: a * log(rate) + xlog(a - 1, x) - rate * x - loggamma(a),
        _gamma,
        lambda *own: -mean_log_gamma(*own, *own),
        lambda a, rate, *other: mean_log_gamma(a, rate, a, rate) - mean_log_gamma(a, rate, *other),
    ),
    Form(
        "Beta",
        ("concentration1", "concentration0"),
        lambda a, b, x: dirichlet([a, b], [x, 1 - x]),
        _beta,
        lambda *own: -mean_log_dirichlet(own, own),
        lambda a, b, *other: mean_log_dirichlet([a, b], [a, b]) - mean_log_dirichlet([a, b], other),
    ),
    Form(
        "Dirichlet",
        ("concentration",),
        dirichlet,
        _dirichlet,
        lambda a: -mean_log_dirichlet(a, a),
        lambda a, b: mean_log_dirichlet(a, a) - mean_log_dirichlet(a, b),
    ),
]
each_form = pytest.mark.parametrize("form", FORMS, ids=str)


def forms(condition):
    return pytest.mark.parametrize("form", list(filter(condition, FORMS)), ids=str)


def _exact(x):
    return [mpf(each) for each in x] if isinstance(x, list) else mpf(x)


def _slope(formula, point, index, place):
    """Takes a central difference, toward one number or one class of a row."""

    def at(factor):
        moved = [list(x) if isinstance(x, list) else x for x in point]
        holder, key = (moved, index) if place is None else (moved[index], place)
        step = (abs(holder[key]) or 1) * mpf(10) ** -25
        holder[key] += factor * step
        return formula(*moved), step

    (above, step), (below, _) = at(1), at(-1)
    return (above - below) / (2 * step)


@PRECISE
def truth(formula, arrays, wanted=()):
    """Returns the values as pairs of floats, and the gradients toward the `wanted` operands."""
    points = [list(map(_exact, each)) for each in zip(*(x.tolist() for x in arrays), strict=True)]
    values = [formula(*point) for point in points]
    pairs = np.array(
        [(float(x), float(x - float(x)) if mpmath.isfinite(float(x)) else 0) for x in values]
    )
    gradients = [
        np.array(
            [
                [
                    float(_slope(formula, point, index, place))
                    for place in (range(x.shape[1]) if x.ndim > 1 else [None])
                ]
                for point in points
            ]
        ).reshape(x.shape)
        for index, x in enumerate(arrays)
        if index in wanted
    ]
    return pairs, gradients


def ulps(found, pairs, least=1):
    """Returns the errors in ULP of the larger of the result and `least`."""
    with np.errstate(all="ignore"):
        unit = np.spacing(np.maximum(abs(pairs[:, 0]), least).astype(found.dtype)).astype("f8")
        errors = abs((found.astype("f8") - pairs[:, 0]) - pairs[:, 1]) / unit
        return np.where(
            found == pairs[:, 0].astype(found.dtype),
            np.fmin(errors, 0.5),
            np.nan_to_num(errors, nan=np.inf),
        )


def gradient_errors(name, x, found, true):
    """They are relative to the larger of the gradient and 1 / x, or for a logarithm, and 1."""
    with np.errstate(divide="ignore"):
        least = 1 if name in ("logits", "log_rate") else 1 / x.astype("f8")
    return np.nan_to_num(abs(numpy(found) - true) / np.maximum(abs(true), least), nan=np.inf)


@functools.cache
def hard_log_probs(form, dtype, count):
    """Returns the arrays, and the truth with its gradients toward each parameter that has one."""
    arrays = form.arrays(dtype, count)
    wanted = [i for i in range(len(form.keywords)) if not form.is_count(i)]
    return arrays, wanted, *truth(form.log_prob, arrays, wanted)


def tensors_of(arrays, wanted):
    return [tensor(x, grad=i in wanted) for i, x in enumerate(arrays)]
