"""One of several classes. It is made of the functions of logits, and so makes no softmax."""

import math
from collections.abc import Sequence

import paddle
from paddle import Tensor

from .._compat.autocast import without_autocast
from .._compat.convert import detached
from .._compat.dtypes import FLOATS, dtype_of
from .._compat.mode import captured
from .._core import any_order
from .._core.entry import untraced
from .._core.primitives import is_zero, where
from .._elementwise.logarithmic import xlog1py
from .._logits.functions import (
    entropy_from_logits,
    kl_from_logits,
    log_prob_from_logits,
    log_softmax,
)
from . import _draws
from ._base import Distribution, Point, attribute, rounded, sample_shape
from ._formulas import log, total
from ._masks import filled_where, impossible_where, is_known_false, nan_where
from ._parameters import NOT_NEGATIVE, REAL, Given, as_float, one_of, or_no_count
from ._weights import exponential, plain


def _classes_of_each_row(logits: Tensor) -> Tensor:
    """Returns their number, in float64 and in the shape of the batch."""
    if paddle.in_dynamic_mode():
        return paddle.full(logits.shape[:-1], logits.shape[-1], "float64", device=logits.place)
    extents = paddle.shape(logits)
    rows = [extents[axis] if n < 0 else n for axis, n in enumerate(logits.shape[:-1])]
    return paddle.zeros(rows, "float64") + extents[-1].astype("float64")


def _at_labels(logits: Tensor, labels: Tensor, dtype: str) -> Tensor:
    """The labels have the shape of the result. Those that share a row are scored in one pass."""
    rank = labels.ndim
    rows = [1] * (rank + 1 - logits.ndim) + list(logits.shape[:-1])
    shared = [axis for axis in range(rank) if rows[axis] == 1 and labels.shape[axis] != 1]
    if logits.ndim <= rank:
        logits = logits.unsqueeze(list(range(rank + 1 - logits.ndim)))
    if not shared:
        return log_prob_from_logits(logits, labels, dtype=dtype)
    order = [axis for axis in range(rank) if axis not in shared] + shared
    labels = labels.transpose(order)
    flat = log_prob_from_logits(
        logits.squeeze(shared), labels.flatten(rank - len(shared)), dtype=dtype
    )
    shaped = flat.reshape(paddle.shape(labels) if -1 in labels.shape else labels.shape)
    return shaped.transpose([order.index(axis) for axis in range(rank)])


class Categorical(Distribution):
    """Gives the index of a class, with the probabilities `probs / sum(probs)` or `softmax(logits)`.

    Both are keywords, since Paddle and PyTorch read a first argument in different ways.

    >>> round(pn.distribution.Categorical(logits=[-1, 0, 2]).log_prob(0).item(), 2)
    -3.17
    """

    @untraced
    def __init__(self, *, probs: Given | None = None, logits: Given | None = None) -> None:
        form, x = one_of("Categorical", probs=probs, logits=logits)
        super().__init__({form: (x, REAL if form == "logits" else NOT_NEGATIVE)}, has_classes=True)
        self._event_shape = ()

    def _own_logits(self) -> Tensor:
        """Returns logits that are not normalised. Given ones are not copied."""
        given = self._tensors().get("logits")
        if given is not None and dtype_of(given) in FLOATS:
            return given if paddle.in_dynamic_mode() else captured(given)
        at = self._point("float64")
        return at.logits if "logits" in at else log(at.probs)

    def _wide_enough(self, dtype: str, *logits: Tensor) -> str:
        return "float64" if "float64" in map(dtype_of, logits) else dtype

    def _for_classes_at_zero(self, log_prob: Tensor) -> Tensor:
        """A probability of 0 has a logit of -inf, which gets no gradient. It gets its own here."""
        probs = self._point("float64").probs
        if is_known_false(is_empty := is_zero(probs)):
            return log_prob
        parts = (where(is_empty, probs, 0.0).sum(-1), where(is_empty, 0.0, probs).sum(-1))
        ratio = any_order.divide(*parts) if paddle.in_dynamic_mode() else parts[0] / parts[1]
        return log_prob - xlog1py(1.0, ratio)

    @untraced
    def log_prob(self, value: Given) -> Tensor:
        """An index that is no class, such as -100, gives -inf and a gradient of 0."""
        given, dtype = self._value(value), self._dtype()
        with without_autocast():
            logits = self._own_logits()
            classes = _classes_of_each_row(logits)
            index = detached(as_float(given, "float64", logits)) + paddle.zeros_like(classes)
            is_outside, is_unknown = or_no_count(index >= classes, index), paddle.isnan(index)
            labels = filled_where(is_outside | is_unknown, 0.0, index).astype("int64")
            result = _at_labels(logits, labels, self._wide_enough(dtype, logits))
            result = self._for_classes_at_zero(result) if "probs" in self._given else result
            result = nan_where(is_unknown, rounded(result, dtype))
            return impossible_where(is_outside, result, is_density=False)

    @untraced
    def entropy(self) -> Tensor:
        with without_autocast():
            logits, dtype = self._own_logits(), self._dtype()
            return rounded(
                entropy_from_logits(logits, dtype=self._wide_enough(dtype, logits)), dtype
            )

    @untraced
    def kl_divergence(self, other: "Categorical") -> Tensor:
        self._check_other(other)
        with without_autocast():
            p, q, dtype = (
                self._own_logits(),
                other._own_logits(),
                self._dtype(*other._given.values()),
            )
            return rounded(kl_from_logits(p, q, dtype=self._wide_enough(dtype, p, q)), dtype)

    @untraced
    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        extents = sample_shape("Categorical.sample", shape)
        with without_autocast(), paddle.no_grad():
            probs = self._probs(self._point_to_draw_from(()))
            _draws.require_no_nan("Categorical", next(iter(self._given)), probs)
            draws = _draws.categorical(probs.reshape([-1, probs.shape[-1]]), math.prod(extents))
            return draws.T.reshape([*extents, *self.batch_shape])

    def _probs(self, at: Point) -> Tensor:
        if "probs" in at:
            return at.probs / total([at.probs])
        return plain(exponential(log_softmax(at.logits), is_precise=False))

    def _is_as_given(self, name: str) -> bool:
        return False  # The attributes are normalised.

    @attribute
    def probs(self, at: Point) -> Tensor:
        return self._probs(at)

    @attribute
    def logits(self, at: Point) -> Tensor:
        return log_softmax(at.logits if "logits" in at else log(at.probs))

    @attribute
    def mean(self, at: Point) -> Tensor:
        """It is NaN, since classes have no order."""
        rows = detached(next(iter(at.values()))).sum(-1)
        return nan_where(paddle.ones_like(rows, "bool"), rows)

    variance = mean

    @attribute
    def mode(self, at: Point) -> Tensor:
        return next(iter(at.values())).argmax(-1)
