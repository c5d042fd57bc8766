"""Draws against SciPy's distributions. Each test is seeded."""

import numpy as np
import paddle
import pytest
from scipy import stats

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
from .forms import each_form

DRAWS = 20_000


def f64(x):
    return tensor(x, "float64")


def normal(mean, variance):
    return stats.norm(mean, variance**0.5)


CASES = {
    "Bernoulli": (lambda: Bernoulli(logits=-1.0), stats.bernoulli(1 / (1 + np.e))),
    "Binomial": (lambda: Binomial(7, 0.3), stats.binom(7, 0.3)),
    "Binomial, many trials": (lambda: Binomial(10**9, 0.7), stats.binom(10**9, 0.7)),
    "Binomial, rare": (lambda: Binomial(10**9, 2e-9), stats.poisson(2)),
    "Binomial, beyond int32": (lambda: Binomial(10**12, 0.3), normal(3e11, 2.1e11)),
    "Poisson": (lambda: Poisson(3.5), stats.poisson(3.5)),
    "Poisson, in steps": (lambda: Poisson(1200), stats.poisson(1200)),
    "Poisson, beyond int32": (lambda: Poisson(5e9), normal(5e9, 5e9)),
    "NegativeBinomial": (lambda: NegativeBinomial(2.5, 0.6), stats.nbinom(2.5, 0.4)),
    "NegativeBinomial, wide": (lambda: NegativeBinomial(0.05, mean=1e8), stats.nbinom(0.05, 5e-10)),
    "Gamma": (lambda: Gamma(2.5, 4), stats.gamma(2.5, scale=0.25)),
    "Gamma, small": (lambda: Gamma(f64(0.02), 1), stats.gamma(0.02)),
    "Gamma, large": (lambda: Gamma(f64(1e8), 1), stats.gamma(1e8)),
    "Beta": (lambda: Beta(0.5, 3), stats.beta(0.5, 3)),
    "Categorical": (
        lambda: Categorical(probs=[0, 9, 0, 1, 0]),
        stats.rv_discrete(values=([1, 3], [0.9, 0.1])),
    ),
}


def assert_follows(draws, theirs):
    """A count is spread evenly over its share of the distribution function."""
    below, upto = (theirs.cdf(x) for x in (draws - (draws.dtype.kind == "i"), draws))
    uniform = below + (upto - below) * np.random.default_rng(0).random(len(draws))
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", CASES)
def test_draws_follow_the_distribution(name, path):
    paddle.seed(1)
    make, theirs = CASES[name]
    draws = make().sample([DRAWS])
    assert np.isfinite(make().log_prob(draws).numpy()).all()
    assert_follows(draws.numpy().astype("i8") if name == "Bernoulli" else draws.numpy(), theirs)


def test_rows_follow_their_margins(path):
    paddle.seed(1)
    weights = np.array([3, 0, 1, 4, 2.0])
    counts = Multinomial(40, f64(weights)).sample([DRAWS]).numpy()
    assert (counts.sum(-1) == 40).all()
    assert not counts[:, 1].any()
    shares = Dirichlet(f64(weights + 0.25)).sample([DRAWS]).numpy()
    for classes in [0], [2], [4], [0, 3], [2, 3]:
        own = weights[classes].sum()
        assert_follows(counts[:, classes].sum(-1), stats.binom(40, own / 10))
        own += 0.25 * len(classes)
        assert_follows(shares[:, classes].sum(-1), stats.beta(own, 11.25 - own))


def test_a_class_of_2e_8_among_150_000_is_drawn(path):
    paddle.seed(0)
    probs = np.full(150_001, 2e-8, "f4")
    probs[0] = 1
    for made in Categorical(probs=tensor(probs)), Categorical(logits=tensor(np.log(probs))):
        draws = made.sample([400_000]).numpy()
        assert stats.binomtest(int((draws > 0).sum()), len(draws), 0.003 / 1.003).pvalue > 1e-3
        assert_follows(draws[draws > 0], stats.randint(1, 150_001))


def test_nearly_certain_trials_keep_their_failures(path):
    paddle.seed(0)
    assert_follows(
        10**9 - Binomial(10**9, logits=20.0).sample([DRAWS]).numpy(),
        stats.poisson(1e9 / np.exp(20)),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_draw_never_lies_on_a_boundary(dtype, path):
    paddle.seed(0)
    leaf = tensor([1e-3, 1e-3], dtype, grad=True)
    for made in Gamma(leaf, 1), Beta(leaf, leaf), Dirichlet(leaf):
        draws = made.rsample([2000])
        assert draws.numpy().min() == np.finfo(dtype).tiny
        assert np.isfinite(made.log_prob(draws).numpy()).all()
        assert np.isfinite(paddle.grad(draws, leaf)[0].numpy()).all()
        if not isinstance(made, Gamma):
            assert draws.numpy().max() == np.nextafter(1, 0, dtype=dtype)
            assert 0.45 < (draws.numpy() > 0.5).mean() < 0.55


@each_form
def test_shapes_dtypes_seeds_and_noise_of_each_element(form, path):
    def make(*shapes):
        event = [4] * (form.family in ("Multinomial", "Dirichlet"))
        sizes = [40 if form.is_count(i) else 0.5 for i in range(len(form.keywords))]
        given = [
            tensor(np.full([*shape, *event], x), "float32", grad=True)
            for shape, x in zip(shapes, sizes, strict=False)
        ]
        made = form.make(*given)
        return (
            Multinomial(9, **{form.keywords[0]: given[0]}) if form.family == "Multinomial" else made
        ), event

    made, event = make([50, 1], [30])
    paddle.seed(3)
    draws = made.sample([2])
    assert draws.shape == [2, 50, 30 if form.keywords[1:] else 1, *event]
    assert (draws.dtype, draws.stop_gradient) == (
        paddle.int64 if form.is_count(len(form.keywords)) else paddle.float32,
        True,
    )
    assert all(np.ptp(draws.numpy(), axis).any() for axis in (0, 1, 2) if draws.shape[axis] > 1)
    assert (made.sample([2]).numpy() != draws.numpy()).any()
    paddle.seed(3)
    assert (made.sample((2,)).numpy() == draws.numpy()).all()
    assert make([], [])[0].sample().shape == event
    assert make([0], [])[0].sample([2]).shape == [2, 0, *event]
    assert make([2], [])[0].sample([0]).shape == [0, 2, *event]


def test_bernoulli_draws_in_its_parameters_dtype(path):
    assert Bernoulli(tensor([0, 1], "bfloat16")).sample().dtype == paddle.bfloat16
    assert Bernoulli(logits=[-np.inf, np.inf]).sample([500]).sum(0).tolist() == [0, 500]


def test_the_gradients_of_shares_are_right_on_average(path):
    paddle.seed(0)
    leaf = tensor([0.3, 2, 5], "float64", grad=True)
    for made, own in (Dirichlet(leaf), [0.3, 2, 5]), (Beta(leaf[0], leaf[1]), [0.3, 2, 0]):
        draws = made.rsample([100_000])
        (found,) = paddle.grad((draws[:, 0] if draws.ndim > 1 else draws).mean(), leaf)
        expected = (np.eye(3)[0] * sum(own) - 0.3) / sum(own) ** 2 * np.greater(own, 0)
        np.testing.assert_allclose(found.numpy(), expected, 0.02)


def test_a_draw_has_no_second_derivative(path):
    leaf = tensor(2, "float32", grad=True)
    with pytest.raises((NotImplementedError, OSError), match="only first derivatives"):
        paddle.grad(Gamma(leaf, 1).rsample(), leaf, create_graph=True)
