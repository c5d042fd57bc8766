"""The small steps around a tile, in Paddle's own operators. kernels.py has them as our kernels."""

import math

import paddle
from paddle import Tensor

from ..._compat.convert import cast, computable, reinterpreted, whole_number, widen
from ..._compat.devices import is_on_cpu
from ..._compat.dtypes import dtype_of, format_of, promote
from ..._compat.mode import DYNAMIC
from ..._core.primitives import picked
from ..head import Head
from ..highest import highest, in_order
from .matrix import Matrix

ALL = slice(None)
_ODD_FACTORS = (0x1E3779B97F4A7C15, 0x56E8FEB86659FD93)


class Steps:
    """No tensor here has a history."""

    # For each logit of a tile, the bytes that these steps and the path's function use in passing.
    scratch_bytes = 16

    def part(self, matrix: Matrix, dtype: str, columns: slice = ALL) -> Tensor:
        """Returns some columns as a contiguous tensor, which may be the matrix's own memory."""
        rows, own = matrix.rows, range(matrix.columns)[columns]
        if not (rows and own and matrix.memory.size):
            return paddle.zeros([len(rows), len(own)], dtype, device=matrix.memory.place)
        if matrix.is_dense and len(own) == matrix.columns and dtype_of(matrix.memory) == dtype:
            is_all = len(rows) == len(matrix.memory)
            return matrix.memory if is_all else matrix.memory[rows.start : rows.stop]
        return self._copied(matrix, dtype, own)

    def converted(self, x: Tensor, dtype: str) -> Tensor:
        return x if dtype_of(x) == dtype else self.part(Matrix.of(x), dtype)

    def _copied(self, matrix: Matrix, dtype: str, columns: range) -> Tensor:
        rows, index = matrix.rows, matrix.places
        if index is None:
            assert matrix.view is not None
            part = matrix.view[rows.start : rows.stop, columns.start : columns.stop]
            return cast(DYNAMIC, part.detach().contiguous(), dtype)
        real = index.clip(min=0)
        if matrix.view is matrix.memory and len(columns) == matrix.columns:
            part = _gathered(matrix.memory, real)
        else:
            starts = (real * whole_number(matrix.row_stride, real)).unsqueeze(-1)
            across = paddle.arange(columns.start, columns.stop, device=real.place)
            places = starts + across * whole_number(matrix.column_stride, real)
            part = _gathered(matrix.memory.reshape([-1]), places.reshape([-1]))
        part = part.reshape([len(rows), len(columns)]).masked_fill((index < 0).unsqueeze(-1), 0)
        return cast(DYNAMIC, part, dtype)

    def write(self, whole: Tensor, row: int, column: int, part: Tensor) -> None:
        """Rounds `part` to the dtype of `whole`, and puts it there from that row and column on."""
        place = (slice(row, row + len(part)), slice(column, column + part.shape[1]))
        whole[place] = cast(DYNAMIC, part, dtype_of(whole))

    def add(self, whole: Tensor, row: int, part: Tensor) -> None:
        """Adds some whole rows to a sum in float32 or float64."""
        part = cast(DYNAMIC, part, dtype_of(whole))
        if len(part) == len(whole):
            whole.add_(part)
        else:
            whole[row : row + len(part)] += part

    def capped(self, head: Head, logits: Tensor, bias: Tensor | None) -> Tensor:
        return head.capped(DYNAMIC, logits, bias)

    def before_cap(self, head: Head, logits: Tensor, gradient: Tensor, dtype: str) -> Tensor:
        return self.converted(head.before_softcap(logits, gradient), dtype)

    def pick(self, found: Tensor, tile: Tensor, labels: Tensor, first_class: int) -> Tensor:
        """Returns `found`, with the logits of those labels that are in the tile."""
        places = labels - whole_number(first_class, labels)
        are_here = (places >= 0) & (places < whole_number(tile.shape[1], labels))
        here = picked(computable(tile), paddle.where(are_here, places, paddle.zeros_like(places)))
        return cast(DYNAMIC, paddle.where(are_here, here, computable(found)), dtype_of(found))

    def nothing_highest(self, rows: int, k: int, dtype: str, place: object) -> list[Tensor]:
        """Returns the logits and the classes that `keep_highest` starts from."""
        logits = paddle.full([rows, k], -math.inf, promote(dtype, "float32"), device=place)
        return [logits, paddle.full([rows, k], 2**53, "int64", device=place)]

    def keep_highest(self, found: list[Tensor], tile: Tensor, first_class: int) -> list[Tensor]:
        """Returns the highest logits of each row so far, and their classes, in no order."""
        k = found[0].shape[1]
        logits, places = highest(tile, min(k, tile.shape[1]))
        own = (widen(logits), places + whole_number(first_class, places))
        logits, classes = (paddle.concat(list(pair), 1) for pair in zip(found, own, strict=True))
        return list(in_order(logits, classes, k))

    def checksum(self, x: Tensor) -> Tensor:
        """Returns an int64 that changes with any bit of `x`, and with the bit's place."""
        matrix, total = Matrix.of(x), whole_number(0, x)
        step = max((1 << 19 if is_on_cpu(x) else 1 << 23) // max(matrix.columns, 1), 1)
        factor, weights = whole_number(_ODD_FACTORS[0], x), None
        for first in range(0, len(matrix.rows) if x.size else 0, step):
            part = self.part(matrix.block(slice(first, first + step)), dtype_of(x))
            weights = self._weights(part) if weights is None else weights
            total = total * factor + self._sum_of_bits(part, weights)
        return total

    def _weights(self, part: Tensor) -> Tensor | None:
        """Returns an odd number for each place, with no pattern that a change could follow."""
        weights = paddle.arange(1, part.size + 1, device=part.place)
        for factor in _ODD_FACTORS:
            weights = _folded(weights * whole_number(factor, part))
        return weights + weights + whole_number(1, part)

    def _sum_of_bits(self, part: Tensor, weights: Tensor | None) -> Tensor:
        assert weights is not None
        width = format_of(part).width
        bits = reinterpreted(part, f"int{width}").astype("int64").reshape([-1])
        # A product keeps only the parity of changes in the highest bit of a whole word.
        return ((_folded(bits) if width == 64 else bits) * weights[: len(bits)]).sum()


def _folded(words: Tensor) -> Tensor:
    return words ^ paddle.bitwise_right_shift(words, whole_number(32, words), False)


def _gathered(x: Tensor, index: Tensor) -> Tensor:
    if dtype_of(x) == "float16" and is_on_cpu(x):  # which has no gather
        return reinterpreted(reinterpreted(x, "int16").gather(index), "float16")
    return x.gather(index)
