"""Accurate PaddlePaddle operators: losses of logits, distributions, xlogy, signbit, nextafter."""

from ._compat import requirements as _requirements  # noqa: F401  (first, for its ImportError)
from ._core.backend import backend
from ._elementwise.binary_logits import (
    binary_cross_entropy_from_logits,
    log1mexp,
    log_sigmoid,
    softplus,
)
from ._elementwise.densities import log_beta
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

# isort: split
from . import distribution

__version__ = "0.5.0"

__all__ = [
    "LinearLogits",
    "backend",
    "binary_cross_entropy_from_logits",
    "cross_entropy_from_logits",
    "distribution",
    "entr",
    "entropy_from_logits",
    "expm1mx",
    "install",
    "js_from_logits",
    "kl_div",
    "kl_from_logits",
    "log1mexp",
    "log_beta",
    "log_prob_from_logits",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "nextafter",
    "nextafter_",
    "rel_entr",
    "signbit",
    "softplus",
    "spacing",
    "topk_from_logits",
    "ulp_distance",
    "uninstall",
    "xlog1py",
    "xlogy",
    "xlogy_",
]
