"""What each function should give, in decimal arithmetic. Each returns a value, then its slopes."""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext

# Far more digits than any input cancels, and infinities and NaNs in place of exceptions.
CONTEXT = Context(prec=130, traps=[])

ZERO, ONE, INF, NAN = map(Decimal, ("0", "1", "Infinity", "NaN"))
Row = Sequence[Decimal]


def _times_log(x: Decimal, w: Decimal, log: Decimal) -> list[Decimal]:
    if w.is_nan():
        return [NAN] * 3
    if x == 0 and not 0 < w < INF:
        return [ZERO] * 3
    return [ZERO if x == 0 else x * log, log, x / w]


def xlogy(x: Decimal, y: Decimal) -> list[Decimal]:
    return _times_log(x, y, y.ln())


def xlog1py(x: Decimal, y: Decimal) -> list[Decimal]:
    return _times_log(x, 1 + y, _log1p(y))


def entr(x: Decimal) -> list[Decimal]:
    if x.is_nan() or 0 < x < INF:
        return [-x * x.ln(), -1 - x.ln()]
    return [ZERO if x == 0 else -INF, ZERO]


def _outside(x: Decimal, y: Decimal) -> list[Decimal] | None:
    if x.is_nan() or y.is_nan():
        return [NAN] * 3
    if 0 < x < INF and 0 < y < INF:
        return None
    return [NAN if x == y == INF else ZERO if x == 0 and y >= 0 else INF, ZERO, ZERO]


def rel_entr(x: Decimal, y: Decimal) -> list[Decimal]:
    if 0 < x < INF and y == INF:
        return [-INF, ZERO, ZERO]
    return _outside(x, y) or [x * (x / y).ln(), 1 + (x / y).ln(), -x / y]


def kl_div(x: Decimal, y: Decimal) -> list[Decimal]:
    if x == 0 and y >= 0:
        return [y, ZERO, ONE]
    return _outside(x, y) or [x * (x / y).ln() + (y - x), (x / y).ln(), 1 - x / y]


def expm1mx(x: Decimal) -> list[Decimal]:
    if abs(x) < Decimal("1e-30"):
        return [x * x / 2, x]
    return [INF if x == INF else x.exp() - 1 - x, x.exp() - 1]


def _log1p(x: Decimal) -> Decimal:
    return x if abs(x) < Decimal("1e-60") else (1 + x).ln()


def softplus(x: Decimal) -> list[Decimal]:
    return (
        [NAN] * 2 if x.is_nan() else [max(x, ZERO) + _log1p((-abs(x)).exp()), 1 / (1 + (-x).exp())]
    )


def log_sigmoid(x: Decimal) -> list[Decimal]:
    value, slope = softplus(-x)
    return [-value, slope]


def log1mexp(x: Decimal) -> list[Decimal]:
    if x.is_nan() or x > 0:
        return [NAN] * 2
    complement = abs(x) if x > Decimal("-1e-60") else 1 - x.exp()
    return [complement.ln() if x > -1 else _log1p(-x.exp()), -x.exp() / complement]


def binary_cross_entropy_from_logits(x: Decimal, target: Decimal) -> list[Decimal]:
    if x.is_nan() or target.is_nan() or not 0 <= target <= 1:
        return [NAN] * 3
    (of_zero, up), (of_one, down) = softplus(x), softplus(-x)
    value = sum((w * term for w, term in ((target, of_one), (1 - target, of_zero)) if w), ZERO)
    return [value, (1 - target) * up - target * down, ZERO if x.is_infinite() and not value else -x]


def _lgamma_and_digamma(x: Decimal) -> tuple[Decimal, Decimal]:
    """Uses Stirling's series, far out. It leaves out that series' constant."""
    factors, z = [x + j for j in range(60)], x + 60
    series = [(n, Decimal(a) / b) for n, a, b in ((2, 1, 6), (4, -1, 30), (6, 1, 42), (8, -1, 30))]
    lgamma = (
        (z - Decimal("0.5")) * z.ln() - z + sum(b / (n * (n - 1)) / z ** (n - 1) for n, b in series)
    )
    digamma = z.ln() - 1 / (2 * z) - sum(b / n / z**n for n, b in series)
    return lgamma - math.prod(factors, start=ONE).ln(), digamma - sum(1 / each for each in factors)


