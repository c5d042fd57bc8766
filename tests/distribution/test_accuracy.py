"""Values and gradients against mpmath, over the whole range that docs/accuracy.md promises."""

import functools

import mpmath
import numpy as np
import paddle
import pytest
from scipy import stats

import paddle_numerics as pn
from paddle_numerics._declarations import DENSITY_BOUNDS, DENSITY_GRADIENT_BOUNDS

from ..support.arrays import array, numpy, tensor
from .forms import (
    FORMS,
    each_form,
    forms,
    gradient_errors,
    hard_log_probs,
    sizes,
    tensors_of,
    truth,
    ulps,
    xlog,
)

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_count = pytest.mark.parametrize(
    "count", [300, pytest.param(10_000, marks=pytest.mark.exhaustive)]
)


def check(result, names, arrays, tensors, pairs, gradients, *, least=1, bound=None):
    dtype = numpy(result).dtype.name
    errors = ulps(numpy(result), pairs, least)
    worst = errors.argmax()
    assert errors[worst] <= (bound or DENSITY_BOUNDS[dtype]), (
        [x[worst].tolist() for x in arrays],
        pairs[worst],
    )
    wanted = [
        (name, x, t)
        for name, x, t in zip(names, arrays, tensors, strict=False)
        if not t.stop_gradient
    ]
    found = paddle.grad(result, [t for *_, t in wanted])
    is_finite = np.isfinite(numpy(result))
    for (name, x, _), gradient, true in zip(wanted, found, gradients, strict=True):
        errors = gradient_errors(name, x, gradient, true).reshape(len(x), -1).max(-1) * is_finite
        worst = errors.argmax()
        assert errors[worst] <= DENSITY_GRADIENT_BOUNDS[dtype], (
            name,
            [x[worst].tolist() for x in arrays],
        )


@each_form
@each_dtype
@each_count
def test_log_prob(form, dtype, count, path):
    arrays, wanted, *true = hard_log_probs(form, dtype, count)
    *parameters, value = tensors = tensors_of(arrays, wanted)
    result = form.make(*parameters).log_prob(value)
    assert result.dtype == getattr(paddle, dtype)
    least = np.finfo(dtype).tiny if form.family == "Bernoulli" else 1
    check(result, form.keywords, arrays, tensors, *true, least=least)


@forms(lambda form: form.family in ("Gamma", "Beta"))
@each_dtype
def test_the_gradient_toward_the_value(form, dtype, path):
    arrays = form.arrays(dtype, 100)
    tensors = tensors_of(arrays, [2])
    result = form.make(*tensors[:2]).log_prob(tensors[2])
    check(result, "abx", arrays, tensors, *truth(form.log_prob, arrays, [2]))


@functools.cache
def pairs_of_parameters(form, dtype, count, what):
    """Half of the others are near these, where KL cancels."""
    own, other = (form.arrays(dtype, count, seed)[:-1] for seed in (0, 1))
    rng = np.random.default_rng(0)
    for index, (x, y) in enumerate(zip(own, other, strict=True)):
        near = x * (1 - 10 ** rng.uniform(-7, -1, x.shape))
        y[::2] = near[::2]
        if form.is_count(index):
            y[:] = x
    arrays = own + other * (what == "kl")
    wanted = [i for i, x in enumerate(arrays) if x.dtype.kind == "f"]
    return arrays, wanted, *truth(getattr(form, what), arrays, wanted)


def bound_of(dtype):
    """In float64 the promise is to be no worse than PyTorch, which is off by a billion ULP."""
    return None if dtype == "float32" else 256


