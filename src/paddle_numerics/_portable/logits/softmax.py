"""The weights of a softmax. Paddle's own softmax clips, and its exp never gives an exact 0."""

import math

import paddle
from paddle import Tensor

from ..._compat.dtypes import format_of
from ..primitives import number, where
from .row_form import any_of, highest

# Weights are multiplied by e to this power, so that those of very improbable classes stay normal.
HEADROOM = 20.0


def exp_or_zero(x: Tensor) -> Tensor:
    negligible = x < number(x, math.log(format_of(x).min_normal) + 1)
    return where(negligible, 0.0, paddle.exp(x))


class Softmax:
    def __init__(self, x: Tensor) -> None:
        self.logits, self.top = x, highest(x)
        self.undefined = any_of(paddle.isnan(x)) | paddle.isinf(self.top)

    def is_highest(self) -> Tensor:
        return self.logits >= self.top

    def half_logits(self) -> Tensor:
        """Relative to the highest. The whole difference of two finite logits may overflow."""
        half = number(self.top, 0.5)
        return self.logits * half - self.top * half

    def root(self, headroom: Tensor) -> Tensor:
        """Of each weight: a product with it may matter where the weight itself would underflow."""
        return exp_or_zero(self.half_logits() + headroom * number(headroom, 0.5))

    def weights(self, headroom: Tensor) -> Tensor:
        root = self.root(headroom)
        return root * root
