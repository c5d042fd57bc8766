"""Inside training code: graphs, saved models, mixed precision, and whole models."""

import numpy as np
import paddle
import pytest
from paddle.distribution import AffineTransform, Independent, TransformedDistribution, kl_divergence
from paddle.static import InputSpec
from scipy import stats

import paddle_numerics as pn
from paddle_numerics.distribution import Bernoulli, Beta, Categorical, Dirichlet, Gamma, Poisson

from ..programs.serve import predict
from ..support.arrays import numpy, tensor
from ..support.gpu_habits import autocast
from ..support.modes import ast, sot, static
from ..support.peak_memory import peak_of
from .forms import FORMS, each_form, forms, gradient_errors, hard_log_probs, tensors_of, truth, ulps


def columns_of(arrays):
    """One matrix holds all the operands, as the runners of graphs take at most two."""
    ends = np.cumsum([0, *(x[0].size for x in arrays)]).tolist()
    spans = [
        slice(a, b) if x.ndim > 1 else a for x, a, b in zip(arrays, ends, ends[1:], strict=False)
    ]
    return np.column_stack(arrays).astype("f8"), spans


@each_form
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("run", [static, ast, sot])
@pytest.mark.quick_graphs(mode="static", dtype="float32", path="native")
def test_log_prob_in_a_graph(form, dtype, run, path):
    arrays, wanted, pairs, gradients = hard_log_probs(form, dtype, 300)
    matrix, spans = columns_of(arrays)
    dtypes = [x.dtype.name for x in arrays]

    def function(x):
        operands = [x[:, span].astype(each) for span, each in zip(spans, dtypes)]  # noqa: B905
        return form.make(*operands[:-1]).log_prob(operands[-1])

    result, found = run(function, [matrix], np.ones(len(matrix), dtype))
    assert ulps(result, pairs).max() <= (8 if dtype == "float32" else 64)
    for index, true in zip(wanted, gradients, strict=True):
        errors = gradient_errors(
            form.keywords[index], arrays[index], tensor(found[:, spans[index]]), true
        )
        assert errors.max() <= (1e-5 if dtype == "float32" else 1e-11)


def _of_categoricals(x, k, size):
    first, other = Categorical(logits=x), Categorical(probs=size)
    picked = first.log_prob(k[:, 0]) + other.log_prob(k.T[:2]).sum(0)
    return picked + kl_divergence(first, other) + first.entropy()


def _of_poissons(x, k, size):
    return Poisson(log_rate=x).log_prob(k) + Poisson(size).kl_divergence(Poisson(2.0))


def _of_shares(x, k, size):
    binary = Bernoulli(logits=x).entropy() + Beta(size, 2).log_prob(paddle.nn.functional.sigmoid(x))
    return binary + Gamma(size, 3).entropy() + 0 * k.astype("float32")


def _of_many_classes(x, k, size):
    return Dirichlet(size).entropy() + pn.distribution.Multinomial(logits=x).log_prob(k)


def _of_spread_counts(x, k, size):
    return pn.distribution.NegativeBinomial(2.5, mean=size).log_prob(k) + pn.log_beta(size, 2)


RESULTS = [_of_categoricals, _of_poissons, _of_shares, _of_many_classes, _of_spread_counts]


class Everything(paddle.nn.Layer):
    """Gives five results, or a `part` of them."""

    def __init__(self, part=range(5)):
        super().__init__()
        self.chosen = [RESULTS[index] for index in part]

    def forward(self, x, k):
        size = pn.softplus(x)
        return [result(x, k, size) for result in self.chosen]


def everything(x, k):
    size, share = np.logaddexp(0, x), 1 / (1 + np.exp(-x))
    p, q = (each / each.sum(-1, keepdims=True) for each in (np.exp(x), size))
    picked = np.log(
        [np.take_along_axis(a, k[:, [i]], 1)[:, 0] for a, i in ((p, 0), (q, 0), (q, 1))]
    )
    return [
        picked.sum(0) - (p * np.log(q)).sum(-1),
        stats.poisson.logpmf(k, np.exp(x)) + size * np.log(size / 2) - size + 2,
        stats.bernoulli.entropy(share)
        + stats.beta.logpdf(share, size, 2)
        + stats.gamma.entropy(size, scale=1 / 3),
        [
            stats.dirichlet.entropy(a) + stats.multinomial.logpmf(c, c.sum(), b)
            for a, b, c in zip(size, p, k, strict=True)
        ],
        stats.nbinom.logpmf(k, 2.5, 2.5 / (2.5 + size)) - np.log(size * (size + 1)),
    ]


