"""Each recipe from bfloat16, against the plain formula in float64."""

import functools
import itertools
import math

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import array, numpy, tensor
from ..support.recipes import code_of, recipes

T, ROWS, CLASSES = 0.7, 6, 600
TOKENS = np.array([0, 7, 599, 7, 300, 42])
OFF_POLICY = [0, 0.1, -0.5, -0.5, 0.5, 0.5]  # Some of the ratios are then clipped.


def models(seed=0):
    rng = np.random.default_rng(seed)
    teacher = rng.normal(0, 3, (ROWS, CLASSES))
    return array(teacher, "bfloat16"), array(
        teacher + rng.normal(0, 0.5, teacher.shape), "bfloat16"
    )


def log_sum(x):
    top = x.max(-1, keepdims=True)
    return top + np.log(np.exp(x - top).sum(-1, keepdims=True))


def logs(x, temperature=T):
    return x.astype("f8") / temperature - log_sum(x.astype("f8") / temperature)


def kl(a, b):
    with np.errstate(invalid="ignore"):
        return np.where(a > -np.inf, np.exp(a) * (a - b), 0).sum(-1)


def at(rows, places):
    return np.take_along_axis(rows, places.reshape(len(rows), -1), -1)


def entropy(a):
    return -kl(a, 0)


def slopes(formula, x, step=1e-5):
    """Of a formula that treats each row alone, by central differences."""
    x = x.astype("f8")
    changes = [formula(x + each) - formula(x - each) for each in step * np.eye(x.shape[-1])]
    return np.stack(changes, -1) / (2 * step)


def padder(real, junk):
    """Makes tensors whose rows from `real` on hold junk, or a label that is no class."""

    def padded(x, grad=False):
        x = x.copy()
        x[real:] = {"i": -7, "b": True}.get(x.dtype.kind, junk)
        return tensor(x, grad=grad)

    return padded


def linear(x):
    """The same numbers as a LinearLogits."""
    return pn.LinearLogits(x, paddle.eye(x.shape[-1]))


def check(recipe, formula, x, *, atol=0.0, trained=None, takes_linear_logits=True):
    """With padding, and with no real token. Last comes the whole batch, which `trained` keeps."""
    values, gradient = formula(x.astype("f8")), slopes(formula, x)
    cases = [(*each, bool, False) for each in itertools.product([0, 4], [math.nan, -math.inf])]
    cases += [(4, math.nan, "i8", takes_linear_logits), (ROWS, 0, "i4", False)]
    for real, junk, of_mask, is_linear in cases:
        padded, is_real = padder(real, junk), (np.arange(ROWS) < real).astype(of_mask)
        if trained is not None:
            trained.clear_gradient()
        leaf = padded(x, grad=True)
        each = recipe(linear(leaf) if is_linear else leaf, padded, tensor(is_real))
        loss = recipes.mean_of_real(each, tensor(is_real))
        loss.backward()
        assert (each.dtype, leaf.grad.dtype) == (paddle.float32, paddle.bfloat16)
        np.testing.assert_allclose(numpy(each), values * is_real, 2e-5, atol)
        np.testing.assert_allclose(numpy(loss), numpy(each).sum() / max(real, 1), 1e-5)
        expected = gradient * is_real[:, None] / max(real, 1)
        errors = abs(numpy(leaf.grad).astype("f8") - expected)
        # Two gradients may each be rounded to bfloat16, and then their sum.
        assert (errors <= 2**-7 * abs(expected).max(-1, keepdims=True) + 1e-10).all()
        if trained is not None:
            assert np.isfinite(numpy(trained.grad)).all()
            assert numpy(trained.grad).any() == (real > 0)


def test_both_languages_have_the_same_code():
    assert code_of("recipes.md") == code_of("recipes.zh-CN.md")


@pytest.mark.parametrize("beta", [0, 0.1, 0.5, 1])
def test_distillation_between_vocabularies_padded_differently(beta, path):
    teacher, student = models()
    padded = np.pad(teacher, [(0, 0), (0, 40)], constant_values=30)

    def formula(x):
        p, q = logs(teacher[:, :590]), logs(x[:, :590])
        if beta in (0, 1):
            return T**2 * (kl(q, p) if beta else kl(p, q))
        mixture = np.logaddexp(p + math.log(beta), q + math.log(1 - beta))
        return T**2 * (beta * kl(p, mixture) + (1 - beta) * kl(q, mixture))

    check(
        lambda x, pad, real: recipes.distillation(pad(padded), x, beta, 590, T, real),
        formula,
        student,
        takes_linear_logits=False,
    )


def top_of(teacher, k=8):
    return np.argsort(-teacher.astype("f8"))[:, :k].copy()


