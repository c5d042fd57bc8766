"""Small output layers, the functions to try on them, and the truth in NumPy."""

import contextlib
import dataclasses
from collections.abc import Callable
from unittest import mock

import numpy as np
import paddle
import pytest
from scipy import special

import paddle_numerics as pn
from paddle_numerics._logits.tiles import plan

from ..support.arrays import array, finfo, numpy, tensor

# With these, ROWS make two blocks, and CLASSES three tiles. The last of each is shorter.
BLOCK, TILE = 4, 8
ROWS, FEATURES, CLASSES = 7, 3, 21
TEMPERATURE = 0.7


@contextlib.contextmanager
def small_tiles(rows=BLOCK, classes=TILE, kept=0):
    """With `kept` bytes, tiles may be kept. Without, each pass makes them again."""
    limits = plan.Limits(rows, classes, 1 << 40, kept, 2)
    with mock.patch.multiple(plan, ON_A_CPU=limits, ON_A_GPU=limits):
        yield


@contextlib.contextmanager
def noting_products():
    """Lists the shape of each product, and lets Paddle make it."""
    shapes, matmul = [], paddle.matmul

    def noting(*arguments, **keywords):
        product = matmul(*arguments, **keywords)
        shapes.append(tuple(product.shape))
        return product

    with mock.patch.object(paddle, "matmul", noting):
        yield shapes


@dataclasses.dataclass
class Head:
    """The weight is [features, classes] here, whatever the call is given."""

    hidden: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None = None
    transpose_y: bool = False
    softcap: float | None = None
    num_classes: int | None = None

    @classmethod
    def exact(cls, dtype="float32", rows=(ROWS,), classes=CLASSES, seed=0, bias=True, **keywords):
        """Its numbers have so few bits that every dtype holds the logits."""
        rng = np.random.default_rng(seed)
        shapes = [(*rows, FEATURES), (FEATURES, classes), (classes,)][: 2 + bias]
        return cls(*(array(rng.integers(-6, 7, each) / 4, dtype) for each in shapes), **keywords)

    def arrays(self):
        weight = self.weight.T if self.transpose_y else self.weight
        return [self.hidden, weight] + [self.bias] * (self.bias is not None)

    def linear(self, wanted=(True, True, True)):
        self.tensors = [
            tensor(x, grad=each) for x, each in zip(self.arrays(), wanted, strict=False)
        ]
        options = {name: getattr(self, name) for name in ("transpose_y", "softcap", "num_classes")}
        return pn.LinearLogits(*self.tensors, **options)

    def _uncapped(self):
        classes = slice(self.num_classes)
        product = self.hidden.astype("f8") @ self.weight[:, classes].astype("f8")
        return product if self.bias is None else product + self.bias[classes].astype("f8")

    def logits(self):
        x, cap = self._uncapped(), self.softcap
        return np.where(x == -np.inf, x, cap * np.tanh(x / cap)) if cap else x

    def gradients(self, of_logits):
        """Each with the sum of the sizes of its terms, to which its error is relative."""
        x = np.nan_to_num(self._uncapped(), neginf=-np.inf)
        extra = of_logits.ndim - x.ndim
        broadcast = [i for i in range(of_logits.ndim) if i < extra or x.shape[i - extra] == 1]
        slope = np.where(x == -np.inf, 1, np.cosh(x / self.softcap) ** -2) if self.softcap else 1

        def chain(g, hidden, weight):
            g = g.sum(tuple(broadcast)).reshape(x.shape).reshape(-1, x.shape[-1])
            g = np.pad(g, [(0, 0), (0, weight.shape[1] - g.shape[1])])
            of_weight = hidden.reshape(len(g), len(weight)).T @ g
            of_hidden = (g @ weight.T).reshape(hidden.shape)
            return [of_hidden, of_weight.T if self.transpose_y else of_weight, g.sum(0)]

        hidden, weight = (np.nan_to_num(each.astype("f8")) for each in (self.hidden, self.weight))
        sizes = chain(abs(of_logits), abs(hidden), abs(weight))
        return list(zip(chain(of_logits * slope, hidden, weight), sizes, strict=True))

    def check_gradients(self, of_logits, found=None, ulps=30):
        found = found or [None if x.stop_gradient else x.grad for x in self.tensors]
        for x, gradient, (truth, size) in zip(
            self.tensors, found, self.gradients(of_logits), strict=False
        ):
            assert x.stop_gradient == (gradient is None)
            if gradient is not None:
                assert (gradient.dtype, gradient.shape) == (x.dtype, x.shape)
                dtypes = [numpy(gradient).dtype.name, self.hidden.dtype.name]
                assert_close(gradient, truth, size.max(initial=0) * (size > 0), dtypes, ulps)


