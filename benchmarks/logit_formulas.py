"""The functions of logits as one writes them in PyTorch or JAX, with their log_softmax."""

import math
from collections.abc import Callable
from typing import Any

TEMPERATURE = 0.7
WITH_LABEL = "label and entropy"
OPERAND_COUNTS = {"KL": 2, "JS": 2, "entropy": 1, "log_softmax": 1, WITH_LABEL: 1}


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
