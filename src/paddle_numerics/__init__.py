"""xlogy, signbit, nextafter and their relatives as PaddlePaddle operators."""

from . import _requirements  # noqa: F401  (first, for its ImportError)
from ._backend import backend
from ._install import install, uninstall
from ._logarithmic import entr, kl_div, rel_entr, xlog1py, xlogy, xlogy_
from ._representation import nextafter, nextafter_, signbit, spacing, ulp_distance

__version__ = "0.1.0"

__all__ = [
    "backend",
    "entr",
    "install",
    "kl_div",
    "nextafter",
    "nextafter_",
    "rel_entr",
    "signbit",
    "spacing",
    "ulp_distance",
    "uninstall",
    "xlog1py",
    "xlogy",
    "xlogy_",
]