def test_a_top_k_teacher(path):
    teacher, student = models()
    indices = top_of(teacher)
    values = at(teacher, indices)
    values[0, -1] = -np.inf
    check(
        lambda x, pad, real: recipes.top_k(pad(values), pad(indices), x, T, real),
        lambda x: kl(logs(values), at(logs(x), indices)),
        student,
    )


@pytest.mark.parametrize("confident", ["neither", "student", "both"])
def test_a_top_k_teacher_with_a_class_for_the_rest(confident, path):
    teacher, student = models()
    indices = top_of(teacher)
    for x in {"neither": [], "student": [student], "both": [teacher, student]}[confident]:
        np.put_along_axis(x, indices[:, :1], 60, -1)
    is_other = np.ones(teacher.shape, bool)
    np.put_along_axis(is_other, indices, False, -1)

    def lumped(x):
        return np.hstack([at(logs(x), indices), log_sum(np.where(is_other, logs(x), -np.inf))])

    log_p = at(logs(teacher), indices).astype("f4")
    check(
        lambda x, pad, real: recipes.top_k_and_the_rest(pad(log_p), pad(indices), x, T, real),
        lambda x: kl(lumped(teacher), lumped(x)),
        student,
        atol=1e-6,  # the teacher's rest is known only to float32's precision of 1
    )


@pytest.mark.parametrize(("index", "value"), [(0, -1e9), (-100, 0), (-100, -1e9)])
def test_a_top_k_teacher_with_fewer_entries_than_k(index, value, path):
    teacher, student = models()
    teacher[0, 0], student[:, 0] = 20, 9  # The class that pads is a real entry, and a probable one.
    indices = top_of(teacher, 5)
    is_other = np.ones(teacher.shape, bool)
    np.put_along_axis(is_other, indices, False, -1)

    def lumped(x):
        return np.hstack([at(logs(x), indices), log_sum(np.where(is_other, logs(x), -np.inf))])

    def entries(pad, values):
        pairs = [(values, value), (indices, index)]
        return [pad(np.pad(x, [(0, 0), (0, 3)], constant_values=each)) for x, each in pairs]

    values, log_p = at(teacher, indices), at(logs(teacher), indices).astype("f4")
    check(
        lambda x, pad, real: recipes.top_k(*entries(pad, values), x, T, real),
        lambda x: kl(logs(values), at(logs(x), indices)),
        student,
    )
    check(
        lambda x, pad, real: recipes.top_k_and_the_rest(*entries(pad, log_p), x, T, real),
        lambda x: kl(lumped(teacher), lumped(x)),
        student,
        atol=1e-6,
    )


def test_a_teacher_given_as_probabilities_with_zeros(path):
    p, (_, student) = np.tile(np.float32([0, 0.25, 0.75]), (ROWS, 1)), models()
    student, leaf = student[:, :3].copy(), tensor(p, grad=True)
    with np.errstate(divide="ignore"):
        log_p = np.log(p.astype("f8"))
    check(
        lambda x, pad, real: recipes.from_probabilities(leaf + pad(p * 0), x, real),
        lambda x: kl(log_p, logs(x, 1)),
        student,
        trained=leaf,
    )
    slope = log_p - logs(student, 1) - kl(log_p, logs(student, 1))[:, None]
    np.testing.assert_allclose(numpy(leaf.grad), np.where(p > 0, slope, 0) / ROWS, 1e-4, 1e-6)


def grpo(reference, tokens, old, advantages, exact, x):
    own, other = (at(logs(each), tokens)[:, 0] for each in (x, reference))
    ratio, d = np.exp(own - old), other - own
    gain = np.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)
    penalty = kl(logs(x), logs(reference)) if exact else np.expm1(d) - d
    return 0.04 * penalty - gain - 0.01 * entropy(logs(x))


@pytest.mark.parametrize("exact", [False, True])
def test_grpo(exact, path):
    reference, policy = models()
    tokens, advantages = top_of(policy, 2)[:, 1].copy(), np.float32([1, -1, 2, -2, 1, -1])
    old = (at(logs(policy), tokens)[:, 0] + OFF_POLICY).astype("f4")
    formula = functools.partial(grpo, reference, tokens, old, advantages, exact)
    given = [reference, tokens, old, advantages]
    check(lambda x, pad, real: recipes.grpo(x, *map(pad, given), T, real, exact), formula, policy)


