"""The mathematics that several distributions share.

Counts with a given total are independent Poisson counts, on the condition that they have that
total. Shares are likewise independent gamma variables, given their sum. That holds for any scale
of the means. With the scale at which their sum is the total, no term is large, and nothing cancels.
"""

import functools
from collections.abc import Callable, Sequence

import paddle
from paddle import Tensor

from .._compat.convert import detached
from .._core import stirling
from .._core.primitives import number, reusing, where
from .._elementwise.densities import gamma_log_density, poisson_log_density
from .._elementwise.logarithmic import kl_div, rel_entr, xlog1py, xlogy
from ._weights import Weight, plain, relative


def log(x: Tensor) -> Tensor:
    """Unlike Paddle's, it gives an element that is discarded no gradient of NaN."""
    return xlogy(1.0, x)


def _corrected(log_density: Tensor, power: Tensor, mean: Weight) -> Tensor:
    """The density is `mean ** power * exp(-mean)`, times what the mean does not change."""
    if mean.error is not None:
        finite = where(paddle.isinf(mean.value), 0.0, mean.value)
        log_density = log_density + mean.error * (power - finite)
    return log_density if mean.tail is None else log_density + power * mean.tail


def log_poisson(count: Tensor, mean: Weight) -> Tensor:
    return _corrected(poisson_log_density(count, mean.value), count, mean)


def log_gamma(concentration: Tensor, value: Weight) -> Tensor:
    """Returns the log-density at a rate of 1."""
    log_density = gamma_log_density(value.value, concentration)
    if value.error is None and value.tail is None:
        return log_density
    return _corrected(log_density, concentration - number(concentration, 1.0), value)


def kl_of_means(own: Weight, other: Weight) -> Tensor:
    """Returns the KL divergence of two Poisson distributions."""
    divergence = kl_div(own.value, other.value)
    if own.error is not None or other.error is not None:
        p, q = (where(paddle.isinf(divergence), 1.0, each.value) for each in (own, other))
        for error, effect in (own.error, rel_entr(p, q)), (other.error, q - p):
            divergence = divergence if error is None else divergence + error * effect
    if other.tail is None:
        return divergence
    gap = (0 if own.tail is None else own.tail) - other.tail
    return divergence + plain(own) * gap


def total(classes: Sequence[Tensor]) -> Tensor:
    """Adds two tensors, or the last axis of one, which is kept."""
    return classes[0] + classes[1] if classes[1:] else classes[0].sum(-1, keepdim=True)


def _lost_in_total(classes: Sequence[Tensor], rounded: Tensor) -> Tensor:
    """Cut to multiples of one small number, the terms add up exactly."""
    rounded = detached(rounded)
    grid, points = rounded + rounded, list(map(detached, classes))
    highs = [(x + grid) - grid for x in points]
    return (total(highs) - rounded) + total(
        [x - high for x, high in zip(points, highs, strict=True)]
    )


def _given_total(
    log_density: Callable[[Tensor, Weight], Tensor],
    sizes: Sequence[Tensor],
    size: Tensor,
    weights: Sequence[Weight],
    is_precise: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the log-density on the condition of that total `size`, and the sum of the means."""
    # Any scale will do, so the quicker reciprocal does.
    scale = total([detached(each.value) for each in weights]).reciprocal()
    scale = reusing(scale, "multiply", detached(size).clip(min=1))
    means = [each.times(scale, is_precise=is_precise) for each in weights]
    whole = Weight(total([each.value for each in means]))
    if is_precise:
        lost = _lost_in_total([each.value for each in means], whole.value)
        lost = lost + total([detached(each.value) * each.error for each in means])
        # To round the sum of the sizes up does what it does to round that of the means down.
        error = relative(lost, whole.value) - relative(_lost_in_total(sizes, size), whole.value)
        whole = whole._replace(error=error)
    each = [log_density(*pair) for pair in zip(sizes, means, strict=True)]
    return total(each) - log_density(size, whole), whole.value


def log_multinomial(
    counts: Sequence[Tensor], trials: Tensor, weights: Sequence[Weight], is_precise: bool
) -> Tensor:
    """`trials` is the `total` of the counts, which need not be whole. The weights have any sum."""
    return _given_total(log_poisson, counts, trials, weights, is_precise)[0]


def log_dirichlet(
    concentrations: Sequence[Tensor], weights: Sequence[Weight], is_precise: bool
) -> Tensor:
    """The value is the weights over their sum."""
    size = total(concentrations)
    log_density, whole = _given_total(log_gamma, concentrations, size, weights, is_precise)
    if concentrations[1:]:
        return log_density + log(whole)
    classes = total([paddle.ones_like(concentrations[0])])
    return log_density + xlogy(classes - number(classes, 1.0), whole)


def jensen_gap(concentration: Tensor) -> Tensor:
    """Returns log(mean) less the mean logarithm of a gamma variable: log(a) - digamma(a)."""
    a, one = concentration, paddle.ones_like(concentration)
    inverse = one / (a + number(a, stirling.RAISE))
    of_raise = stirling.reciprocals_of_raise(a) - xlog1py(1.0, one * stirling.RAISE / a)
    return of_raise + inverse * number(a, 0.5) + stirling.digamma_tail(inverse)


def _fall_of_gap(a: Tensor, step: Tensor) -> Tensor:
    """Returns jensen_gap(a) - jensen_gap(a + step), with the step as a factor of every term."""
    one, end, raised = paddle.ones_like(a), a + step, number(a, stirling.RAISE)
    shifts = [number(a, float(j)) for j in reversed(range(int(stirling.RAISE)))]
    reciprocals = functools.reduce(paddle.add, [step / (end + j) / (a + j) for j in shifts])
    first, second = one / (a + raised), one / (end + raised)
    slope = stirling.slope_of_digamma_tail(first, second) + number(a, 0.5)
    share = step * second
    return (reciprocals - xlog1py(1.0, share * raised / a)) + share * first * slope


def _at_mean(own: Sequence[Tensor], concentrations: Sequence[Tensor], is_precise: bool) -> Tensor:
    return log_dirichlet(concentrations, list(map(Weight, own)), is_precise)


def _gaps(own: Sequence[Tensor], powers: Sequence[Tensor]) -> Tensor:
    """The mean of a log-density is its value at the mean, less Jensen's gap for each logarithm."""
    whole = total(own)
    of_total = jensen_gap(whole)
    # The gap of a class with most of the total would cancel against that of the total.
    classes = [(a, a + a > whole) for a in own]
    major = total([where(is_major, a, 0.0) for a, is_major in classes])
    rest = total([where(is_major, 0.0, a) for a, is_major in classes])
    of_major = _fall_of_gap(where(major.astype("bool"), major, 1.0), rest)
    gaps = [
        where(is_major, of_major * paddle.ones_like(a), jensen_gap(a) - of_total)
        for a, is_major in classes
    ]
    return total([power * gap for power, gap in zip(powers, gaps, strict=True)])


def dirichlet_entropy(own: Sequence[Tensor]) -> Tensor:
    return _gaps(own, [a - number(a, 1.0) for a in own]) - _at_mean(own, own, False)


def dirichlet_kl(own: Sequence[Tensor], other: Sequence[Tensor], is_precise: bool) -> Tensor:
    gaps = _gaps(own, [b - a for a, b in zip(own, other, strict=True)])
    return (_at_mean(own, own, is_precise) - _at_mean(own, other, is_precise)) + gaps
