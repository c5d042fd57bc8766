"""What a call of a function of logits asks for, once that has been checked."""

from typing import NamedTuple

from paddle import Tensor

from .._declarations import ALL_OF_LOGITS, OfLogits
from .linear_logits import LinearLogits
from .options import RowOptions
from .ranks import Split


def tensors_of(operand: Tensor | LinearLogits) -> list[Tensor]:
    return operand.head.tensors if isinstance(operand, LinearLogits) else [operand]


class RowCall(NamedTuple):
    function: str
    operands: list[Tensor]  # the logits, and then any soft labels. tiles/ takes LinearLogits too.
    operand_dtype: str  # which the logits have by the time that they reach a path
    axis: int  # counted from the end, as broadcasting does
    dtype: str  # of the results
    options: RowOptions
    keepdim: bool = True  # of the first result. Any entropy after it never keeps the class axis.
    label: Tensor | None = None  # with an axis in the place of the classes
    row_mask: Tensor | None = None  # with such an axis too
    split: Split | None = None  # if other ranks hold some of the classes
    k: int = 0  # The labels are so many of the highest classes, which are then a result too.
    excluded: Tensor | None = None  # classes that count as -inf, shaped as labels are

    @property
    def declared(self) -> OfLogits:
        return ALL_OF_LOGITS[self.function]

    @property
    def width(self) -> int:
        """The extent of a reduced result in the place of the classes."""
        return self.k or (1 if self.label is None else self.label.shape[self.axis])

    @property
    def named_classes(self) -> Tensor | None:
        """The integers that must name classes, and be the same on every rank."""
        return self.excluded if self.label is None else self.label

    @property
    def reduces(self) -> bool:
        return self.declared.reduces

    @property
    def keeps_axis(self) -> list[bool]:
        """Tells for each result whether it keeps the class axis."""
        return [self.keepdim, *[False] * self.options.return_entropy, *[True] * bool(self.k)]

    @property
    def tensors(self) -> list[Tensor]:
        return [x for x in (*self.operands, self.named_classes, self.row_mask) if x is not None]

    def without_tensors(self) -> "RowCall":
        """Drops the tensors, which would make a reference cycle if a hook kept them."""
        return self._replace(operands=[], label=None, row_mask=None, excluded=None)
