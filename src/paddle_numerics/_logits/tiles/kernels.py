"""The steps of steps.py as one call each of the operator in csrc/paddle/tiles.h."""

import enum
import struct
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle import Tensor

from ..._compat import private
from ..._compat.devices import is_on_cpu
from ..._compat.dtypes import FLOATS, dtype_of
from ..head import Head
from .matrix import Matrix
from .steps import Steps


class _Step(enum.IntEnum):
    """pn_tile_step in csrc/pn_kernels.h says what each does."""

    COPY = 0
    ADD = 1
    CAP = 2
    UNCAP = 3
    PICK = 4
    HIGHEST = 5
    CHECKSUM = 6


class _Words(NamedTuple):
    step: _Step
    rows: int
    columns: int
    result_dtype: int
    from_offset: int
    from_row_stride: int
    from_column_stride: int
    to_offset: int
    to_row_stride: int
    beside_row_stride: int
    count: int  # type: ignore[assignment]
    first_class: int
    cap: float

    @staticmethod
    def of(step: _Step, shape: Sequence[int], dtype: str = "float32") -> "_Words":
        """Describes a step on a whole contiguous matrix, whose other tensors have its shape."""
        rows, columns = shape
        return _Words(
            step, rows, columns, FLOATS.index(dtype), 0, columns, 1, 0, columns, columns, 0, 0, 1.0
        )


def _run(
    words: _Words, x: Tensor, to: Tensor | None = None, beside: Tensor | None = None
) -> Tensor:
    """Writes into `to`, or else returns a new matrix."""
    nothing = _NOTHING.get(str(x.place))
    if nothing is None:
        nothing = _NOTHING.setdefault(str(x.place), paddle.empty([0], "float32", device=x.place))
    packed = list(struct.unpack("13q", struct.pack("12qd", *words)))
    inputs = (x, nothing if to is None else to, nothing if beside is None else beside)
    return private.run_operator("pn_tile", *inputs, packed)[0]


_NOTHING: dict[str, Tensor] = {}  # an empty tensor for each place


class Kernels(Steps):
    scratch_bytes = 0

    def _copied(self, matrix: Matrix, dtype: str, columns: range) -> Tensor:
        first_row = matrix.rows.start if matrix.places is None else 0
        words = _Words.of(_Step.COPY, (len(matrix.rows), len(columns)), dtype)._replace(
            from_offset=first_row * matrix.row_stride + columns.start * matrix.column_stride,
            from_row_stride=matrix.row_stride,
            from_column_stride=matrix.column_stride,
            beside_row_stride=0,
        )
        return _run(words, matrix.memory, None, matrix.places)

    def write(self, whole: Tensor, row: int, column: int, part: Tensor) -> None:
        self._put(_Step.COPY, whole, row, column, part)

    def add(self, whole: Tensor, row: int, part: Tensor) -> None:
        self._put(_Step.ADD, whole, row, 0, part)

    def _put(self, step: _Step, whole: Tensor, row: int, column: int, part: Tensor) -> None:
        rows, length = whole.shape
        assert row + len(part) <= rows
        assert column + part.shape[1] <= length
        if part.size:
            words = _Words.of(step, part.shape)
            _run(words._replace(to_offset=row * length + column, to_row_stride=length), part, whole)

    def capped(self, head: Head, logits: Tensor, bias: Tensor | None) -> Tensor:
        if not _caps_faster(head, logits):
            return super().capped(head, logits, bias)
        words = _Words.of(_Step.CAP, logits.shape, head.dtype)
        return _run(words._replace(beside_row_stride=0, cap=head.softcap or 1), logits, None, bias)

    def before_cap(self, head: Head, logits: Tensor, gradient: Tensor, dtype: str) -> Tensor:
        if not _caps_faster(head, logits):
            return super().before_cap(head, logits, gradient, dtype)
        words = _Words.of(_Step.UNCAP, logits.shape, dtype)
        return _run(words._replace(cap=head.softcap or 1), gradient, None, logits)

    def pick(self, found: Tensor, tile: Tensor, labels: Tensor, first_class: int) -> Tensor:
        assert (dtype_of(found), found.shape) == (dtype_of(tile), labels.shape)
        words = _Words.of(_Step.PICK, tile.shape)._replace(
            count=labels.shape[1], first_class=first_class
        )
        _run(words, tile, found, labels)
        return found

    def keep_highest(self, found: list[Tensor], tile: Tensor, first_class: int) -> list[Tensor]:
        words = _Words.of(_Step.HIGHEST, tile.shape)
        _run(words._replace(count=found[0].shape[1], first_class=first_class), tile, *found)
        return found

    def checksum(self, x: Tensor) -> Tensor:
        return self._sum_of_bits(x, None) if x.is_contiguous() and x.size else super().checksum(x)

    def _weights(self, part: Tensor) -> None:
        return None

    def _sum_of_bits(self, part: Tensor, weights: Tensor | None) -> Tensor:
        count = (
            min(-(-part.size // 2**16), 256) if is_on_cpu(part) else min(part.size // 64 + 1, 2**18)
        )
        sums = paddle.empty([count], "int64", device=part.place)
        _run(_Words(_Step.CHECKSUM, count, part.size, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1.0), part, sums)
        return sums.sum()


def _caps_faster(head: Head, logits: Tensor) -> bool:
    """On a CPU, Paddle's own tanh has wider vectors than our kernel."""
    return not is_on_cpu(logits) and head.dtype_of_cap == head.dtype and logits.size > 0


def steps_of(is_native: bool) -> Steps:
    return Kernels() if is_native else Steps()
