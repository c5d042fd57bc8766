"""What the distributions of trials with two outcomes share."""

from paddle import Tensor

from .._elementwise.logarithmic import xlog1py
from ._base import Point
from ._formulas import kl_of_means, log
from ._parameters import PROBABILITY, REAL
from ._weights import Weight, complement, normalised, of_binary_logit, shares

RANGES = {"probs": PROBABILITY, "logits": REAL}


def weights(at: Point) -> tuple[Weight, Weight]:
    """Returns those of a success and of a failure."""
    if "logits" in at:
        return of_binary_logit(at.logits, is_precise=at.is_precise)
    return Weight(at.probs), complement(at.probs, is_precise=at.is_precise)


def chances(at: Point) -> list[Tensor]:
    """Returns the probabilities of a success and of a failure. Neither loses digits near 0."""
    return shares(weights(at))


def logit(at: Point) -> Tensor:
    return at.logits if "logits" in at else log(at.probs) - xlog1py(1.0, -at.probs)


def kl_of_a_trial(at: Point, of_other: Point) -> Tensor:
    own, other = (normalised(weights(x), is_precise=at.is_precise) for x in (at, of_other))
    return kl_of_means(own[0], other[0]) + kl_of_means(own[1], other[1])
