"""Shapes and meanings against torch.distributions."""

import numpy as np
import paddle
import pytest

from paddle_numerics import distribution

from ..support.arrays import tensor
from .forms import FORMS, Form

pytestmark = pytest.mark.peers

SHARED = [
    *(form for form in FORMS if not {"mean", "log_rate"} & set(form.keywords)),
    *(Form("Categorical", (keyword,), None, None) for keyword in ("probs", "logits")),
]
ATTRIBUTES = (
    "mean variance mode probs logits rate total_count concentration concentration1 concentration0"
)


def outcome(call):
    try:
        return np.asarray(call())
    except NotImplementedError:
        return None


@pytest.mark.parametrize("form", SHARED, ids=str)
@pytest.mark.parametrize("shapes", [[(), ()], [(3, 1), (5,)], [(1,), (2, 1, 5)]], ids=str)
def test_everything_that_both_have(form, shapes):
    import torch

    rng = np.random.default_rng(0)
    classes = (4,) * (form.family in ("Categorical", "Multinomial", "Dirichlet"))
    trials = rng.integers(1, 9, shapes[0]).astype("f8")

    def pair():
        arrays = [
            trials
            if form.is_count(i)
            else rng.uniform(0.1, 0.9 if name == "probs" else 2.5, shape + classes)
            for i, (name, shape) in enumerate(zip(form.keywords, shapes, strict=False))
        ]
        fixed = {"total_count": 6} if form.family == "Multinomial" else {}
        return [
            getattr(module, form.family)(
                **dict(zip(form.keywords, map(convert, arrays), strict=True)), **fixed
            )
            for module, convert in ((distribution, tensor), (torch.distributions, torch.tensor))
        ]

    (ours, theirs), (our_other, their_other) = pair(), pair()
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert ours.has_rsample == theirs.has_rsample
    assert tuple(ours.sample([2, 1]).shape) == theirs.sample((2, 1)).shape

    values = [theirs.sample(shape) for shape in ((), (2,), (3, 2))]
    if theirs.batch_shape[-1:] == (1,):  # The value broadcasts the batch.
        values.append(
            values[1].movedim(0, len(theirs.batch_shape) - 1).squeeze(len(theirs.batch_shape))
        )
    calls = [
        (lambda x=x: ours.log_prob(tensor(x.numpy())), lambda x=x: theirs.log_prob(x))
        for x in values
    ]
    calls += [
        (ours.entropy, theirs.entropy),
        (
            lambda: paddle.distribution.kl_divergence(ours, our_other),
            lambda: torch.distributions.kl_divergence(theirs, their_other),
        ),
    ]
    for name in ATTRIBUTES.split():
        if name in dir(theirs) and (name != "mode" or form.family != "Multinomial"):
            calls.append([lambda x=x, name=name: getattr(x, name) for x in (ours, theirs)])
    for found, expected in (map(outcome, each) for each in calls):
        # PyTorch has no entropy for a Binomial whose counts differ.
        assert (found is None) == (expected is None) or (form.family, expected) == (
            "Binomial",
            None,
        )
        if expected is not None:
            assert found.shape == expected.shape
            # PyTorch takes the entropy of a Multinomial partly in float32.
            np.testing.assert_allclose(
                found, expected, 1e-5 if form.family == "Multinomial" else 1e-10, 1e-13
            )
