"""The kinds of rows that trainers have. It needs only NumPy."""

from typing import NamedTuple

import numpy as np

VOCABULARY = (128, 50_257)


class Kind(NamedTuple):
    """A teacher's rows and a student's, which differ by noise."""

    lead: tuple[float, float] | None  # of one class over all the others: from, and to
    temperature: float
    noise: float = 1.0
    agree: bool = True  # on the class that leads
    filled_with: float | None = None


PLAIN = Kind(None, 0.7)
# A trained model is sure of some tokens and unsure of others.
PEAKED = Kind((0, 15), 0.7)
HARD = {
    "a lead of 10 at a temperature of 0.1": Kind((10, 10), 0.1),
    "a lead of 30 at 0.1": Kind((30, 30), 0.1),
    "a lead of 25 at 0.3": Kind((25, 25), 0.3),
    "a lead of 30 at 1": Kind((30, 30), 1.0),
    "peaked rows that disagree": Kind((12, 12), 1.0, agree=False),
    "the same at 0.1": Kind((12, 12), 0.1, agree=False),
    "identical rows": Kind((0, 15), 0.7, noise=0),
    "only -inf": Kind(None, 0.7, filled_with=-np.inf),
    "NaN": Kind(None, 0.7, filled_with=np.nan),
}


def pair_of(kind: Kind, shape: tuple[int, ...]) -> list[np.ndarray]:
    """In float32, with the classes on axis 1."""
    rng = np.random.default_rng(0)
    p = rng.standard_normal(shape, "f4") * 3
    q = p + rng.standard_normal(shape, "f4") * kind.noise
    if kind.filled_with is not None:
        p[...] = q[...] = kind.filled_with
    if kind.lead:
        of_rows = (shape[0], 1, *shape[2:])
        leader, lead = rng.integers(shape[1], size=of_rows), rng.uniform(*kind.lead, of_rows)
        for x in (p, q):
            np.put_along_axis(x, leader, x.max(1, keepdims=True) + lead, 1)
            leader = leader if kind.agree else (leader + 1) % shape[1]
    return [p, q]
