"""What a call of a function of logits asks for, once that has been checked."""

from typing import NamedTuple

from paddle import Tensor

from .._declarations import OF_LOGITS
from .linear_logits import LinearLogits
from .options import RowOptions
from .ranks import Split


def tensors_of(operand: Tensor | LinearLogits) -> list[Tensor]:
    return operand.tensors if isinstance(operand, LinearLogits) else [operand]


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

    @property
    def reduces(self) -> bool:
        return OF_LOGITS[self.function].reduces

    @property
    def keeps_axis(self) -> list[bool]:
        """For each result."""
        return [self.keepdim, *[False] * self.options.return_entropy]

    @property
    def tensors(self) -> list[Tensor]:
        return [x for x in (*self.operands, self.label, self.row_mask) if x is not None]

    def without_tensors(self) -> "RowCall":
        """For a hook to keep. The caller's tensor may later lead to that hook, and so never die."""
        return self._replace(operands=[], label=None, row_mask=None)
