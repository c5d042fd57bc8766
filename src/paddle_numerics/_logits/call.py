"""What a call of a function of logits asks for, once that has been checked."""

from typing import NamedTuple

from paddle import Tensor

from .ranks import Split


class RowOptions(NamedTuple):
    axis: int  # counted from the end, as broadcasting does
    dtype: str  # of the result
    temperature: float = 1.0
    weight: float = 0.5  # of p, in JS
    ignore_index: int = -100
    with_entropy: bool = False
    split: Split | None = None  # if other ranks hold some of the classes


class RowCall(NamedTuple):
    function: str
    operands: list[Tensor]
    operand_dtype: str  # which the operands have by the time that they reach a path
    options: RowOptions
    label: Tensor | None = None  # with an axis in the place of the classes
    keepdim: bool = True  # of the first result. Any entropy after it never keeps the class axis

    @property
    def keeps_axis(self) -> list[bool]:
        """For each result."""
        return [self.keepdim, *[False] * self.options.with_entropy]

    @property
    def tensors(self) -> list[Tensor]:
        return self.operands if self.label is None else [*self.operands, self.label]
