"""What each function should give, in decimal arithmetic. Each returns a value, then its slopes."""

from collections.abc import Callable, Sequence
from decimal import Context, Decimal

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
    return _times_log(x, 1 + y, y if abs(y) < Decimal("1e-60") else (1 + y).ln())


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
    """Of the first class."""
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
    """Of the first class, with LABEL_SMOOTHING and Z_LOSS."""
    logs, smoothing, z_loss = _logs(x), Decimal(LABEL_SMOOTHING), Decimal(Z_LOSS)
    uniform, total = smoothing / sum(log > -INF for log in logs), max(x) - max(logs)
    weights = [(i == 0) * (1 - smoothing) + (log > -INF) * uniform for i, log in enumerate(logs)]
    pairs = list(zip(weights, logs, strict=True))
    loss = z_loss * total * total - sum(weight * log for weight, log in pairs if weight)
    return [[loss], [log.exp() * (1 + 2 * z_loss * total) - weight for weight, log in pairs]]