def assert_close(found, truth, size=None, dtypes=None, ulps=30):
    """Within `ulps` of `size`, or within two in a half type. A size of 0 asks for an exact 0."""
    found = numpy(found)
    assert found.shape == truth.shape
    eps = max(float(finfo(each).eps) for each in dtypes or [found.dtype.name])
    size = np.maximum(abs(truth), 1) * (truth != 0) if size is None else size
    with np.errstate(invalid="ignore"):
        is_close = abs(found.astype("f8") - truth) <= size * eps * (2 if eps > 1e-4 else ulps)
    assert (is_close & np.isfinite(truth) | (found == truth)).all(), (found, truth)


def labels_for(rows=(ROWS,), classes=CLASSES, count=3):
    """They lie on the edges of tiles, repeat, and are ignored: in row 1, all of them."""
    choices = np.minimum([0, TILE - 1, TILE, 2 * TILE - 1, 2 * TILE, classes], classes - 1)
    labels = np.random.default_rng(2).choice(choices, (int(np.prod(rows)), count))
    labels[1:2], labels[2:3, 1:], labels[3:4, -1:] = -100, labels[2:3, :1], -100
    return labels.reshape(*rows, count)


def _softmax(x):
    logs = special.log_softmax(x / TEMPERATURE, -1)
    return np.exp(logs), np.where(logs == -np.inf, 0, logs)


def _deviations(probabilities, terms):
    """The mean of the terms, and its gradient if they were constant."""
    mean = (probabilities * terms).sum(-1, keepdims=True)
    return mean, probabilities * (terms - mean) / TEMPERATURE


def _with_labels(xs, labels, g):
    (probabilities, logs), count = _softmax(xs[0]), labels.shape[-1]
    one_hot = labels[..., None] == np.arange(logs.shape[-1])
    at_classes = (one_hot * g[..., :count, None]).sum(-2)
    entropy, slope = _deviations(probabilities, -logs)
    of_labels = (at_classes - probabilities * at_classes.sum(-1, keepdims=True)) / TEMPERATURE
    value = np.concatenate([(one_hot * logs[..., None, :]).sum(-1), entropy], -1)
    return value[..., : g.shape[-1]], [of_labels + slope * g[..., count:].sum(-1, keepdims=True)]


def _logsumexp(xs, _, g):
    total = special.logsumexp(xs[0] / TEMPERATURE, -1, keepdims=True)
    return total, [_softmax(xs[0])[0] * g / TEMPERATURE]


def _entropy(xs, _, g):
    probabilities, logs = _softmax(xs[0])
    value, slope = _deviations(probabilities, -logs)
    return value, [slope * g]


def _cross_entropy(xs, labels, g):
    (probabilities, logs), is_real = _softmax(xs[0]), xs[0] > -np.inf
    target = xs[1] if xs[1:] else labels[..., :1] == np.arange(logs.shape[-1])
    counts = 1 if xs[1:] else labels[..., :1] != -100
    weights = 0.875 * target + 0.125 * is_real / is_real.sum(-1, keepdims=True)
    total = _logsumexp(xs, None, g)[0]
    value = 2**-7 * total**2 - (weights * logs).sum(-1, keepdims=True)
    slope = probabilities * (weights.sum(-1, keepdims=True) + 2**-6 * total) - weights
    return value * counts, [slope * counts * g / TEMPERATURE, -0.875 * logs * g][: len(xs)]


def _kl(xs, _, g):
    (p, log_p), (q, log_q) = map(_softmax, xs)
    value, slope = _deviations(p, log_p - log_q)
    return value, [slope * g, (q - p) * g / TEMPERATURE]


