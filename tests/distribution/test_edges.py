"""Boundaries, values outside the support, parameters out of range, and bad arguments."""

import math

import numpy as np
import paddle
import pytest
from scipy import stats

import paddle_numerics as pn
from paddle_numerics.distribution import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Dirichlet,
    Gamma,
    Multinomial,
    NegativeBinomial,
    Poisson,
)

from ..support.arrays import tensor
from .forms import each_form, tensors_of

INF, NAN = math.inf, math.nan
COUNTS, SHARES = [-1, 0, 0.5, 1, 3, 5, 6, INF], [-INF, -0.5, -0.0, 0, 0.25, 1, 1.5, INF]
SIZES, PROBS, LOGITS = [0.5, 1, 2.5], [0, 0.25, 1], [-INF, -1, 0, INF]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def expit(x):
    return 1 / (1 + np.exp(-x))


def nbinom(r, p, k):
    """SciPy has no r of 0, and no p of 1."""
    at_limit = np.where((k == 0) & (r == 0), 0, -INF)
    return np.where((r == 0) | (p == 1), at_limit, stats.nbinom.logpmf(k, r, 1 - p))


GRIDS = {
    "Bernoulli": (Bernoulli, lambda p, k: stats.bernoulli.logpmf(k, p), PROBS, [-1, 0, 1, 2]),
    "Bernoulli by logits": (
        lambda x: Bernoulli(logits=x),
        lambda x, k: stats.bernoulli.logpmf(k, expit(x)),
        LOGITS,
        [-100, 0, 1, INF],
    ),
    "Binomial": (Binomial, lambda n, p, k: stats.binom.logpmf(k, n, p), [0, 1, 5], PROBS, COUNTS),
    "Binomial by logits": (
        lambda n, x: Binomial(n, logits=x),
        lambda n, x, k: stats.binom.logpmf(k, n, expit(x)),
        [0, 5],
        LOGITS,
        COUNTS,
    ),
    "Poisson": (Poisson, lambda rate, k: stats.poisson.logpmf(k, rate), [0, 2.5], COUNTS),
    "Poisson by log_rate": (
        lambda x: Poisson(log_rate=x),
        lambda x, k: np.where(x > 99, -INF, stats.poisson.logpmf(k, np.exp(x))),
        [*LOGITS, 800],
        COUNTS,
    ),
    "NegativeBinomial": (NegativeBinomial, nbinom, [0, *SIZES], PROBS, COUNTS),
    "NegativeBinomial by logits": (
        lambda r, x: NegativeBinomial(r, logits=x),
        lambda r, x, k: nbinom(r, expit(x), k),
        [0, *SIZES],
        LOGITS,
        COUNTS,
    ),
    "NegativeBinomial by mean": (
        lambda r, m: NegativeBinomial(r, mean=m),
        lambda r, m, k: nbinom(r, m / (m + r), k),
        [0, *SIZES],
        [0, 3],
        COUNTS,
    ),
    "Gamma": (
        Gamma,
        lambda a, rate, x: stats.gamma.logpdf(x, a, scale=1 / rate),
        SIZES,
        [2],
        SHARES,
    ),
    "Beta": (Beta, lambda a, b, x: stats.beta.logpdf(x, a, b), SIZES, SIZES, SHARES),
}


@pytest.mark.parametrize("name", GRIDS)
@each_dtype
def test_every_boundary_as_scipy_has_it(name, dtype, path):
    make, theirs, *axes = GRIDS[name]
    arrays = [x.ravel().astype("f8") for x in np.meshgrid(*axes)]
    with np.errstate(all="ignore"):
        expected = np.where(np.isinf(arrays[-1]), -INF, theirs(*arrays))
    *parameters, value = tensors = [tensor(x, dtype, grad=True) for x in arrays]
    found = make(*parameters).log_prob(value)
    np.testing.assert_allclose(found.numpy(), expected, 1e-6, 1e-14)
    np.testing.assert_allclose(make(*parameters).prob(value).numpy(), np.exp(expected), 1e-6)
    for gradient in paddle.grad(found, tensors):
        assert np.isfinite(gradient.numpy()).all()
        assert not gradient.numpy()[np.isinf(expected)].any()


