"""An output layer's tensors and options, and the arithmetic that makes logits of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from .._compat.convert import cast, computable, narrow
from .._compat.dtypes import dtype_of, format_of, promote
from .._compat.mode import DYNAMIC, Mode
from .._core.primitives import number


class Head(NamedTuple):
    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    transpose_y: bool
    softcap: float | None
    num_classes: int | None
    product_dtype: str

    @property
    def tensors(self) -> list[Tensor]:
        return [x for x in self[:3] if x is not None]

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Head":
        return self._replace(**dict(zip(self._fields, tensors, strict=False)))

    @property
    def columns(self) -> int:
        """How many classes the weight has, with any padding."""
        return int(self.weight.shape[0 if self.transpose_y else 1])

    @property
    def classes(self) -> int:
        is_cut = self.num_classes is not None and not 0 <= self.columns < self.num_classes
        return self.num_classes if is_cut else self.columns  # type: ignore[return-value]

    @property
    def dtype_with_bias(self) -> str:
        if self.bias is None:
            return self.product_dtype
        return promote(self.product_dtype, dtype_of(self.bias))

    @property
    def dtype(self) -> str:
        return promote(self.dtype_with_bias, "float32") if self.softcap else self.dtype_with_bias

    @property
    def dtype_of_cap(self) -> str:
        """float32 cannot hold every cap together with its inverse."""
        return self.dtype if abs(math.log2(self.softcap or 1)) < 60 else "float64"

    def logits(self, mode: Mode) -> Tensor:
        """Makes all the logits, with their history."""
        weight, bias = self.weight, self.bias
        if self.num_classes not in (None, self.columns):
            own, weight = slice(self.num_classes), computable(weight)
            weight = weight[own] if self.transpose_y else weight[:, own]
            bias = None if bias is None else computable(bias)[own]
        factors = (computable(cast(mode, x, self.product_dtype)) for x in (self.hidden, weight))
        logits = narrow(paddle.matmul(*factors, transpose_y=self.transpose_y), self.product_dtype)
        logits = logits if bias is None else self.plus_bias(mode, logits, bias)
        return logits if self.softcap is None else self.capped(mode, logits, bias)

    def plus_bias(self, mode: Mode, product: Tensor, bias: Tensor) -> Tensor:
        product, bias = (computable(cast(mode, x, self.dtype_with_bias)) for x in (product, bias))
        return narrow(product + bias, self.dtype_with_bias)

    def capped(self, mode: Mode, logits: Tensor, bias: Tensor | None) -> Tensor:
        assert self.softcap
        logits = cast(mode, logits, self.dtype_of_cap)
        cap, inverse = number(logits, self.softcap), number(logits, 1 / self.softcap)
        capped = paddle.tanh(logits * inverse) * cap
        if bias is not None:
            bias = cast(mode, bias, dtype_of(logits))
            is_masked = bias < number(bias, -format_of(bias).max)
            capped = paddle.where(is_masked & paddle.ones_like(logits, "bool"), logits, capped)
        return narrow(capped, self.dtype)

    def before_softcap(self, logits: Tensor, gradient: Tensor) -> Tensor:
        """Turns the gradient of capped logits into that of the product."""
        assert self.softcap
        tanh = cast(DYNAMIC, logits, self.dtype_of_cap)
        tanh = tanh.masked_fill(paddle.isinf(tanh), 0).divide_(number(tanh, self.softcap))
        slope = number(tanh, 1.0) - tanh.multiply_(tanh)
        return slope.astype(gradient.dtype).multiply_(gradient)
