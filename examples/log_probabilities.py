"""Log-probabilities that are right on the boundary, where Paddle's own are NaN or wrong."""

import numpy as np
import paddle
import scipy.stats
from paddle import Tensor, distribution, lgamma

import paddle_numerics as pn


def poisson(k: Tensor, rate: Tensor) -> Tensor:
    return pn.xlogy(k, rate) - rate - lgamma(k + 1)


def binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    ways = lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
    return ways + pn.xlogy(k, p) + pn.xlog1py(n - k, -p)


def gamma(x: Tensor, shape: Tensor, rate: Tensor) -> Tensor:
    return pn.xlogy(shape, rate) + pn.xlogy(shape - 1, x) - rate * x - lgamma(shape)


def beta(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return pn.xlogy(a - 1, x) + pn.xlog1py(b - 1, -x) + lgamma(a + b) - lgamma(a) - lgamma(b)


def dirichlet(x: Tensor, alpha: Tensor) -> Tensor:
    return (pn.xlogy(alpha - 1, x) - lgamma(alpha)).sum(-1) + lgamma(alpha.sum(-1))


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
