"""logsumexp and cross entropy, as rows of a table like that of table.py."""

import dataclasses

import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import RELATIVE_BOUNDS

from ..support.arrays import HALVES, array, finfo, numpy
from .table import LOGIT_TABLE, LogitRow, _error, _log_softmax, relative_error


def _check_gradient(gradient, slope, x, size, path):
    assert gradient.dtype == x.dtype
    bound = 1 if x.dtype.name in HALVES else 10 * RELATIVE_BOUNDS[path, x.dtype.name]
    assert (error := relative_error(gradient, slope, size).max(initial=0)) <= bound, error


def _largest(x, axis):
    return np.where(np.isfinite(x), abs(x), 0).max(axis, keepdims=True)


def _arrays(results):
    return [x if isinstance(x, np.ndarray) else numpy(x) for x in results]


class LogSumExp(LogitRow):
    def check(self, results, operands, g, path, axis=-1, expected=None, **options):
        (value, *gradients), (x,) = _arrays(results), operands
        truth, slope = self.oracle(operands, g, axis, **options)
        assert (value.dtype.name, value.shape) == (options.get("dtype", x.dtype.name), truth.shape)
        with np.errstate(over="ignore"):
            top = x.astype("f8").max(axis, keepdims=True) / options.get("temperature", 1)
        error = _error(value, truth, np.maximum(abs(truth), abs(top)), in_ulp=True).max(initial=0)
        assert error <= (1 if value.dtype.name in HALVES else 4), error
        for gradient in gradients:
            _check_gradient(gradient, slope, x, _largest(slope, axis), path)


@dataclasses.dataclass(frozen=True)
class CrossEntropy(LogitRow):
    """Hard labels name the class `label` in every row, unless `labels` are given."""

    is_soft: bool = False
    label_smoothing: float = 0
    z_loss: float = 0
    label: int = 0

    @paddle.jit.marker.unified
    def __call__(self, x, soft_labels=None, *, axis=-1, labels=None, keepdim=True, **options):
        options = {"dtype": x.dtype, **self.options, **options}
        if self.is_soft:
            loss = pn.cross_entropy_from_logits(x, soft_labels, axis, **options)
            if not keepdim:
                return loss
            if loss.dtype == paddle.float16:  # which the CPU cannot unsqueeze in a graph
                return loss.astype("float32").unsqueeze(axis).astype("float16")
            return loss.unsqueeze(axis) if x.ndim < 9 else paddle.stack([loss], axis)
        if labels is None:
            shape = [paddle.shape(x)[i] if each < 0 else each for i, each in enumerate(x.shape)]
            shape[axis] = 1
            labels = paddle.full(shape, self.label, "int64")
        return pn.cross_entropy_from_logits(x, labels, axis, **options)

    def __str__(self):
        kind = "soft" if self.is_soft else "hard"
        return "-".join(["cross_entropy", kind, *(k for k, v in self.options.items() if v)])

    @property
    def options(self):
        return {"label_smoothing": self.label_smoothing, "z_loss": self.z_loss}

    @property
    def arity(self):
        return 1 + self.is_soft

    def operands_from(self, p, q):
        """The soft labels are the softmax of q, times a number that makes their sum not 1."""
        with np.errstate(all="ignore"):
            weights = np.exp(q.astype("f8") - q.astype("f8").max(-1, keepdims=True))
            weights = weights / weights.sum(-1, keepdims=True) * 0.75
        weights[weights < float(finfo(p.dtype.name).smallest_normal)] = 0
        return [p, array(weights, p.dtype.name)][: self.arity]

    def ordinary(self, dtype, *shapes, seed=0):
        return self.operands_from(
            *array(np.random.default_rng(seed).normal(0, 2, (2, *shapes[0])), dtype)
        )

    def weights(self, operands, axis, labels):
        if self.is_soft:
            return operands[1].astype("f8")
        classes = np.indices(operands[0].shape)[axis]
        return (classes == (self.label if labels is None else labels)).astype("f8")

    def oracle(self, operands, g, axis=-1, labels=None, **options):
        pair = [operands[0], self.weights(operands, axis, labels)]
        with np.errstate(invalid="ignore"):
            found = super().oracle(pair, g, axis, **self.options, **options)
        return found[: 1 + self.arity]

    def check(self, results, operands, g, path, axis=-1, expected=None, labels=None, **options):
        value, *gradients = _arrays(results)
        truth, *slopes = self.oracle(operands, g, axis, labels, **options)
        dtype = options.get("dtype", operands[0].dtype.name)
        assert (value.dtype.name, value.shape) == (dtype, truth.shape)
        error = relative_error(value, truth).max(initial=0)
        assert error <= RELATIVE_BOUNDS.get((path, dtype), 1), error

        for gradient, slope in zip(gradients, slopes, strict=False):
            # A slope may overflow before an incoming gradient below 1 multiplies it.
            with np.errstate(all="ignore"):
                steep = np.isinf(array(slope / g, gradient.dtype.name)) & np.isinf(gradient)
            slope[steep] *= np.inf

        sizes = [_largest(slope, axis) for slope in slopes]
        if operands[0].shape[axis] > 1 and (self.is_soft or self.label_smoothing):
            # The softmax may cancel the weights. The error is then relative to the second largest.
            weights = np.sort(self.weights(operands, axis, labels), axis).take([-2], axis)
            weights = weights + self.label_smoothing / operands[0].shape[axis]
            sizes[0] = np.maximum(sizes[0], weights * abs(g) / options.get("temperature", 1))
        for each in zip(gradients, slopes, operands, sizes, strict=False):
            _check_gradient(*each, path)


