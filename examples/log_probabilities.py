"""Log-probabilities that are right on the boundary, where Paddle's own are NaN or wrong."""

import functools
import math
from collections.abc import Callable

import numpy as np
import paddle
import scipy.stats
from paddle import Tensor, distribution, lgamma

import paddle_numerics as pn


def in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The terms below grow with the counts and then cancel. At 1e7, float32 keeps no digit."""

    @functools.wraps(function)
    def wrapper(*tensors: Tensor) -> Tensor:
        return function(*(x.astype("float64") for x in tensors)).astype(tensors[-1].dtype)

    return wrapper


def unless_impossible(is_impossible: Tensor, log_probability: Tensor) -> Tensor:
    return paddle.where(is_impossible, -math.inf, log_probability)


@in_float64
def poisson(k: Tensor, rate: Tensor) -> Tensor:
    return unless_impossible((k < 0) | (k > k.floor()), pn.xlogy(k, rate) - rate - lgamma(k + 1))


@in_float64
def binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    ways = lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
    is_impossible = (k < 0) | (k > n) | (k > k.floor())
    return unless_impossible(is_impossible, ways + pn.xlogy(k, p) + pn.xlog1py(n - k, -p))


@in_float64
def gamma(x: Tensor, shape: Tensor, rate: Tensor) -> Tensor:
    inside = pn.xlogy(shape, rate) + pn.xlogy(shape - 1, x) - rate * x - lgamma(shape)
    return unless_impossible(x < 0, inside)


@in_float64
def beta(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    inside = pn.xlogy(a - 1, x) + pn.xlog1py(b - 1, -x) + lgamma(a + b) - lgamma(a) - lgamma(b)
    return unless_impossible((x < 0) | (x > 1), inside)


@in_float64
def dirichlet(x: Tensor, alpha: Tensor) -> Tensor:
    inside = (pn.xlogy(alpha - 1, x) - lgamma(alpha)).sum(-1) + lgamma(alpha.sum(-1))
    return unless_impossible((x < 0).any(-1) | ((x.sum(-1) - 1).abs() > 1e-5), inside)


# Ours, Paddle's and SciPy's, then the points and the parameters.
CASES = [
    (poisson, distribution.Poisson, scipy.stats.poisson.logpmf, [0, 2, 3], [[0, 0, 1.5]]),
    (
        binomial,
        distribution.Binomial,
        scipy.stats.binom.logpmf,
        [0, 5, 2, 2],
        [[5] * 4, [0, 1, 0, 0.3]],
    ),
    (
        gamma,
        distribution.Gamma,
        lambda x, a, rate: scipy.stats.gamma.logpdf(x, a, scale=1 / rate),
        [0, 0, 2],
        [[1, 2, 3], [2, 2, 2]],
    ),
    (
        beta,
        distribution.Beta,
        scipy.stats.beta.logpdf,
        [0, 1, 0, 0.4],
        [[1, 3, 2, 2], [3, 1, 2, 5]],
    ),
    (dirichlet, distribution.Dirichlet, scipy.stats.dirichlet.logpdf, [0, 0.4, 0.6], [[1, 2, 3]]),
]

for ours, stock, reference, points, parameters in CASES:
    arrays = [np.array(each, "float64") for each in (points, *parameters)]
    tensors = [paddle.to_tensor(each) for each in arrays]
    result = ours(*tensors).numpy()
    theirs = stock(*tensors[1:]).log_prob(tensors[0]).numpy()
    print(f"{ours.__name__:10} ours {result.round(4)}, Paddle's {theirs.round(4)}")
    np.testing.assert_allclose(result, reference(*arrays), 1e-12, 1e-12)

# Large counts in float32, and points that cannot occur.
for ours, arguments, expected in [
    (poisson, [1e7, 1e7], scipy.stats.poisson.logpmf(1e7, 1e7)),
    (binomial, [5e6, 1e7, 0.5], scipy.stats.binom.logpmf(5e6, 1e7, 0.5)),
    (poisson, [0.5, 1], -math.inf),
    (binomial, [6, 5, 1], -math.inf),
    (gamma, [-1, 1, 2], -math.inf),
    (beta, [2, 1, 1], -math.inf),
    (dirichlet, [[-1, 2], [1, 1]], -math.inf),
]:
    result = ours(*(paddle.to_tensor(each, "float32") for each in arguments)).item()
    print(f"{ours.__name__}{tuple(arguments)} = {result:.4f}")
    np.testing.assert_allclose(result, expected, 1e-6)