def head_of(seed, features, padding=0):
    """bfloat16 hidden states and a float32 weight, whose product is then in float32."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(0, 3 / features**0.5, (features, CLASSES + padding)).astype("f4")
    return array(rng.normal(size=(ROWS, features)), "bfloat16"), weight


def test_distillation_from_hidden_states(path):
    (other, of_teacher), (hidden, weight) = head_of(0, 8, 40), head_of(1, 4, 8)
    trained = tensor(weight, grad=True)

    def recipe(x, pad, real):
        teacher = pad(other), tensor(of_teacher.T), None, True
        return recipes.distillation_from_hidden_states(teacher, (x, trained), CLASSES, T, real)

    p = logs(other.astype("f8") @ of_teacher[:, :CLASSES])
    check(
        recipe,
        lambda x: T**2 * kl(p, logs(x @ weight[:, :CLASSES])),
        hidden,
        trained=trained,
        takes_linear_logits=False,
    )


@pytest.mark.parametrize("exact", [False, True])
def test_grpo_from_hidden_states(exact, path):
    (other, of_reference), (hidden, weight) = head_of(0, 8), head_of(1, 4)
    reference, advantages = other.astype("f8") @ of_reference, np.float32([1, -1, 2, -2, 1, -1])
    old = (at(logs(hidden.astype("f8") @ weight), TOKENS)[:, 0] + OFF_POLICY).astype("f4")
    trained = tensor(weight, grad=True)

    def recipe(x, pad, real):
        heads = (x, trained), (pad(other), tensor(of_reference))
        given = map(pad, [TOKENS, old, advantages])
        return recipes.grpo_from_hidden_states(*heads, *given, T, real, exact=exact)

    formula = functools.partial(grpo, reference, TOKENS, old, advantages, exact)
    check(recipe, lambda x: formula(x @ weight), hidden, trained=trained, takes_linear_logits=False)


each_form = pytest.mark.parametrize("form", [lambda x: x, linear], ids=["tensor", "LinearLogits"])


@each_form
def test_grpo_with_an_advantage_for_each_sequence_and_the_policy_as_the_sampler(form, path):
    (reference, policy), tokens = models(), TOKENS.reshape(2, 3)
    old, advantages = at(logs(policy), TOKENS)[:, 0], np.float32([1, -2])
    leaf = tensor(policy.reshape(2, 3, -1), "float32", grad=True)
    with_history = pn.log_prob_from_logits(leaf, tensor(tokens), temperature=T)
    given = tensor(reference.reshape(2, 3, -1)), tensor(tokens), with_history, tensor(advantages)
    recipes.grpo(form(leaf), *given, T, paddle.ones([2, 3], "int64")).sum().backward()
    formula = functools.partial(grpo, reference, TOKENS, old, advantages.repeat(3), False)
    np.testing.assert_allclose(leaf.grad.flatten(0, 1).numpy(), slopes(formula, policy), 1e-4, 1e-6)


@each_form
def test_dpo(form, path):
    (reference, policy), is_real = models(), np.array([0, 1, 1, 1, 1, 0])
    gains = at(logs(policy, 1) - logs(reference, 1), TOKENS)[:, 0] * is_real
    margin = 0.1 * (gains[:3].sum() - gains[3:].sum())
    leaf, other = (
        tensor(np.where(is_real[:, None], x, np.nan).reshape(2, 1, 3, -1), "bfloat16", grad=True)
        for x in (policy, reference)
    )
    tokens, mask = (tensor(x.reshape(2, 1, 3)) for x in (TOKENS, is_real))
    loss = recipes.dpo(form(leaf), form(other), tokens, 0.1, mask)
    loss.sum().backward()
    np.testing.assert_allclose(loss.numpy(), [np.log1p(np.exp(-margin))], 1e-5)
    factors = 0.1 / (1 + np.exp(margin)) * np.repeat([1, -1], 3) * is_real
    expected = factors[:, None] * (np.exp(logs(policy, 1)) - np.eye(CLASSES)[TOKENS])
    np.testing.assert_allclose(numpy(leaf.grad).astype("f8").reshape(ROWS, -1), expected, 2**-7)
    assert other.grad is None


@each_form
def test_token_accuracy_and_a_stored_teacher(form, path):
    logits = np.random.default_rng(0).normal(size=(ROWS, CLASSES)).astype("f4")
    logits[5], best = np.nan, top_of(logits)
    labels = tensor([9, best[0, 0], -100, best[2, 1], best[3, 0], best[4, 0]])
    given, is_real = form(tensor(logits, grad=True)), tensor([1, 1, 1, 1, 1, 0])
    assert recipes.token_accuracy(given, labels, is_real).item() == pytest.approx(2 / 3)

    log_p, indices = recipes.stored_teacher(given, 8, T, is_real)
    assert indices.tolist() == [*best[:5].tolist(), [-100] * 8]
    np.testing.assert_allclose(log_p.numpy()[:5], at(logs(logits), best)[:5], 1e-5)
    for loss in (
        recipes.top_k_and_the_rest(log_p, indices, given, T, is_real),
        recipes.top_k(log_p * T, indices, given, T, is_real)
        + pn.logsumexp(log_p, -1) * is_real.astype("float32"),
    ):
        np.testing.assert_allclose(loss.numpy(), 0, atol=1e-5)


def test_arcface(path):
    embeddings, centres = head_of(0, 16)
    trained = tensor(centres.T, grad=True)

    def formula(x):
        cosines = x @ centres / np.linalg.norm(x, axis=1)[:, None] / np.linalg.norm(centres, axis=0)
        angles = np.arccos(cosines) + 0.5 * np.eye(CLASSES)[TOKENS]
        return -at(logs(np.cos(angles), 1 / 64), TOKENS)[:, 0]

    def recipe(x, pad, real):
        return recipes.arcface(x, trained, pad(TOKENS), real)

    check(recipe, formula, embeddings, trained=trained, takes_linear_logits=False)


@pytest.mark.parametrize("from_hidden_states", [False, True])
@pytest.mark.parametrize("junk", [math.nan, -math.inf])
@pytest.mark.parametrize(
    ("is_real", "predicting"),
    [([1, 1, 1, 1, 0, 0], [1, 2]), ([0, 0, 1, 1, 1, 1], [2, 3, 4]), ([0] * ROWS, [])],
    ids=["right", "left", "no real token"],
)
def test_fine_tuning(is_real, predicting, junk, from_hidden_states, path):
    (_, logits), is_real, labels = models(), np.array(is_real, bool), TOKENS.copy()
    labels[1], count = -100, max(len(predicting), 1)  # The second token ends the prompt.

    def formula(x):
        hard, smooth = at(logs(x, 1), np.roll(TOKENS, -1))[:, 0], logs(x, 1).mean(-1)
        each = 1e-4 * log_sum(x)[:, 0] ** 2 - 0.9 * hard - 0.1 * smooth
        return each * np.isin(range(ROWS), predicting) / count

    leaf = tensor(np.where(is_real[:, None], logits, junk)[None], "bfloat16", grad=True)
    given = tensor(labels[None]), tensor(is_real[None].astype("i8"))
    if from_hidden_states:
        loss = recipes.fine_tuning_from_hidden_states(leaf, paddle.eye(CLASSES), *given)
    else:
        loss = recipes.fine_tuning(leaf, *given)
    loss.backward()
    assert loss.item() == pytest.approx(formula(logits.astype("f8")).sum(), 2e-5, 0)
    np.testing.assert_allclose(
        numpy(leaf.grad)[0].astype("f8"), slopes(formula, logits), 2**-7, 1e-9
    )


def test_the_tensor_parallel_recipe_on_one_rank(path):
    teacher, student = models()
    check(
        lambda x, pad, real: recipes.tensor_parallel(pad(teacher), x, pad(TOKENS), T, real, None),
        lambda x: T**2 * kl(logs(teacher), logs(x)) - at(logs(x, 1), TOKENS)[:, 0],
        student,
    )


def test_masked_actions(path):
    _, logits = models()
    is_forbidden = np.arange(CLASSES) % 7 > 0
    actions = TOKENS // 7 * 7

    def recipe(x, pad, real):
        log_prob, spread = recipes.masked_actions(x, tensor(is_forbidden), pad(actions), T, real)
        return spread - log_prob

    def formula(x):
        own = logs(np.where(is_forbidden, -np.inf, x))
        return entropy(own) - at(own, actions)[:, 0]

    check(recipe, formula, logits, takes_linear_logits=False)


def test_the_lowest_number_is_no_mask_as_the_page_warns(path):
    masked = paddle.to_tensor([0, np.finfo("f4").min], "float32")
    cast = tensor(numpy(masked), "bfloat16")
    assert pn.kl_from_logits(masked, cast).item() == math.inf


def test_a_learned_temperature(path):
    teacher, student = models()
    temperature = tensor(T, "float32", grad=True)
    top = np.where(teacher < at(teacher, top_of(teacher))[:, -1:], -np.inf, teacher.astype("f8"))

    def formula(x, t=T):
        return kl(logs(top, t), logs(x, t))

    check(
        lambda x, pad, real: recipes.learned_temperature(pad(teacher), x, temperature, 8, real),
        formula,
        student,
        trained=temperature,
        takes_linear_logits=False,
    )
    slope = (formula(student, T + 1e-6) - formula(student, T - 1e-6)).mean() / 2e-6
    assert temperature.grad.item() == pytest.approx(slope, 1e-3)


def test_rare_positive_labels(path):
    teacher, logits = models()
    target = (teacher.astype("f4") / 4).clip(0, 1)

    def formula(x):
        return (3 * target * np.logaddexp(0, -x) + (1 - target) * np.logaddexp(0, x)).sum(-1)

    check(
        lambda x, pad, real: recipes.weighted_binary(x, pad(target), 3.0, real),
        formula,
        logits,
        takes_linear_logits=False,
    )