@each_dtype
@pytest.mark.parametrize(
    ("make", "parameter", "value", "slope"),
    [
        (Bernoulli, 0, 0, -1),
        (Bernoulli, 1, 1, 1),
        (lambda x: Bernoulli(logits=x), 0, 1, 0.5),
        (lambda x: Binomial(6, logits=x), 0, 1, -2),
        (lambda p: Binomial(5, p), 0, 0, -5),
        (lambda p: Binomial(5, p), 1, 5, 5),
        (Poisson, 0, 0, -1),
        (lambda m: NegativeBinomial(2, mean=m), 0, 0, -1),
        (lambda p: NegativeBinomial(2, p), 0, 0, -2),
        (lambda rate: Gamma(1, rate), 2, 0, 0.5),
        (lambda b: Beta(1, b), 2, 0, 0.5),
        (lambda p: Categorical(probs=p), [0, 1, 3], 1, [-0.25, 0.75, -0.25]),
        (lambda p: Multinomial(probs=p), [0, 1, 3], [0, 2, 0], [-0.5, 1.5, -0.5]),
    ],
)
def test_a_gradient_on_the_boundary_is_the_limit(make, parameter, value, slope, dtype, path):
    leaf = tensor(parameter, dtype, grad=True)
    make(leaf).log_prob(value).backward()
    np.testing.assert_allclose(leaf.grad.numpy(), slope, 1e-6)


@each_dtype
def test_the_support_of_rows(dtype, path):
    def scored(make, parameter, values, dtype=dtype):
        leaf = tensor([parameter] * len(values), "float64", grad=True)
        found = make(leaf).log_prob(tensor(values, dtype))
        (gradient,) = paddle.grad(found, leaf)
        assert not gradient.numpy()[np.isinf(found.numpy())].any()
        return found.tolist()

    epsilon, half = float(np.finfo(dtype).eps), pytest.approx(math.log(7.5), 1e-13)
    values = [[0, 0.5, 0.5], [0, 0.5 + epsilon, 0.5 + epsilon], [0, 0.5, 0.5 + 4 * epsilon]]
    values += [[-0.5, 1, 0.5], [0.5, 0, 0.5], [0, 0, 0], [INF, 0, 0]]
    assert scored(Dirichlet, [1, 2, 3], values) == [half, half, *[-INF] * 5]
    assert scored(Dirichlet, [0.5, 1], [[0, 1]]) == [INF]

    values = [[0, 1, 1], [1, 1, 0], [0, 3, -1], [0, 0.5, 1.5], [0, 1, 2], [0, 0, 0]]
    for make, weights in [
        (lambda n, x: Multinomial(n, x), [0, 2, 2]),
        (lambda n, x: Multinomial(n, logits=x), [-INF, 2, 2]),
    ]:
        found = [scored(lambda x, n=n, make=make: make(n, x), weights, values) for n in (2, None)]
        np.testing.assert_allclose(np.exp(found), [[0.5, 0, 0, 0, 0, 0], [0.5, 0, 0, 0, 0.375, 1]])

    for keyword, weights in ("probs", [0, 1, 3]), ("logits", [-INF, 0, math.log(3)]):
        for of_labels, labels in ("int32", [0, 2, 3, -1, -100]), (dtype, [0, 2, 1.5, INF, -0.5]):
            found = scored(
                lambda x, key=keyword: Categorical(**{key: x}), weights, labels, of_labels
            )
            assert found == [-INF, pytest.approx(math.log(0.75)), *[-INF] * 3]