def log_beta(a: Decimal, b: Decimal) -> list[Decimal]:
    if a.is_nan() or b.is_nan():
        return [NAN] * 3
    if min(a, b) <= 0 or max(a, b) == INF:
        return [NAN if min(a, b) < 0 else INF if min(a, b) == 0 else -INF, ZERO, ZERO]
    with localcontext() as context:
        context.prec = 40 + max(a.adjusted(), b.adjusted(), 0)
        (of_a, by_a), (of_b, by_b), (of_sum, by_sum) = map(_lgamma_and_digamma, (a, b, a + b))
        constant = Decimal("0.9189385332046727417803297364")  # log(2 pi) / 2
        return [of_a + of_b - of_sum + constant, by_a - by_sum, by_b - by_sum]


def larger_term(name: str, part: int, point: Sequence[float]) -> float:
    """A slope that is a difference is measured by its larger term. Part 1 is the slope toward x."""
    if name == "log_beta":
        return 1 / max(point[part - 1], 1e-300)
    if name == "binary_cross_entropy_from_logits":
        return point[1] if part == 1 and 0 < point[1] < 1 else 0
    return part == 1 and name in ("entr", "rel_entr")


def _logs(logits: Row) -> list[Decimal]:
    shifted = [x - max(logits) for x in logits]
    log_sum = sum((x.exp() for x in shifted), ZERO).ln()
    return [x - log_sum for x in shifted]


def _mean(logs: Row, term: Callable[[int], Decimal]) -> tuple[Decimal, list[Decimal]]:
    """The mean of the terms, and its gradient toward the logits if the terms stood still."""
    weighted = [(log.exp(), ZERO if log == -INF else term(i)) for i, log in enumerate(logs)]
    mean = sum((weight * each for weight, each in weighted), ZERO)
    return mean, [weight * (each - mean) for weight, each in weighted]


def log_softmax(x: Row) -> list[Row]:
    """The gradient is that of the first class's result."""
    logs = _logs(x)
    return [logs, [(i == 0) - log.exp() for i, log in enumerate(logs)]]


def log_prob_from_logits(x: Row) -> list[Row]:
    """Gives the result for the first class."""
    logs, gradient = log_softmax(x)
    return [logs[:1], gradient]


def entropy_from_logits(x: Row) -> list[Row]:
    logs = _logs(x)
    value, gradient = _mean(logs, lambda i: -logs[i])
    return [[value], gradient]


def kl_from_logits(p: Row, q: Row) -> list[Row]:
    a, b = _logs(p), _logs(q)
    value, gradient = _mean(a, lambda i: a[i] - b[i])
    if value == INF:
        return [[INF], [ZERO] * len(p), [ZERO] * len(p)]
    return [[value], gradient, [y.exp() - x.exp() for x, y in zip(a, b, strict=True)]]


def js_from_logits(p: Row, q: Row) -> list[Row]:
    a, b = _logs(p), _logs(q)
    mixture = [((x.exp() + y.exp()) / 2).ln() for x, y in zip(a, b, strict=True)]
    of_p, toward_p = _mean(a, lambda i: (a[i] - mixture[i]) / 2)
    of_q, toward_q = _mean(b, lambda i: (b[i] - mixture[i]) / 2)
    return [[of_p + of_q], toward_p, toward_q]


def logsumexp(x: Row) -> list[Row]:
    logs = _logs(x)
    return [[max(x) - max(logs)], [log.exp() for log in logs]]


LABEL_SMOOTHING, Z_LOSS = 0.125, 0.03125


def cross_entropy_from_logits(x: Row) -> list[Row]:
    """Gives the loss for the first class, with LABEL_SMOOTHING and Z_LOSS."""
    logs, smoothing, z_loss = _logs(x), Decimal(LABEL_SMOOTHING), Decimal(Z_LOSS)
    uniform, total = smoothing / sum(log > -INF for log in logs), max(x) - max(logs)
    weights = [(i == 0) * (1 - smoothing) + (log > -INF) * uniform for i, log in enumerate(logs)]
    pairs = list(zip(weights, logs, strict=True))
    loss = z_loss * total * total - sum(weight * log for weight, log in pairs if weight)
    return [[loss], [log.exp() * (1 + 2 * z_loss * total) - weight for weight, log in pairs]]