def inputs_of_everything():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(5, 3)).astype("f4"), rng.integers(3, size=(5, 3))]


def save_everything(folder, part=range(5)):
    specs = [InputSpec([None, None], "float32", "x"), InputSpec([None, None], "int64", "y")]
    paddle.jit.save(Everything(part), str(folder / "model"), specs)


def check_everything(results, part=range(5)):
    x, k = inputs_of_everything()
    expected = everything(x.astype("f8"), k)
    for found, index in zip(results, part, strict=True):
        np.testing.assert_allclose(found, expected[index], 1e-5, 1e-5)


# Paddle takes minutes to prepare a large portable graph, so each result has a model of its own.
PORTABLE_PARTS = [pytest.param([i], marks=[pytest.mark.exhaustive] * (i > 1)) for i in range(5)]


@pytest.mark.slow
@pytest.mark.parametrize("part", [range(5), *PORTABLE_PARTS], ids=str)
def test_a_saved_model_with_unknown_extents(part, tmp_path):
    with pn.backend("native" if part[1:] else "auto"):
        save_everything(tmp_path, part)
    x, k = inputs_of_everything()
    loaded, leaf = paddle.jit.load(str(tmp_path / "model")), tensor(x, grad=True)
    loaded.train()
    results = paddle.utils.flatten(loaded(leaf, tensor(k)))
    check_everything([each.numpy() for each in results], part)
    sum(each.sum() for each in results).backward()

    def total(point):
        expected = everything(point, k)
        return sum(np.sum(expected[index]) for index in part)

    steps = np.eye(15).reshape(15, 5, 3) * 1e-6
    slopes = [(total(x + step) - total(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(leaf.grad.numpy().ravel(), slopes, 1e-4, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("part", PORTABLE_PARTS, ids=str)
def test_the_predictor_serves_the_portable_model(part, tmp_path):
    """test_saving.py serves the native one."""
    save_everything(tmp_path, part)
    check_everything(predict(tmp_path / "model", inputs_of_everything()), part)


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision_changes_nothing(level, path):
    x, k = map(tensor, inputs_of_everything())
    made = [Poisson(log_rate=x), Gamma(x.exp(), 2.0), Bernoulli(logits=x)]

    def results():
        return [numpy(y) for each in made for y in (each.log_prob(k), each.prob(k), each.mean)]

    with autocast(level):
        found = results()
    np.testing.assert_array_equal(found, results())


def test_draws_under_the_default_to_static(path):
    def function(x):
        return Gamma(x * 2, 1.0).rsample([3]).sum() + Categorical(logits=x).sample().astype(
            "float32"
        )

    paddle.seed(0)
    expected = function(leaf := tensor([1, 2], "float32", grad=True))
    paddle.seed(0)
    found = paddle.jit.to_static(function, backend=None)(leaf)
    found.backward()
    assert found.item() == pytest.approx(expected.item())
    np.testing.assert_allclose(leaf.grad.numpy(), paddle.grad(expected, leaf)[0].numpy())


@each_form
def test_second_derivatives_are_right_or_raise(form, path):
    arrays = [x.astype("f8") if x.dtype.kind == "i" else x for x in form.arrays("float64", 3)]
    index = len(form.keywords) - 1
    arrays[index] = np.random.default_rng(0).uniform(0.2, 0.8, arrays[index].shape)
    arrays[-1] = arrays[-1].clip(max=1) if form.is_count(index + 1) else arrays[-1]

    def slope(x, *, create_graph=False):
        *parameters, value = tensors_of([*arrays[:index], x, arrays[-1]], [index])
        result = form.make(*parameters).log_prob(value)
        return paddle.grad(result, parameters[-1], create_graph=create_graph)[0], parameters[-1]

    try:
        (found,) = paddle.grad(*slope(arrays[index], create_graph=True))
    except (RuntimeError, NotImplementedError, OSError):
        assert form.family not in ("Bernoulli", "Poisson")
        return
    above, below = (slope(arrays[index] + step)[0].numpy() for step in (1e-6, -1e-6))
    np.testing.assert_allclose(found.numpy(), (above - below) / 2e-6, 1e-5, 1e-8 * abs(above).max())


@pytest.mark.parametrize("keyword", ["probs", "logits"])
def test_the_second_derivatives_of_a_categorical(keyword, path):
    x = np.array([0, 0.5, 1.5])
    leaf = tensor(x, grad=True)
    (first,) = paddle.grad(Categorical(**{keyword: leaf}).log_prob(1), leaf, create_graph=True)
    p = np.exp(x) / np.exp(x).sum()
    expected = p[1] * (p - [0, 1, 0]) if keyword == "logits" else [0.25, 0.25 - 4, 0.25]
    np.testing.assert_allclose(paddle.grad(first[1], leaf)[0].numpy(), expected, 1e-12)


@forms(lambda form: len(form.keywords) == 2)
def test_one_fixed_parameter_and_one_object_for_several_steps(form, path):
    """Paddle's own classes crash in the first, and keep stale numbers in the second."""
    arrays = [x[:1].copy() for x in form.arrays("float64", 1)]
    arrays[1][:] = 0.25
    fixed, leaf, value = tensors_of(arrays, [1])
    made = form.make(fixed.item(), leaf)
    for _ in range(2):
        leaf.clear_gradient()
        made.log_prob(value.expand([3, 1])).sum().backward()
        np.testing.assert_allclose(
            leaf.grad.numpy(), 3 * truth(form.log_prob, arrays, [1])[1][0], 1e-9
        )
        arrays[1] += 0.25
        leaf.set_value(arrays[1])


def test_a_categorical_scores_a_vocabulary_without_its_softmax(native):
    logits, labels = paddle.ones([64, 200_000], "bfloat16"), paddle.zeros([3, 64], "int64")
    Categorical(logits=logits[:1]).log_prob(0)
    assert peak_of(lambda: Categorical(logits=logits).log_prob(labels)) < logits.size / 2


def test_a_policy_gradient_with_masked_actions(path):
    paddle.seed(0)
    rewards, is_forbidden = (
        tensor([[0, 1, 0, 9], [1, 0, 9, 0]], "float32"),
        tensor([[0, 0, 0, 1], [0, 0, 1, 0]], "bool"),
    )
    logits = paddle.create_parameter([2, 4], "float32", is_bias=True)
    optimizer = paddle.optimizer.Adam(0.2, parameters=[logits])
    for _ in range(40):
        policy = Categorical(logits=logits.masked_fill(is_forbidden, -np.inf))
        actions = policy.sample([16])
        gains = paddle.take_along_axis(rewards, actions.T, 1).T
        assert gains.max() <= 1
        (
            -(policy.log_prob(actions) * (gains - gains.mean(0))).mean()
            - 0.01 * policy.entropy().mean()
        ).backward()
        optimizer.step(), optimizer.clear_grad()
    assert policy.mode.tolist() == [1, 0]
    assert policy.probs.max(-1).min() > 0.9


@pytest.mark.parametrize("latent", ["Beta", "Dirichlet"])
def test_a_variational_posterior_finds_the_conjugate_one(latent, path):
    """It is a VAE whose decoder is fixed: the latent shares are the probabilities of the counts."""
    paddle.seed(0)
    counts = tensor([[9, 1], [2, 5]], "float32")
    encoder = paddle.nn.Linear(2, 2, paddle.nn.initializer.Constant(0.1))
    optimizer = paddle.optimizer.Adam(0.1, parameters=encoder.parameters())
    for step in range(120):
        optimizer.set_lr(0.1 * (1 - step / 120))
        sizes = pn.softplus(encoder(counts))
        if latent == "Beta":
            posterior, prior = Beta(*sizes.unbind(-1)), Beta(1, 1)
            decoded = pn.distribution.Binomial(counts.sum(-1), posterior.rsample([128])).log_prob(
                counts[:, 0]
            )
        else:
            posterior, prior = Dirichlet(sizes), Dirichlet([1, 1])
            decoded = pn.distribution.Multinomial(probs=posterior.rsample([128])).log_prob(counts)
        (kl_divergence(posterior, prior).sum() - decoded.mean(0).sum()).backward()
        optimizer.step(), optimizer.clear_grad()
    np.testing.assert_allclose(sizes.numpy(), counts.numpy() + 1, 0.15)


def test_paddles_wrappers_take_ours(path):
    a = np.array([[0.5, 2, 3], [1, 1, 7]])
    leaf = tensor(a, grad=True)
    rows = Independent(Gamma(leaf, 2), 1)
    assert (rows.batch_shape, rows.sample([4]).shape) == ((2,), [4, 2, 3])
    np.testing.assert_allclose(
        rows.log_prob(leaf.detach()).numpy(), stats.gamma.logpdf(a, a, scale=0.5).sum(-1)
    )
    np.testing.assert_allclose(rows.entropy().numpy(), stats.gamma.entropy(a, scale=0.5).sum(-1))

    action = TransformedDistribution(Beta(leaf, 2), [AffineTransform(*map(tensor, (-1.0, 2.0)))])
    draws = action.rsample([4])
    np.testing.assert_allclose(
        action.log_prob(draws).numpy(), stats.beta.logpdf(draws.numpy(), a, 2, -1, 2), 1e-6
    )
    assert (paddle.grad(draws.sum(), leaf)[0].numpy() > 0).all()


@pytest.mark.device
def test_no_call_waits_for_the_device(path):
    from ..stand_in.bindings import meters

    given = [tensors_of(form.arrays("float64", 3), [len(form.keywords) - 1]) for form in FORMS]
    x, k = tensor(inputs_of_everything()[0], grad=True), tensor(inputs_of_everything()[1])
    waits = meters().waits
    for form, (*parameters, value) in zip(FORMS, given, strict=True):
        form.make(*parameters).log_prob(value).sum().backward()
    sum(each.sum() for each in Everything()(x, k)).backward()
    assert meters().waits == waits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "backend"),
    [*((each, "native") for each in pn.distribution.__all__), ("Poisson", "auto")],
)
def test_the_predictor_overwrites_nothing_at_known_extents(family, backend, tmp_path):
    def model(x, k):
        # oneDNN computes these, and they are used again afterwards.
        x, k = x + x, k + k
        first = {"Binomial": [9], "NegativeBinomial": [k + x], "Gamma": [k + x], "Beta": [k + x]}
        name = {"Poisson": "rate", "Gamma": "rate", "Beta": "beta", "Dirichlet": "concentration"}
        made = getattr(pn.distribution, family)(
            *first.get(family, []), **{name.get(family, "probs"): x}
        )
        value = {"Beta": x * x, "Bernoulli": x * x, "Dirichlet": paddle.nn.functional.softmax(k)}
        log_prob = made.log_prob(value.get(family, k[:, 0] if family == "Categorical" else k))
        return [
            log_prob,
            made.probs if family in ("Categorical", "Multinomial") else made.variance,
            x * k,
        ]

    rng = np.random.default_rng(0)
    inputs = [
        rng.uniform(0.05, 0.45, (4, 3)).astype("f4"),
        np.arange(12, dtype="f4").reshape(4, 3) % 5 / 2,
    ]
    specs = [InputSpec([4, 3], name=name) for name in "xy"]
    with pn.backend(backend):
        paddle.jit.save(
            paddle.jit.to_static(model, full_graph=True), str(tmp_path / "model"), specs
        )
    expected = model(*map(tensor, inputs))
    for found, each in zip(predict(tmp_path / "model", inputs), expected, strict=True):
        np.testing.assert_allclose(found, each.numpy(), 1e-5)