def test_entropy_and_kl_on_the_boundary(path):
    def kl(p, q):
        return paddle.distribution.kl_divergence(p, q).tolist()

    assert kl(Poisson([0.0, 2, 0]), Poisson([2.0, 0, 0])) == [2, INF, 0]
    assert kl(Poisson(log_rate=[-INF, 0, -INF, 0]), Poisson(log_rate=[0, -INF, -INF, -1000])) == [
        1,
        INF,
        0,
        999,
    ]
    for dtype in "float32", "float64":
        p, q = tensor([0, 1, 0, 0.5], dtype), tensor([-INF, -INF, 0, -1000], dtype)
        assert kl(Bernoulli(p), Bernoulli(logits=q)) == pytest.approx(
            [0, INF, math.log(2), 500 - math.log(2)]
        )
        assert kl(Binomial(0, p), Binomial(0, logits=q)) == [0] * 4
        assert Bernoulli(p).entropy().tolist() == pytest.approx([0, 0, 0, math.log(2)])
    assert Categorical(logits=[-INF, 0, 0]).entropy().item() == pytest.approx(math.log(2))
    assert kl(Categorical(probs=[[0, 1], [1, 1]]), Categorical(logits=[-INF, 0])) == [0, INF]
    leaf = tensor(0.3, "float32", grad=True)
    assert paddle.grad(Bernoulli(leaf).entropy(), leaf)[0].item() == pytest.approx(math.log(7 / 3))
    assert np.isnan(kl(Binomial([3, 4], 0.5), Binomial([3, 3], 0.25))).tolist() == [False, True]


@each_form
@each_dtype
def test_a_parameter_out_of_range_gives_nan_for_its_element_alone(form, dtype, path):
    for index, keyword in enumerate(form.keywords):
        bad = [NAN] if keyword in ("logits", "log_rate") else [NAN, -1]
        bad += [1.5] * (
            form.is_count(index) or (keyword == "probs" and form.family != "Multinomial")
        )
        bad += [0, INF] * (form.family in ("Gamma", "Beta", "Dirichlet"))
        arrays = [x.astype(dtype) for x in form.arrays("float32", 2 * len(bad) + 1)]
        if form.family == "Dirichlet":
            arrays[1][:] = 0.25
        before = form.make(*map(tensor, arrays[:-1])).log_prob(tensor(arrays[-1])).numpy()
        arrays[index].reshape(len(before), -1)[1:, 0] = bad * 2
        arrays[-1][-len(bad) :] = -1  # NaN wins over a value that is outside.
        made = form.make(*map(tensor, arrays[:-1]))
        found = made.log_prob(tensor(arrays[-1])).numpy()
        assert (found[0], np.isnan(found[1:]).all()) == (before[0], True)
        for result in [made.entropy()] * bool(form.entropy) if form.entropy else []:
            assert np.isnan(result.numpy()).tolist() == [False] + [True] * 2 * len(bad)
        if form.family != "Multinomial":
            with pytest.raises(ValueError, match=rf"{form.family}\.sample\(\): '\w+' must be"):
                made.sample()


@each_dtype
@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("bad", [-1e-30, 1.5, INF, -INF])
def test_a_lone_number_out_of_range_is_found_beside_either_zero(bad, zero, dtype, path):
    """A CPU looks for one in the bits, where -0 ranks above every positive number."""
    numbers = tensor([zero, bad, 1], dtype)
    as_probs = pn.distribution.Bernoulli(numbers).log_prob(tensor([0, 1, 1], dtype))
    np.testing.assert_array_equal(as_probs.numpy(), [0, NAN, 0])
    as_value = pn.distribution.Bernoulli(tensor([0, 0.5, 1], dtype)).log_prob(numbers)
    np.testing.assert_array_equal(as_value.numpy(), [0, -INF, 0])


@each_form
def test_a_value_of_nan_gives_nan(form, path):
    *parameters, value = form.arrays("float32", 2)
    value = value.astype("f4")
    value.reshape(2, -1)[0, 0] = NAN
    found = form.make(*map(tensor, parameters)).log_prob(tensor(value))
    assert np.isnan(found.numpy()).tolist() == [True, False]


@each_form
@each_dtype
def test_nothing_infinite_arises_on_the_way_to_a_finite_result(
    form, dtype, native, checking_nan_and_inf
):
    arrays = form.arrays(dtype, 50)
    *parameters, value = tensors_of(arrays, [len(form.keywords) - 1])
    checking_nan_and_inf(True)
    form.make(*parameters).log_prob(value).sum().backward()
    assert np.isfinite(parameters[-1].grad.numpy()).all()


