"""The functions of logits as one writes them in PyTorch or JAX, with their log_softmax."""

import math
from collections.abc import Callable
from typing import Any

TEMPERATURE = 0.7
WITH_LABEL = "label and entropy"
OPERAND_COUNTS = {"KL": 2, "JS": 2, "entropy": 1, "log_softmax": 1, WITH_LABEL: 1}
SMOOTHED, SOFT, LOGSUMEXP = "cross entropy", "cross entropy, soft labels", "logsumexp"
SMOOTHING, Z_LOSS = 0.1, 1e-4


def formulas(
    m: Any,
    log_softmax: Callable[[Any, int], Any],
    at_labels: Callable[[Any], Any] = lambda logs: logs[..., 0],
    *,
    temperature: float = TEMPERATURE,
    axis: int = -1,
    masked: bool = False,
) -> dict[str, Any]:
    """With masked classes, a peer needs a `where` to be right. Without, it is spared that."""

    def logs_of(x: Any) -> Any:
        return log_softmax(x / temperature, axis)

    def mean(logs: Any, terms: Any) -> Any:
        return (m.exp(logs) * (m.where(logs == -math.inf, 0, terms) if masked else terms)).sum(axis)

    def kl(p: Any, q: Any) -> Any:
        a, b = logs_of(p), logs_of(q)
        return mean(a, a - b)

    def entropy(x: Any) -> Any:
        logs = logs_of(x)
        return -mean(logs, logs)

    def js(p: Any, q: Any) -> Any:
        a, b = logs_of(p), logs_of(q)
        mixture = m.logaddexp(a, b) - math.log(2)
        return (mean(a, a - mixture) + mean(b, b - mixture)) / 2

    def label_and_entropy(x: Any) -> Any:
        logs = logs_of(x)
        return at_labels(logs) - mean(logs, logs)

    return {
        "KL": kl,
        "entropy": entropy,
        "JS": js,
        "log_softmax": logs_of,
        WITH_LABEL: label_and_entropy,
    }


def loss_formulas(
    logsumexp: Callable[[Any, int], Any], at_labels: Callable[[Any, Any], Any]
) -> dict[str, Callable[[Any, Any], Any]]:
    """Functions of the logits and a target. Each takes the logsumexp only once."""

    def smoothed(x: Any, at_target: Any, weight: Any = 1) -> Any:
        total = logsumexp(x, -1)
        plain, uniform = total * weight - at_target, total - x.mean(-1)
        return (1 - SMOOTHING) * plain + SMOOTHING * uniform + Z_LOSS * total**2

    return {
        SMOOTHED: lambda x, labels: smoothed(x, at_labels(x, labels)),
        SOFT: lambda x, labels: smoothed(x, (x * labels).sum(-1), labels.sum(-1)),
        LOGSUMEXP: lambda x, _: logsumexp(x, -1),
    }
