"""The table of the functions of logits, and the rows that they are tried on."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import OPERAND_COUNTS, RELATIVE_BOUNDS

from ..support.arrays import HALVES, array, finfo, numpy
from . import oracles


@dataclasses.dataclass(frozen=True)
class LogitRow:
    name: str
    formula: Callable  # given paddle, in its own operators; it keeps the class axis

    def __call__(self, *operands, axis=-1, **options):
        """It keeps the class axis, unless told otherwise."""
        keep = {"keepdim": True} if self.reduces else {}
        return getattr(pn, self.name)(*operands, axis, **keep | options)

    def __str__(self):
        return self.name

    @property
    def arity(self):
        return OPERAND_COUNTS[self.name]

    @property
    def reduces(self):
        return self.name != "log_softmax"

    def operands_from(self, p, q):
        return [p, q][: self.arity]

    def ordinary(self, dtype, *shapes, seed=0):
        rng = np.random.default_rng(seed)
        return [
            array(rng.normal(0, 2, shape), dtype) for shape in (*shapes, shapes[-1])[: self.arity]
        ]

    def incoming(self, operands, axis=-1, dtype=None):
        shape = list(np.broadcast_shapes(*(x.shape for x in operands)))
        shape[axis] = 1 if self.reduces else shape[axis]
        return array(
            np.random.default_rng(1).integers(1, 9, shape) / 4, dtype or operands[0].dtype.name
        )

    def oracle(self, operands, g, axis=-1, **options):
        """The value, then the gradients in the shape of the broadcast."""
        arrays = [np.moveaxis(x, axis, -1) for x in (*np.broadcast_arrays(*operands), g)]
        results = [np.zeros(x.shape) for x in (arrays[-1], *arrays[:-1])]
        function = functools.partial(getattr(oracles, self.name), **options)
        for index in np.ndindex(arrays[0].shape[:-1]):
            *rows, incoming = (x[index] for x in arrays)
            value, *gradients = function(*rows) if self.reduces else function(*rows, incoming)
            scale = incoming.astype("f8") if self.reduces else 1
            with np.errstate(over="ignore"):
                gradients = [d * scale for d in gradients]
            for result, found in zip(results, (value, *gradients), strict=True):
                result[index] = found
        return [np.moveaxis(x, -1, axis) for x in results]

    def check(self, results, operands, g, path, axis=-1, expected=None, **options):
        """Hold a value, and any gradients after it, to the documented bounds."""
        value, *gradients = (x if isinstance(x, np.ndarray) else numpy(x) for x in results)
        truth, *slopes = expected or self.oracle(operands, g, axis, **options)
        own = operands[0].dtype.name
        dtype = options.get("dtype", own)
        assert (value.dtype.name, value.shape) == (dtype, truth.shape)
        bound = RELATIVE_BOUNDS.get((path, dtype))
        assert (error := relative_error(value, truth).max(initial=0)) <= (bound or 1), error
        if self.reduces:
            assert not (value < 0).any()
        elif bound:
            error = _error(value, truth, np.maximum(abs(truth), 1), in_ulp=True).max(initial=0)
            assert error <= 4, error

        with np.errstate(over="ignore"):
            overflows = np.isinf(array(truth, dtype)) & self.reduces
        for i, (gradient, slope) in enumerate(zip(gradients, slopes, strict=False)):
            slope = np.where(overflows, 0, slope)
            # JS's logarithms are only as good as the larger of its two gradients.
            largest = np.max(np.abs(slopes if "js" in self.name else [slope]), 0).max(
                axis, keepdims=True
            )
            assert gradient.dtype.name == own
            bound = RELATIVE_BOUNDS.get((path, own))
            error = relative_error(gradient, slope, largest).max(initial=0)
            assert error <= (10 * bound if bound else 1), (i, error)


def _error(actual, truth, size, *, in_ulp):
    info = finfo(actual.dtype.name)
    with np.errstate(all="ignore"):
        size = np.maximum(size, float(info.smallest_normal))
        unit = np.ldexp(1.0, np.frexp(size)[1] - 1 - info.nmant) if in_ulp else size
        errors = np.nan_to_num(abs(actual.astype("f8") - truth) / unit, nan=np.inf, posinf=np.inf)
        return np.where(
            actual == array(truth, actual.dtype.name), np.minimum(errors, 0.5 * in_ulp), errors
        )


def relative_error(actual, truth, size=None):
    """To `size`, or to the truth, but to no less than a normal number. For half types, in ULP."""
    size = abs(truth) if size is None else size
    return _error(actual, truth, size, in_ulp=actual.dtype.name in HALVES)


def hard_pairs(dtype, classes, seed=0):
    """Named pairs of rows. A long one repeats at most 24 values, to keep the oracle quick."""
    rng, info = np.random.default_rng(seed), finfo(dtype)
    kinds = np.arange(classes)
    kinds[24:] = rng.integers(4, 24, max(classes - 24, 0))
    order = rng.permutation(classes)

    def normal(scale=1.0):
        return rng.normal(0, scale, 24)

    def changed(values, changes):
        values = values.copy()
        for where, value in changes:
            values[where] = value
        return values

    base, eps, lowest = normal(3), float(info.eps), float(info.min)
    depth = -0.85 * np.log(float(info.smallest_normal))
    masked, peaked = changed(base, [(np.s_[3:], -np.inf)]), changed(base, [(0, depth)])
    pairs = {
        "unrelated": (base, normal(3)),
        "equal": (base, base),
        "near": (base, base + normal(0.05)),
        "nearer": (base, base + normal(eps**0.6)),
        "a few ULP apart": (base, base * (1 + 4 * eps * normal())),
        "near uniform": (normal(eps), normal(eps)),
        "near, with an offset": (base, base + 100 + normal(300 * eps)),
        "large offsets": (base + 0.01 / eps, normal(3) - 0.003 / eps),
        "low temperature": (base * 12, (base + normal()) * 12),
        "one-hot and near": (peaked, peaked + normal(0.01)),
        "one-hot and unrelated": (peaked, normal(3)),
        "one-hot apart": (peaked, changed(base, [(1, depth)])),
        "two-hot apart": (changed(base, [(np.s_[:2], 40)]), changed(base, [(np.s_[2:4], 40)])),
        "flat but for one": (base * 0, changed(base * 0, [(0, 0.01)])),
        "flat, and q far below at p's top": (
            changed(base * 0, [(0, 0.1)]),
            changed(normal(0.1), [(0, -1e4)]),
        ),
        "p masked": (masked, base + normal(0.01)),
        "q masked": (base, masked),
        "both masked": (masked, masked + normal(1e-3)),
        "q masks an improbable class": (
            changed(base, [(1, -60)]),
            changed(base + normal(1e-3), [(1, -np.inf)]),
        ),
        "masked by the lowest number": (
            changed(base, [(np.s_[3:], lowest)]),
            changed(normal(), [(np.s_[3:], lowest)]),
        ),
        "only q by the lowest number": (base, changed(base, [(1, lowest)])),
        "that, for an improbable class": (
            changed(base, [(1, -1.3 * depth)]),
            changed(base, [(1, lowest)]),
        ),
        "opposite extremes": (
            changed(base, [(0, -lowest), (1, lowest)]),
            changed(base, [(0, lowest), (1, -lowest)]),
        ),
    }
    return {name: [array(x[kinds][order], dtype) for x in pair] for name, pair in pairs.items()}


def stacked(op, dtype, classes, pairs=hard_pairs):
    """The operands, with a row for each pair."""
    return op.operands_from(*map(np.stack, zip(*pairs(dtype, classes).values(), strict=True)))


def _log_softmax(m, x):
    return x - m.log(m.exp(x).sum(-1, keepdim=True))


def _mean(m, logs, terms):
    return (m.exp(logs) * terms).sum(-1, keepdim=True)


def _entropy(m, x):
    return -_mean(m, _log_softmax(m, x), _log_softmax(m, x))


def _kl(m, p, q):
    return _mean(m, _log_softmax(m, p), _log_softmax(m, p) - _log_softmax(m, q))


def _js(m, p, q, weight=0.5):
    # A Python number would be rounded to float32.
    w, rest = (m.full([], each, p.dtype) for each in (weight, 1 - weight))
    mixture = m.log(w * m.exp(_log_softmax(m, p)) + rest * m.exp(_log_softmax(m, q)))
    return w * _kl(m, p, mixture) + rest * _kl(m, q, mixture)


# The one with labels has a file of its own.
LOGIT_TABLE = [
    LogitRow("log_softmax", _log_softmax),
    LogitRow("entropy_from_logits", _entropy),
    LogitRow("kl_from_logits", _kl),
    LogitRow("js_from_logits", _js),
]
LOGIT_ROWS = {row.name: row for row in LOGIT_TABLE}

each_of_logits = pytest.mark.parametrize("op", LOGIT_TABLE, ids=str)
each_divergence = pytest.mark.parametrize("op", [r for r in LOGIT_TABLE if r.arity == 2], ids=str)