@forms(lambda form: form.entropy)
@each_dtype
@each_count
def test_entropy(form, dtype, count, path):
    arrays, wanted, *true = pairs_of_parameters(form, dtype, count // 3, "entropy")
    tensors = tensors_of(arrays, wanted)
    check(
        form.make(*tensors).entropy(), form.keywords, arrays, tensors, *true, bound=bound_of(dtype)
    )


@forms(lambda form: form.kl)
@each_dtype
@each_count
def test_kl(form, dtype, count, path):
    arrays, wanted, *true = pairs_of_parameters(form, dtype, count // 3, "kl")
    tensors, size = tensors_of(arrays, wanted), len(form.keywords)
    own = form.make(*tensors[:size])
    result = paddle.distribution.kl_divergence(own, form.make(*tensors[size:]))
    check(result, form.keywords * 2, arrays, tensors, *true, bound=bound_of(dtype))
    assert not own.kl_divergence(own).numpy().any()


@forms(lambda form: form.family in ("Beta", "Dirichlet"))
@each_dtype
def test_kl_where_one_class_has_nearly_all(form, dtype, path):
    own = [[3.7244236689690635, 2.8545115565549077e-06], [1e-9, 0.02], [3e7, 1e-3], [2, 2], [3, 2]]
    other = [[9446297.64398587, 8.51383749567212], [1e-3, 1e8], [9e7, 1e-3], [1, 5], [1e6, 1]]
    arrays = [array(each, dtype) for each in (own, other)]
    if form.family == "Beta":
        arrays = [column for each in arrays for column in each.T]
    wanted, size = range(len(arrays)), len(form.keywords)
    tensors = tensors_of(arrays, wanted)
    result = form.make(*tensors[:size]).kl_divergence(form.make(*tensors[size:]))
    true = truth(form.kl, arrays, wanted)
    check(result, form.keywords * 2, arrays, tensors, *true, bound=bound_of(dtype))


@each_dtype
def test_the_entropy_of_counts(dtype, path):
    trials, p = (
        np.array([0, 1, 7, 7, 7, 300, 10_000, 10_000]),
        array([0.3, 0.3, 0, 1, 0.5, 1e-6, 0.4, 1e-4], dtype),
    )

    def binomial(n, p):
        logs = (
            FORMS[1].log_prob(n, p, mpmath.mpf(k))
            for k in range(int(n) + 1)
            if abs(k - n * p) < 500
        )
        return -mpmath.fsum(mpmath.exp(each) * each for each in logs if each > -1000)

    leaf = tensor(p, grad=True)
    found = pn.distribution.Binomial(tensor(trials), leaf).entropy()
    assert ulps(numpy(found), truth(binomial, [trials, p])[0]).max() <= (
        8 if dtype == "float32" else 200
    )
    (slopes,) = truth(binomial, [trials[[1, 4, 5]], p[[1, 4, 5]]], [1])[1]
    np.testing.assert_allclose(paddle.grad(found, leaf)[0].numpy()[[1, 4, 5]], slopes, 1e-5, 1e-6)

    probs = np.array([[0.125, 0.375, 0.5], [0, 0.25, 0.75]])
    found = pn.distribution.Multinomial(30, tensor(probs * 4, dtype)).entropy()
    expected = [stats.multinomial(30, probs[0]).entropy(), stats.binom(30, 0.25).entropy()]
    np.testing.assert_allclose(found.numpy(), expected, 2e-7 if dtype == "float32" else 1e-13)


@each_dtype
def test_the_gradients_of_log_beta(dtype, path):
    arrays = list(array(sizes(np.random.default_rng(0), (2, 300)), dtype))
    arrays[0][:20] = arrays[1][:20]
    tensors = tensors_of(arrays, [0, 1])
    true = truth(lambda a, b: mpmath.log(mpmath.beta(a, b)), arrays, [0, 1])
    check(pn.log_beta(*tensors), "ab", arrays, tensors, *true)


def test_a_gradient_of_log_beta_that_overflows_is_infinite(path):
    a, b = (tensor(x, "float64", grad=True) for x in ([5e-324, 1e-310], [5e-324, 2e-310]))
    assert [x.tolist() for x in paddle.grad(pn.log_beta(a, b), [a, b])] == [[-np.inf] * 2] * 2


def test_the_edges_and_higher_derivatives_of_log_beta(path):
    a, b = (tensor(x, "float64", grad=True) for x in ([0, 2, -1, np.inf, 0.7], [1, 0, 2, 3, 20]))
    firsts = paddle.grad(pn.log_beta(a, b), [a, b], create_graph=True)
    assert [x.tolist()[:4] for x in firsts] == [[0] * 4] * 2
    seconds = [x.numpy() for x in paddle.grad(firsts[0], [a, b])]
    of_sum = float(mpmath.psi(1, 20.7))
    expected = [[0] * 4 + [float(mpmath.psi(1, 0.7)) - of_sum], [0] * 4 + [-of_sum]]
    np.testing.assert_allclose(seconds, expected, 1e-12)


@forms(lambda form: form.family in ("Gamma", "Beta", "Dirichlet", "Poisson", "NegativeBinomial"))
def test_half_types_give_float32(form, path):
    for dtype in "float16", "bfloat16":
        arrays = [
            x if x.dtype.kind == "i" else array(x.clip(0.02, 0.9), dtype)
            for x in form.arrays("float32", 20)
        ]
        if form.family == "Dirichlet":
            arrays[1][:] = [0.125, 0.125, 0.25, 0.5]
        *parameters, value = tensors_of(arrays, range(len(form.keywords)))
        result = form.make(*parameters).log_prob(value)
        assert result.dtype == paddle.float32
        pairs, _ = truth(form.log_prob, [x.astype("f8") for x in arrays])
        assert ulps(result.numpy(), pairs).max() <= 1
        assert paddle.grad(result, parameters[0])[0].dtype == parameters[0].dtype


def test_a_gamma_value_whose_product_with_the_rate_would_underflow(path):
    arrays = [np.array(each) for each in ([1e-3, 0.999, 1, 3], [1e-20] * 4, [3e-308] * 4)]
    tensors = tensors_of(arrays, [0, 1])
    result = pn.distribution.Gamma(*tensors[:2]).log_prob(tensors[2])
    check(result, "ab", arrays, tensors, *truth(FORMS[-3].log_prob, arrays, [0, 1]))


@pytest.mark.parametrize("concentration", [1e-3, 0.03, 0.5, 1, 1.9, 2.5, 7, 60, 3000, 1e5])
@each_dtype
def test_the_gradient_of_a_gamma_draw(concentration, dtype, path):
    paddle.seed(0)
    leaf, rate = (
        tensor([concentration] * 2000, dtype, grad=True),
        tensor([2.0] * 2000, dtype, grad=True),
    )
    draws = pn.distribution.Gamma(leaf, rate).rsample()
    by_a, by_rate = (x.numpy() for x in paddle.grad(draws, [leaf, rate]))
    x, a = draws.numpy().astype("f8"), mpmath.mpf(leaf[0].item())
    inside = np.flatnonzero(x > 1e4 * np.finfo(dtype).tiny)
    np.testing.assert_allclose(by_rate[inside], -x[inside] / 2, 1e-5)
    for i in inside[np.argsort(x[inside])][np.linspace(0, len(inside) - 1, 7).astype(int)]:
        with mpmath.workdps(40):
            unit = 2 * mpmath.mpf(x[i])

            def below(c, unit=unit):
                series = mpmath.hyp1f1(1, c + 1, unit, maxterms=10**6)
                return mpmath.exp(xlog(c, unit) - unit - mpmath.loggamma(c + 1)) * series

            slope = -mpmath.diff(below, a) / mpmath.exp(FORMS[-3].log_prob(a, 1, unit)) / 2
        assert by_a[i] == pytest.approx(float(slope), rel=1e-5, abs=0)