def _js(xs, _, g):
    (p, log_p), (q, log_q) = map(_softmax, xs)
    mixture = np.log(0.25 * p + 0.75 * q + 1e-300)
    (a, of_p), (b, of_q) = _deviations(p, log_p - mixture), _deviations(q, log_q - mixture)
    return 0.25 * a + 0.75 * b, [0.25 * of_p * g, 0.75 * of_q * g]


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    call: Callable  # of the operands, the labels and the keywords; it gives a list of results
    truth: Callable  # of the logits, the labels and the incoming gradient
    heads: int = 1
    widths: tuple[int, ...] = (1,)

    def __str__(self):
        return self.name

    def incoming(self, rows):
        return np.random.default_rng(1).integers(-8, 9, (*rows, sum(self.widths))) / 4

    def run(self, operands, labels, g, **keywords):
        """The results, side by side, after a backward pass."""
        results = self.call(*operands, tensor(labels), temperature=TEMPERATURE, **keywords)
        rows = g.shape[:-1]
        wide = [
            x.astype("float64").reshape([*rows, n])
            for x, n in zip(results, self.widths, strict=True)
        ]
        parts = np.split(g, np.cumsum(self.widths)[:-1], -1)
        loss = sum((x * tensor(part)).sum() for x, part in zip(wide, parts, strict=True))
        if not loss.stop_gradient:
            loss.backward()
        shaped = (numpy(x).reshape(*rows, n) for x, n in zip(results, self.widths, strict=True))
        return tensor(np.concatenate(list(shaped), -1))

    def check(
        self, heads, labels=None, is_real=None, wanted=(True, True, True), ulps=30, **keywords
    ):
        """Against the truth for the heads' logits."""
        with np.errstate(all="ignore"):
            xs = np.broadcast_arrays(*(each.logits() for each in heads))
            rows = xs[0].shape[:-1]
            labels = labels_for(rows, xs[0].shape[-1]) if labels is None else labels
            g, real = self.incoming(rows), True if is_real is None else is_real[..., None]
            truth, slopes = self.truth(xs, labels, g)
        if is_real is not None:
            keywords["row_mask"] = tensor(is_real)
        value = self.run([each.linear(wanted) for each in heads], labels, g, **keywords)
        assert_close(value, np.where(real, truth, 0))
        for head, slope in zip(heads, slopes, strict=True):
            with np.errstate(all="ignore"):
                head.check_gradients(np.where(real, slope, 0), ulps=ulps)


_SMOOTHED = {"label_smoothing": 0.125, "z_loss": 2**-7}
LABELS = Function(
    "labels", lambda x, y, **k: [pn.log_prob_from_logits(x, y, **k)], _with_labels, 1, (3,)
)
WITH_ENTROPY = Function(
    "labels and entropy",
    lambda x, y, **k: pn.log_prob_from_logits(x, y, return_entropy=True, **k),
    _with_labels,
    widths=(3, 1),
)
CROSS_ENTROPY = Function(
    "cross entropy",
    lambda x, y, **k: [pn.cross_entropy_from_logits(x, y[..., 0], **_SMOOTHED, **k)],
    _cross_entropy,
)
SOFT = Function(
    "soft labels",
    lambda x, soft, _, **k: [pn.cross_entropy_from_logits(x, soft, **_SMOOTHED, **k)],
    _cross_entropy,
)
LOGSUMEXP = Function("logsumexp", lambda x, _, **k: [pn.logsumexp(x, -1, **k)], _logsumexp)
ENTROPY = Function("entropy", lambda x, _, **k: [pn.entropy_from_logits(x, **k)], _entropy)
KL = Function("KL", lambda p, q, _, **k: [pn.kl_from_logits(p, q, **k)], _kl, 2)
JS = Function("JS", lambda p, q, _, **k: [pn.js_from_logits(p, q, weight=0.25, **k)], _js, 2)
FUNCTIONS = [LABELS, WITH_ENTROPY, CROSS_ENTROPY, LOGSUMEXP, ENTROPY, KL, JS]

each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=str)
each_of_few = pytest.mark.parametrize("function", [WITH_ENTROPY, CROSS_ENTROPY, KL], ids=str)


def heads_for(function, *arguments, **keywords):
    return [Head.exact(*arguments, seed=seed, **keywords) for seed in range(function.heads)]
