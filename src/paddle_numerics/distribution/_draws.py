"""Random draws in dynamic mode, from float64 parameters that are in range."""

import paddle
from paddle import Tensor

from .._compat.devices import read
from .._compat.dtypes import FORMATS
from .._core import own_gradient
from .._core.primitives import is_zero, number, where
from .._logits.functions import log_softmax
from ._gamma_slope import slope_of_log

# Paddle's Poisson draws hang at large rates on a CPU, and are only nearly right on a GPU.
_HIGHEST_PLAIN_RATE = 1000.0
_HIGHEST_RATE, _MOST_TRIALS = 1e18, 1e9


def require_no_nan(owner: str, name: str, probs: Tensor) -> None:
    if read(paddle.isnan(probs).any()):
        raise ValueError(f"{owner}.sample(): '{name}' gives a row no finite, positive weight")


def uniform(like: Tensor) -> Tensor:
    """Returns numbers from 0 to just below 1."""
    # Paddle 3.2's rand takes no device.
    draws = paddle.empty(like.shape, "float64", device=like.place)
    return draws.uniform_(0.0, 1.0).clip(max=1 - 2.0**-53) if like.size else draws


def categorical(probs: Tensor, count: int) -> Tensor:
    """Returns `count` classes for each row of a matrix."""
    if not (count and len(probs)):
        return paddle.zeros([len(probs), count], "int64", device=probs.place)
    so_far = probs.cumsum(-1)
    whole = so_far[:, -1:]
    # A class is drawn if the point lies after its start and not after its end.
    points = (1 - uniform(whole.expand([len(probs), count]))) * whole
    return paddle.searchsorted(so_far, points)


def _gamma(concentration: Tensor) -> Tensor:
    return paddle.standard_gamma(concentration) if concentration.size else concentration


def poisson(owner: str, rate: Tensor) -> Tensor:
    """The time of the n-th event is a gamma variable, so a large rate can skip most events."""
    if read((rate > number(rate, _HIGHEST_RATE)).any()):
        raise ValueError(f"{owner}.sample(): the rate must be at most {_HIGHEST_RATE:g}")
    counts = paddle.zeros_like(rate, "int64")
    while read((is_large := rate > number(rate, _HIGHEST_PLAIN_RATE)).any()):
        # They take longer than the whole time once in 1e23 draws.
        skipped = where(is_large, (rate - 10 * rate.sqrt()).floor(), 1.0)
        rate = where(is_large, (rate - _gamma(skipped)).clip(min=0), rate)
        counts += where(is_large, skipped, 0.0).astype("int64")
    return counts + paddle.poisson(rate).astype("int64") if rate.size else counts


def binomial(trials: Tensor, p: Tensor, q: Tensor) -> Tensor:
    """Draws the rarer outcome, whose probability has all its digits."""
    successes = paddle.zeros_like(trials)
    # Paddle counts in 32 bits. The middle one of many uniform numbers settles half of the trials.
    while read((is_large := trials > number(trials, _MOST_TRIALS)).any()):
        rank = where(is_large, (trials / 2).floor(), 1.0)
        before, after = _gamma(rank), _gamma(where(is_large, trials + 1 - rank, 1.0))
        low, high = before / (before + after), after / (before + after)
        is_success = is_large & (low < p)
        successes += where(is_success, rank, 0.0)
        trials = where(is_large, where(is_success, trials - rank, rank - 1), trials)
        inner = (
            where(is_success, (p - low) / high, p / low),
            where(is_success, q / high, (low - p) / low),
        )
        p, q = where(is_large, inner[0], p), where(is_large, inner[1], q)
    if not trials.size:
        return successes
    rare = paddle.binomial(trials, paddle.minimum(p, q)).astype("float64")
    return successes + where(p <= q, rare, trials - rare)


def multinomial(trials: Tensor, weights: Tensor) -> Tensor:
    """Draws the counts of pairs of classes, and then splits each. `trials` keeps the class axis."""
    classes = weights.shape[-1]
    if classes == 1 or not weights.size:
        return trials.expand(weights.shape)
    rows = weights.reshape([-1, classes])
    rows = paddle.concat([rows, paddle.zeros_like(rows[:, :1])], 1) if classes % 2 else rows
    first, second = rows.chunk(2, 1)
    both = first + second
    of_pairs = multinomial(trials.reshape([-1, 1]), both)
    divisor = where(is_zero(both), 1.0, both)
    of_first = binomial(of_pairs, first / divisor, second / divisor)
    counts = paddle.concat([of_first, of_pairs - of_first], 1)
    return counts[:, :classes].reshape(weights.shape)


class _LogOfGamma:
    """The logarithm of a draw, as a function of the concentration at a fixed quantile."""

    def __init__(self, concentration: Tensor) -> None:
        self._concentration = a = concentration
        # A draw for a small concentration would underflow, so it is made from one for a + 1.
        self._log = paddle.log(_gamma(a + 1)) + paddle.log(1 - uniform(a)) / a
        self._log = self._log.clip(min=-1e300)

    def value(self) -> Tensor:
        return self._log

    def gradient(self, index: int, incoming: Tensor, spare: Tensor | None = None) -> Tensor:
        return where(
            is_zero(incoming), 0.0, incoming * slope_of_log(self._concentration, self._log)
        )

    def gradient_with_history(self, index: int, incoming: Tensor, *operands: Tensor) -> Tensor:
        raise NotImplementedError("rsample has only first derivatives toward a concentration")


def log_of_gamma(concentration: Tensor) -> Tensor:
    return own_gradient.apply(_LogOfGamma, concentration)


def dirichlet(concentration: Tensor) -> Tensor:
    return paddle.exp(log_softmax(log_of_gamma(concentration)))


def inside(draws: Tensor, dtype: str, *, below_one: bool) -> Tensor:
    """Rounds the draws. One that lands on a boundary moves to the nearest normal number inside."""
    layout = FORMATS[dtype]
    highest = 1 - 2.0 ** -(layout.fraction_bits + 1) if below_one else layout.max
    limits = (number(draws, each) for each in (layout.min_normal, highest))
    moved = paddle.minimum(paddle.maximum(draws.detach(), next(limits)), next(limits))
    return (moved if draws.stop_gradient else own_gradient.with_value(draws, moved)).astype(dtype)