def test_counts_and_numbers_are_not_rounded_to_float32(path):
    count = 2**24 + 1
    assert Binomial(tensor(count), tensor(1, "float32")).log_prob(
        tensor([count, count - 1])
    ).tolist() == [0, -INF]
    assert Bernoulli(1 - 1e-10).log_prob(0).item() == pytest.approx(math.log(1e-10), 1e-6)
    assert Binomial(1e9, 1e-9).log_prob(1).item() == -1
    assert Beta(2, 3).log_prob(tensor([0.5], "float64")).dtype == paddle.float64


ONES = paddle.ones([2, 3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (Bernoulli, ValueError, "exactly one of 'probs' or 'logits', not 0"),
        (lambda: NegativeBinomial(1, 0.5, mean=2), ValueError, "exactly one of .* 'mean', not 2"),
        (lambda: Beta(1, 1, concentration0=2), ValueError, "'beta' or 'concentration0'"),
        (lambda: Categorical(ONES), TypeError, "positional"),
        (lambda: Bernoulli(1.5), ValueError, "'probs' must be from 0 to 1, not 1.5"),
        (lambda: Poisson(log_rate=NAN), ValueError, "'log_rate' must be a number, not nan"),
        (lambda: Binomial(2.5, 0.5), ValueError, "'total_count' must be a whole number"),
        (lambda: Multinomial(-1, ONES), ValueError, "'total_count' must be a whole number"),
        (lambda: Multinomial(ONES, ONES), TypeError, "'total_count' must be an integer"),
        (lambda: Gamma(1, 0), ValueError, "'rate' must be positive"),
        (lambda: Gamma("1", 1), TypeError, "'concentration' must be a Tensor, a number or a list"),
        (lambda: Gamma(["1"], 1), TypeError, "'concentration' must hold real numbers"),
        (lambda: Poisson(ONES.astype("complex64")), TypeError, "'rate' has dtype complex64"),
        (lambda: Beta(ONES, [1, 2]), ValueError, r"'alpha' has \[2, 3\], 'beta' has \[2\]"),
        (lambda: Dirichlet(2.0), ValueError, "'concentration' must have one or more classes"),
        (
            lambda: Categorical(logits=ONES[:, :0]),
            ValueError,
            "'logits' must have one or more classes",
        ),
        (lambda: Poisson(ONES).log_prob([1, 2]), ValueError, r"'value' has \[2\]"),
        (lambda: Categorical(logits=ONES).log_prob([1, 2, 0]), ValueError, r"'value' has \[3\]"),
        (lambda: Dirichlet(ONES).log_prob([1.0]), ValueError, "must end in 3 classes"),
        (lambda: Poisson(1).log_prob(None), TypeError, "'value' must be a Tensor"),
        (lambda: Poisson(1).sample(3), TypeError, "'shape' must be a list of integers"),
        (lambda: Poisson(1).sample([-1]), ValueError, "'shape' has a negative extent"),
        (lambda: Poisson(INF).sample(), ValueError, "rate must be at most"),
        (lambda: Categorical(logits=[-INF, -INF]).sample(), ValueError, "'logits' gives a row no"),
        (lambda: Multinomial(2, [0, 0]).sample(), ValueError, "'probs' gives a row no"),
        (lambda: Multinomial(probs=ONES).sample(), ValueError, "needs a 'total_count'"),
        (lambda: Poisson(1).rsample(), NotImplementedError, "no rsample"),
        (lambda: Poisson(1).entropy(), NotImplementedError, "no entropy"),
        (lambda: Binomial(10_001, 0.5).entropy(), NotImplementedError, "at most 10,000"),
        (
            lambda: Binomial(2, 0.5).kl_divergence(Binomial(3, 0.5)),
            NotImplementedError,
            "must be equal",
        ),
        (
            lambda: Multinomial(2, ONES).kl_divergence(Multinomial(2, ONES)),
            NotImplementedError,
            "no KL",
        ),
        (
            lambda: paddle.distribution.kl_divergence(Poisson(1), Gamma(1, 1)),
            NotImplementedError,
            "'other' must be a Poisson",
        ),
        (
            lambda: Dirichlet(ONES).kl_divergence(Dirichlet([1.0])),
            ValueError,
            "'other' has 1 classes, not 3",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_operator_refuses_a_third_operand():
    with pytest.raises(TypeError, match="takes 2 operands, not 3"):
        pn._elementwise.densities.poisson_log_density(ONES, ONES, ONES)
