"""Long rows in which every class differs, and their truth in extended precision.

mpmath would take minutes for one. These forms cancel nothing for such rows, and a test holds
them to mpmath's on short ones.
"""

import numpy as np

from ..support.arrays import array, finfo, wide


def dense_pairs(dtype, classes, seed=0):
    rng = np.random.default_rng(seed)
    p, noise, other = rng.normal(size=(3, classes))
    p = 3 * p
    dropped = p < np.sort(p)[-min(50, classes)]

    def masked(x, value):
        return np.where(dropped, value, x)

    confident = np.where(p == p.max(), p + 14, p)
    pairs = {
        "unrelated": (p, 3 * other),
        "a student": (p, p + noise),
        "near": (p, p + 0.03 * noise),
        "nearer, with an offset": (p, p + 2 + 1e-4 * noise),
        "nearly flat": (0.05 * other, 0.05 * noise),
        "sorted": (np.sort(p), np.sort(p) + 0.3 * noise),
        "confident": (confident, confident + noise),
        "top-k teacher": (masked(p, -np.inf), p + noise),
        "both masked by -inf": (masked(p, -np.inf), masked(p + noise, -np.inf)),
        "both masked by -1e4": (masked(p, -1e4), masked(p + noise, -1e4)),
        "both masked by the lowest number": tuple(
            masked(x, float(finfo(dtype).min)) for x in (p, p + noise)
        ),
    }
    return {name: [array(x, dtype) for x in pair] for name, pair in pairs.items()}


def _softmax(x, temperature):
    """Log-probabilities and probabilities."""
    gaps = (x - x.max(-1, keepdims=True)) / temperature
    rest = np.where(gaps < 0, np.exp(gaps), 0).sum(-1, keepdims=True)
    logs = gaps - np.log1p(rest + ((gaps == 0).sum(-1, keepdims=True) - 1))
    return logs, np.exp(logs)


def _times(weights, terms):
    return np.where(weights > 0, weights * terms, 0)


def _toward(weights, terms):
    """The gradient of their mean, if the terms stood still."""
    terms = terms - np.take_along_axis(terms, weights.argmax(-1)[..., None], -1)
    return _times(weights, terms - _times(weights, terms).sum(-1, keepdims=True))


def _kl_terms(own, other, log_ratio):
    """own log(own / other) - own + other, given log(other / own)."""
    d = np.where(abs(log_ratio) < 0.1, log_ratio, 0)
    series = 0 * d
    for n in range(14, 1, -1):
        series = (1 + series) * d / n
    far = other - own - _times(own, log_ratio)
    return np.where(abs(log_ratio) < 0.1, own * series * d, far)


def truth(name, operands, g, temperature=1.0, weight=0.5, dtype=None):
    """The value and the gradients, as LogitRow.oracle gives them for the last axis."""
    with np.errstate(all="ignore"):
        g, t, w = wide(g), wide(np.float64(temperature)), wide(np.float64(weight))
        (a, p), (b, q) = (_softmax(wide(x), t) for x in (operands[0], operands[-1]))
        if name == "log_softmax":
            results = [a, g - p * g.sum(-1, keepdims=True)]
        elif name == "entropy_from_logits":
            results = [-_times(p, a), g * _toward(p, -a)]
        elif name == "kl_from_logits":
            change = np.where(abs(b - a) < 1, p * np.expm1(b - a), q - p)
            results = [_kl_terms(p, q, b - a), g * _toward(p, a - b), g * change]
        else:
            mean = w * p + (1 - w) * q
            to_p = np.where(q > 2 * p, np.log(mean) - a, np.log1p((1 - w) * np.expm1(b - a)))
            to_q = np.where(p > 2 * q, np.log(mean) - b, np.log1p(w * np.expm1(a - b)))
            value = w * _kl_terms(p, mean, to_p) + (1 - w) * _kl_terms(q, mean, to_q)
            results = [value, g * w * _toward(p, -to_p), g * (1 - w) * _toward(q, -to_q)]
        value = results[0] if name == "log_softmax" else results[0].sum(-1, keepdims=True)
        return [x.astype("f8") for x in (value, *(each / t for each in results[1:]))]
