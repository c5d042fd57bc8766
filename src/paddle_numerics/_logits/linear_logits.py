"""Logits that stand for the product of an output layer, and are never made whole."""

import copy
import math
from typing import Any

import paddle
from paddle import Tensor

from .._compat.autocast import dtype_of_matmul, without_autocast
from .._compat.convert import cast, computable, narrow
from .._compat.dtypes import FLOATS, dtype_of, format_of, promote
from .._compat.mode import DYNAMIC, Mode, captured, current_mode
from .._core.entry import untraced
from .._core.operands import check_same_device, checked, require_tensor
from .._core.primitives import number
from .options import flag, integer, positive

_NAME = "LinearLogits"


class LinearLogits:
    """Stands for `paddle.matmul(hidden, weight, transpose_y=transpose_y) + bias`.

    Every function of logits but `log_softmax` takes it in the place of a tensor, and then makes
    the logits one tile at a time. The results and the gradients are those for `dense()`.

    Args:
        hidden: `[..., features]`.
        weight: `[features, classes]`, or with `transpose_y`, `[classes, features]`.
        bias: `[classes]`. A class is masked where it is -inf.
        transpose_y: As for `paddle.matmul`. Tied embeddings need it.
        softcap: With `c`, the logits are `c * tanh(logits / c)`, in float32 or wider.
        num_classes: Cuts off a padded vocabulary. With `group`, it counts over all ranks.

    >>> logits = pn.LinearLogits(paddle.ones([2, 3]), paddle.zeros([3, 8]), num_classes=4)
    >>> logits.shape
    [2, 4]
    >>> pn.entropy_from_logits(logits).exp().round().tolist()
    [4.0, 4.0]
    """

    @untraced
    def __init__(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        transpose_y: bool = False,
        *,
        softcap: float | None = None,
        num_classes: int | None = None,
    ) -> None:
        self.transpose_y = flag(_NAME, "transpose_y", transpose_y)
        self.hidden, self.weight, self.bias = _checked_tensors(hidden, weight, bias)
        _check_shapes(self.hidden, self.weight, self.bias, self.transpose_y)
        self.softcap = None if softcap is None else positive(_NAME, "softcap", softcap)
        self.num_classes = num_classes
        if num_classes is not None:
            self.num_classes = integer(_NAME, "num_classes", num_classes)
            # Other ranks may have more classes, and only a call with `group` can ask them.
            is_alone = paddle.distributed.get_world_size() == 1
            self.check_num_classes(self.columns if is_alone else -1)
        wider = promote(dtype_of(self.hidden), dtype_of(self.weight))
        self.product_dtype = dtype_of_matmul(wider)

    @property
    def shape(self) -> list[int]:
        classes = self.columns
        if self.num_classes is not None and not 0 <= classes < self.num_classes:
            classes = self.num_classes
        return [*self.hidden.shape[:-1], classes]

    @property
    def dtype(self) -> Any:
        with_bias = self._dtype_with_bias()
        return getattr(paddle, promote(with_bias, "float32") if self.softcap else with_bias)

    @untraced
    def dense(self) -> Tensor:
        """The logits as a tensor, with their history."""
        self.check_num_classes(self.columns)
        mode = current_mode()
        with without_autocast():
            hidden, weight, bias = (
                x if mode is DYNAMIC else captured(x) for x in (self.hidden, self.weight, self.bias)
            )
            if self.num_classes not in (None, self.columns):
                weight = computable(weight)[self.place_of(slice(self.num_classes))]
                bias = None if bias is None else computable(bias)[: self.num_classes]
            return self.logits_of(mode, self.factor(mode, hidden), self.factor(mode, weight), bias)

    def __repr__(self) -> str:
        return f"LinearLogits(shape={self.shape}, dtype={dtype_of(self)})"

    # What follows is for the package's own use.

    @property
    def ndim(self) -> int:
        return int(self.hidden.ndim)

    @property
    def place(self) -> Any:
        return self.hidden.place

    @property
    def columns(self) -> int:
        """How many classes the weight has, with any padding."""
        return int(self.weight.shape[0 if self.transpose_y else 1])

    @property
    def tensors(self) -> list[Tensor]:
        return [x for x in (self.hidden, self.weight, self.bias) if x is not None]

    def replaced(self, **attributes: Any) -> "LinearLogits":
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def check_num_classes(self, available: int) -> None:
        """-1 is a number of classes that is not yet known."""
        if self.num_classes is not None and (
            0 <= available < self.num_classes or self.num_classes < 1
        ):
            most = "the number of classes" if available < 0 else f"the weight's {available} classes"
            raise ValueError(
                f"{_NAME}(): 'num_classes' must be from 1 to {most}, not {self.num_classes}"
            )

    def place_of(self, classes: slice) -> tuple[slice, ...]:
        """The index of some classes in the weight."""
        return (classes,) if self.transpose_y else (slice(None), classes)

    def factor(self, mode: Mode, x: Tensor) -> Tensor:
        """Rounded to the product's dtype, and ready for `paddle.matmul`."""
        return computable(cast(mode, x, self.product_dtype))

    def logits_of(self, mode: Mode, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Of factors, which may have only some of the rows and the classes."""
        product = paddle.matmul(hidden, weight, transpose_y=self.transpose_y)
        logits = narrow(product, self.product_dtype)
        if bias is not None:
            dtype = self._dtype_with_bias()
            logits, bias = (computable(cast(mode, x, dtype)) for x in (logits, bias))
            logits = narrow(logits + bias, dtype)
        if self.softcap is None:
            return logits
        logits = cast(mode, logits, self._dtype_of_cap())
        capped = paddle.tanh(logits * number(logits, 1 / self.softcap)) * number(
            logits, self.softcap
        )
        if bias is not None:
            bias = cast(mode, bias, dtype_of(logits))
            is_masked = (bias < number(bias, -format_of(bias).max)) & paddle.ones_like(
                logits, "bool"
            )
            capped = paddle.where(is_masked, logits, capped)
        return narrow(capped, dtype_of(self))

    def before_softcap(self, logits: Tensor, gradient: Tensor) -> Tensor:
        """The gradient of the sum of the product and the bias, given that of the logits."""
        if self.softcap is None:
            return gradient
        logits = cast(DYNAMIC, logits, self._dtype_of_cap())
        tanh = paddle.where(paddle.isinf(logits), paddle.zeros_like(logits), logits)
        tanh = tanh / number(tanh, self.softcap)
        return gradient * (number(tanh, 1.0) - tanh * tanh).astype(gradient.dtype)

    def _dtype_with_bias(self) -> str:
        if self.bias is None:
            return self.product_dtype
        return promote(self.product_dtype, dtype_of(self.bias))

    def _dtype_of_cap(self) -> str:
        """float32 cannot hold every cap together with its inverse."""
        return dtype_of(self) if abs(math.log2(self.softcap or 1)) < 60 else "float64"


def _checked_tensors(hidden: Any, weight: Any, bias: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    mode, tensors = current_mode(), {"hidden": hidden, "weight": weight}
    tensors |= {} if bias is None else {"bias": bias}
    for name, x in tensors.items():
        require_tensor(_NAME, name, x)
        tensors[name] = checked(mode, _NAME, {name: x}, FLOATS)[name]
    if mode is DYNAMIC:
        check_same_device(_NAME, tensors)
    return tensors["hidden"], tensors["weight"], tensors.get("bias")


def _check_shapes(hidden: Tensor, weight: Tensor, bias: Tensor | None, transpose_y: bool) -> None:
    def fits(a: int, b: int) -> bool:
        return a == b or -1 in (a, b)

    if hidden.ndim == 0:
        raise ValueError(f"{_NAME}(): 'hidden' must have the shape [..., features], not []")
    shape, features = list(weight.shape), hidden.shape[-1]
    if len(shape) != 2 or not fits(shape[transpose_y], features):
        expected = f"[classes, {features}]" if transpose_y else f"[{features}, classes]"
        would_fit = len(shape) == 2 and fits(shape[not transpose_y], features)
        raise ValueError(
            f"{_NAME}(): 'weight' has shape {shape}. For 'hidden' of shape {list(hidden.shape)} it "
            f"must be {expected}" + f". It would fit with transpose_y={not transpose_y}" * would_fit
        )
    classes = shape[not transpose_y]
    if bias is not None and not (bias.ndim == 1 and fits(bias.shape[0], classes)):
        raise ValueError(f"{_NAME}(): 'bias' has shape {list(bias.shape)}, and must be [{classes}]")
