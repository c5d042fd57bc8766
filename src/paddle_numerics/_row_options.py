"""What a call of a function of logits asks for, once that has been checked."""

from typing import NamedTuple

from paddle import Tensor

from ._ranks import Split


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
    operands: list[Tensor]  # of one dtype
    options: RowOptions
    label: Tensor | None = None  # with an axis in the place of the classes
