"""The entropy of counts with a given total, which is a sum over every count."""

import paddle
from paddle import Tensor

from .._compat.devices import read
from .._compat.mode import DYNAMIC, current_mode
from .._core.primitives import broadcast, where
from ._formulas import log_multinomial, log_poisson
from ._weights import Weight

MOST_TRIALS = 10_000


def entropy_of_counts(owner: str, trials: Tensor, probs: Tensor) -> Tensor:
    """`probs` has the classes on one more axis than `trials` has.

    The log-probability is a Poisson term for each class, less one for the total. The mean of each
    term is a sum over the count of its class, which is binomial.
    """
    if current_mode() is not DYNAMIC:
        raise NotImplementedError(f"{owner}.entropy() needs dynamic mode, or the default to_static")
    most = int(read(where(paddle.isnan(trials), 0.0, trials).detach()).max(initial=0))
    if most > MOST_TRIALS:
        raise NotImplementedError(
            f"{owner}.entropy(): 'total_count' may be at most {MOST_TRIALS:,}, not {most:,}"
        )
    counts = paddle.arange(most + 1, dtype="float64", device=trials.place)
    n, p, counts = broadcast(trials.detach()[..., None, None], probs[..., None], counts)
    is_beyond = counts > n
    counts = where(is_beyond, 0.0, counts)
    log_chance = log_multinomial([counts, n - counts], n, [Weight(p), Weight(1 - p)], False)
    is_impossible = is_beyond | (log_chance < -700)
    log_chance, term = (
        where(is_impossible, 0.0, x) for x in (log_chance, log_poisson(counts, Weight(n * p)))
    )
    of_total = log_poisson(trials.detach(), Weight(trials.detach()))
    return of_total - (paddle.exp(log_chance) * term).sum([-2, -1])
