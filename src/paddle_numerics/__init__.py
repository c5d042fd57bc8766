"""xlogy, signbit, nextafter and their relatives as PaddlePaddle operators."""

from ._compat import requirements as _requirements  # noqa: F401  (first, for its ImportError)
from ._core.backend import backend
from ._elementwise.logarithmic import entr, expm1mx, kl_div, rel_entr, xlog1py, xlogy, xlogy_
from ._elementwise.representation import nextafter, nextafter_, signbit, spacing, ulp_distance
from ._install import install, uninstall
from ._logits.functions import (
    cross_entropy_from_logits,
    entropy_from_logits,
    js_from_logits,
    kl_from_logits,
    log_prob_from_logits,
    log_softmax,
    logsumexp,
    topk_from_logits,
)
from ._logits.linear_logits import LinearLogits

__version__ = "0.4.0"

__all__ = [
    "LinearLogits",
    "backend",
    "cross_entropy_from_logits",
    "entr",
    "entropy_from_logits",
    "expm1mx",
    "install",
    "js_from_logits",
    "kl_div",
    "kl_from_logits",
    "log_prob_from_logits",
    "log_softmax",
    "logsumexp",
    "nextafter",
    "nextafter_",
    "rel_entr",
    "signbit",
    "spacing",
    "topk_from_logits",
    "ulp_distance",
    "uninstall",
    "xlog1py",
    "xlogy",
    "xlogy_",
]
