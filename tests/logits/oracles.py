"""The functions of logits by their definitions, in mpmath, for one row.

Equal classes are computed once, so a long row of few distinct values is cheap. Each function gives
the value and the gradients, as float64.
"""

import mpmath
import numpy as np


class _Classes:
    def __init__(self, *rows, temperature):
        self.temperature = temperature
        rows, kinds = [np.asarray(row).astype("f8") for row in rows], 0
        for row in rows:
            kinds = kinds * len(row) + np.unique(row, return_inverse=True)[1]
        _, first, self.index_of_each, counts = np.unique(
            kinds, return_index=True, return_inverse=True, return_counts=True
        )
        self.counts = np.array(counts.tolist(), object)
        self.values = [row[first] for row in rows]
        self.logs = [self._log_softmax(column) for column in self.values]
        self.probabilities = [np.array([mpmath.exp(x) for x in logs]) for logs in self.logs]

    def _log_softmax(self, column):
        shifted = np.array(
            [(mpmath.mpf(x) - column.max()) / self.temperature for x in column.tolist()]
        )
        return shifted - mpmath.log(self.sum(np.array([mpmath.exp(x) for x in shifted])))

    def sum(self, terms):
        return mpmath.fsum(terms * self.counts)

    def spread(self, terms):
        return np.array([float(x) for x in terms])[self.index_of_each]

    def gradient(self, slopes):
        return self.spread(slopes / mpmath.mpf(self.temperature))


def _times(weights, terms):
    return np.array([w * t if w else w for w, t in zip(weights, terms, strict=True)])


def _mean_and_gradient(classes, weights, terms):
    mean = classes.sum(_times(weights, terms))
    return mean, classes.gradient(_times(weights, terms - mean))


def precise(function):
    known = {}

    def wrapper(*rows, dtype=None, **options):
        is_double = "float64" in (dtype, rows[0].dtype.name)
        key = (rows[0].dtype.name, is_double, *(row.tobytes() for row in rows), *options.items())
        if key not in known:
            # Enough for its own errors to lie below the dtype's least number.
            bits = 1300 if is_double else 330
            with mpmath.workprec(bits), np.errstate(all="ignore"):
                known[key] = function(*rows, **options)
        return known[key]

    return wrapper


@precise
def log_softmax(x, g, temperature=1):
    classes = _Classes(x, g, temperature=temperature)
    own = np.array([mpmath.mpf(each) for each in classes.values[1].tolist()])
    gradient = own - classes.probabilities[0] * classes.sum(own)
    return classes.spread(classes.logs[0]), classes.gradient(gradient)


@precise
def entropy_from_logits(x, temperature=1):
    classes = _Classes(x, temperature=temperature)
    value, gradient = _mean_and_gradient(classes, classes.probabilities[0], -classes.logs[0])
    return float(value), gradient


def _logsumexp(classes):
    top = classes.values[0].argmax()
    return mpmath.mpf(classes.values[0][top]) / classes.temperature - classes.logs[0][top]


@precise
def logsumexp(x, temperature=1):
    classes = _Classes(x, temperature=temperature)
    return float(_logsumexp(classes)), classes.gradient(classes.probabilities[0])


@precise
def cross_entropy_from_logits(x, soft_labels, label_smoothing=0, z_loss=0, temperature=1):
    classes = _Classes(x, soft_labels, temperature=temperature)
    (logs, _), share = classes.logs, 1 - mpmath.mpf(label_smoothing)
    is_real, labels = classes.values[0] > -np.inf, classes.values[1].astype(object)
    weights = labels * share + is_real * (label_smoothing / classes.sum(is_real.astype(object)))
    z_slope = 2 * mpmath.mpf(z_loss) * _logsumexp(classes)
    value = z_slope * _logsumexp(classes) / 2 - classes.sum(_times(weights, logs))
    toward_x = classes.probabilities[0] * (classes.sum(weights) + z_slope) - weights
    toward_labels = _times((is_real | (labels != 0)) * -share, logs)
    return float(value), classes.gradient(toward_x), classes.spread(toward_labels)


@precise
def kl_from_logits(p, q, temperature=1):
    if np.any((q == -np.inf) & (p != -np.inf)):
        return np.inf, np.zeros(p.shape), np.zeros(p.shape)
    classes = _Classes(p, q, temperature=temperature)
    (a, b), (log_a, log_b) = classes.probabilities, classes.logs
    value, gradient = _mean_and_gradient(classes, a, log_a - log_b)
    return float(value), gradient, classes.gradient(b - a)


@precise
def js_from_logits(p, q, weight=0.5, temperature=1):
    classes = _Classes(p, q, temperature=temperature)
    shares = mpmath.mpf(weight), 1 - mpmath.mpf(weight)
    mixture = classes.probabilities[0] * shares[0] + classes.probabilities[1] * shares[1]
    log_mixture = np.array([mpmath.log(x) for x in mixture])
    (a, toward_p), (b, toward_q) = (
        _mean_and_gradient(classes, own, (logs - log_mixture) * share)
        for own, logs, share in zip(classes.probabilities, classes.logs, shares, strict=True)
    )
    return float(a + b), toward_p, toward_q