def _logsumexp(m, x):
    return m.log(m.exp(x).sum(-1, keepdim=True))


def _cross_entropy(is_soft, label_smoothing=0, z_loss=0):
    """The options are powers of two, which Paddle does not round."""

    def formula(m, x, labels=None):
        labels = labels if is_soft else (m.arange(x.shape[-1]) == 0).astype(x.dtype)
        logs, total = _log_softmax(m, x), _logsumexp(m, x)
        uniform = logs.sum(-1, keepdim=True) * m.full([], 1 / x.shape[-1], x.dtype)
        at_labels = (labels * logs).sum(-1, keepdim=True)
        return (
            z_loss * total * total - (1 - label_smoothing) * at_labels - label_smoothing * uniform
        )

    return CrossEntropy("cross_entropy_from_logits", formula, is_soft, label_smoothing, z_loss)


LOGSUMEXP = LogSumExp("logsumexp", _logsumexp)
PLAIN, SMOOTHED = _cross_entropy(False), _cross_entropy(False, 0.125, 2**-7)
SOFT, SOFT_SMOOTHED = _cross_entropy(True), _cross_entropy(True, 0.125, 2**-7)
LOSSES = [LOGSUMEXP, PLAIN, SMOOTHED, SOFT, SOFT_SMOOTHED]
# These have every option between them.
FEW_LOSSES = [LOGSUMEXP, SMOOTHED, SOFT_SMOOTHED]
LOGITS_AND_LOSSES = [*LOGIT_TABLE, *FEW_LOSSES]

each_of_logits_and_losses = pytest.mark.parametrize("op", LOGITS_AND_LOSSES, ids=str)
each_loss = pytest.mark.parametrize("op", LOSSES, ids=str)
each_of_few_losses = pytest.mark.parametrize("op", FEW_LOSSES, ids=str)


def all_losses(x, y):
    """For a saved model. `y` has the soft labels, then a hard label, and then the row mask."""
    soft, label, mask = y[:, :-2], y[:, -2:-1].astype("int64"), y[:, -1] > 0
    options = {"temperature": 0.7, "row_mask": mask}
    return [
        LOGSUMEXP(x, **options),
        SMOOTHED(x, labels=label, **options),
        SOFT_SMOOTHED(x, soft, **options),
    ]


def inputs_of_all_losses():
    x, soft = SOFT.ordinary("float32", (4, 10))
    x[0, 3], soft[0, 3], x[1] = -np.inf, 0, np.nan
    return [x, np.hstack([soft, np.float32([[2, 1], [-5, 0], [9, 1], [0, 1]])])]


def check_one_of_all_losses(index, results, path):
    """The value, and perhaps the gradient of its sum toward x."""
    op, (x, y), real = FEW_LOSSES[index], inputs_of_all_losses(), [0, 2, 3]
    labels = {"labels": y[real, -2:-1].astype("i8")} if op is SMOOTHED else {}
    assert not any(each[1].any() for each in results)
    results, operands = [each[real] for each in results], [x[real], y[real, :-2]][: op.arity]
    op.check(results, operands, np.ones((3, 1), "f4"), path, temperature=0.7, **labels)
