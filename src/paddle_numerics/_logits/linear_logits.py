"""Logits that stand for the product of an output layer, and are never made whole."""

from collections.abc import KeysView
from typing import Any

import paddle
from paddle import Tensor

from .._compat.autocast import dtype_of_matmul, without_autocast
from .._compat.convert import detached
from .._compat.dtypes import FLOATS, dtype_of, promote
from .._compat.mode import DYNAMIC, Mode, captured, current_mode
from .._core import shards
from .._core.containers import Container, unless_from_items
from .._core.entry import untraced
from .._core.operands import check_same_device, checked, require_tensor
from . import dense
from .head import Head
from .options import flag, integer, positive
from .snapshot import Snapshot

_NAME = "LinearLogits"


class LinearLogits(Container):
    """Stands for `paddle.matmul(hidden, weight, transpose_y=transpose_y) + bias`.

    Every function of logits but `log_softmax` takes it in the place of a tensor, and then makes
    the logits one tile at a time. The results and the gradients are those of the product at the
    moment when the object is made. If an argument changes after that, its use is an error.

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
    @unless_from_items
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
        transpose_y = flag(_NAME, "transpose_y", transpose_y)
        hidden, weight, bias = _checked_tensors(hidden, weight, bias)
        _check_shapes(hidden, weight, bias, transpose_y)
        softcap = None if softcap is None else positive(_NAME, "softcap", softcap)
        num_classes = None if num_classes is None else integer(_NAME, "num_classes", num_classes)
        dtype = dtype_of_matmul(promote(dtype_of(hidden), dtype_of(weight)))
        head = Head(hidden, weight, bias, transpose_y, softcap, num_classes, dtype)
        # Other ranks may have more classes, and only a call with `group` can ask them.
        check_num_classes(head, head.columns if paddle.distributed.get_world_size() == 1 else -1)
        if not paddle.is_grad_enabled() and isinstance(hidden, paddle.pir.Value):
            head = head.with_tensors(list(map(detached, head.tensors)))
        self.take_items(head._asdict())

    @property
    def shape(self) -> list[int]:
        return [*self.head.hidden.shape[:-1], self.head.classes]

    @property
    def dtype(self) -> Any:
        return getattr(paddle, self.head.dtype)

    @untraced
    def dense(self) -> Tensor:
        """The logits as a tensor, with their history."""
        check_num_classes(self.head, self.head.columns)
        with without_autocast():
            return self.made_whole(current_mode(), f"{_NAME}.dense", None)

    def __repr__(self) -> str:
        return f"LinearLogits(shape={self.shape}, dtype={self.head.dtype})"

    # What follows is for Paddle's and the package's own use.

    head: Head
    snapshot: Snapshot | None  # A graph needs none, as nothing changes in it.

    def take_items(self, items: dict[str, Any]) -> None:
        head, self.snapshot = Head(**items), None
        if all(isinstance(x, Tensor) for x in head.tensors) and paddle.in_dynamic_mode():
            with without_autocast():
                self.snapshot = Snapshot(head.tensors)
            head = head.with_tensors(self.snapshot.tensors)
        self.head = head
        self.update(head._asdict())

    def keys(self) -> KeysView[str]:  # type: ignore[override]
        """Paddle asks for these when it takes the tensors out, as for a graph."""
        if self.snapshot and paddle.in_dynamic_mode():
            with without_autocast():
                self.snapshot.check_numbers(_NAME)
                self.update(self.head.with_tensors(self.snapshot.with_first_flags())._asdict())
        return super().keys()

    def values(self) -> list[Any]:  # type: ignore[override]
        """DataParallel takes a parameter for unused unless one of these is computed from it."""
        with without_autocast():
            node = self.snapshot.node() if self.snapshot and paddle.in_dynamic_mode() else None
        return [node.zero] if node else list(super().values())

    @property
    def ndim(self) -> int:
        return int(self.head.hidden.ndim)

    @property
    def place(self) -> Any:
        return self.head.hidden.place

    def cut_to(self, num_classes: int) -> "LinearLogits":
        cut = dict.__new__(LinearLogits)
        cut.head, cut.snapshot = self.head._replace(num_classes=num_classes), self.snapshot
        return cut

    def made_whole(self, mode: Mode, function: str, is_real: Tensor | None) -> Tensor:
        """`is_real` has the rows that count, with an axis in the place of the classes."""
        if not self.snapshot:
            return dense.logits(mode, self.head, is_real)
        if mode is not DYNAMIC:
            # A graph that holds the arguments would read their later values.
            with paddle.base.dygraph.guard(self.place):
                logits = self.made_whole(DYNAMIC, function, None)
            return captured(logits)
        self.snapshot.check_history(function, self)
        self.snapshot.check_numbers(function)
        head = self.head.with_tensors(self.snapshot.with_first_flags())
        if shards.any_is_distributed(head.tensors):
            return dense.distributed_logits(function, head, is_real)
        return dense.logits(mode, head, is_real)


def check_num_classes(head: Head, available: int) -> None:
    """-1 is a number of classes that is not yet known."""
    if head.num_classes is not None and (0 <= available < head.num_classes or head.num_classes < 1):
        most = "the number of classes" if available < 0 else f"the weight's {available} classes"
        raise ValueError(
            f"{_NAME}(): 'num_classes' must be from 1 to {most}, not {head.num_classes}"
        )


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
