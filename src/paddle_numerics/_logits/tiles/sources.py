"""Where the tiles of an operand come from, and where their gradients go."""

import abc
import math

import paddle
from paddle import Tensor

from ..._compat import devices
from ..._compat.dtypes import FORMATS, HALVES, dtype_of, promote
from ..._compat.mode import DYNAMIC
from ..._core.joint_gradient import Gradients, Inbox
from ..head import Head
from ..ranks import Ranks
from ..snapshot import Fingerprint
from .matrix import Matrix
from .rows import Rows
from .steps import Steps


def _bytes(dtype: str) -> int:
    return FORMATS[dtype].width // 8


class Source(abc.ABC):
    """An operand without its history. The backward pass knows it by its fingerprint."""

    dtype: str  # of its tiles
    weight_bytes = 0  # for each class of a tile
    is_ready = False  # whether a tile of all classes needs no copy of a weight
    needs_all_rows = False  # in each tile

    def __init__(
        self, rows: Tensor, fingerprint: Fingerprint, inbox: Inbox | None, steps: Steps
    ) -> None:
        """`rows` is the tensor that has the operand's rows."""
        self.tensor, self.fingerprint, self.inbox, self.steps = rows, fingerprint, inbox, steps
        self.is_on_cpu, self.matrix = devices.is_on_cpu(rows), Matrix.of(rows)

    def computable(self, dtype: str) -> str:
        """A CPU computes a half type in float32."""
        return promote(dtype, "float32") if self.is_on_cpu else dtype

    @property
    def kept_bytes(self) -> int:
        return _bytes(self.dtype)

    @property
    def tile_bytes(self) -> int:
        """Counts the bytes of each logit while a tile is made."""
        return self.kept_bytes

    @property
    def gradient_bytes(self) -> int:
        return _bytes(self.computable(self.dtype))

    @abc.abstractmethod
    def reader(self, index: Tensor | None) -> "Reader":
        """Starts a pass over the given rows of the operand. A negative one is read as zeros."""

    @abc.abstractmethod
    def sums(self, reader: "Reader", rows: Rows, scale: Tensor | None) -> "Sums":
        """Starts the gradients. Those of the tiles will be `scale` times too large."""

    def rows_of_operand(self, of_computed: Matrix, rows: Rows, dtype: str) -> Tensor:
        """Spreads a gradient's computed rows, and adds up those that a broadcast has repeated."""
        own, spread = list(self.tensor.shape)[:-1], of_computed.at(rows.positions)
        if math.prod(own) == rows.total:
            return self.steps.part(spread, dtype)
        whole = self.steps.part(spread, promote(dtype_of(spread.memory), "float32"))
        repeated = [i for i in range(-len(rows.shape), 0) if -i > len(own) or own[i] == 1]
        total = whole.reshape([*rows.shape, spread.columns]).sum([i - 1 for i in repeated])
        return self.steps.converted(total.reshape([math.prod(own), spread.columns]), dtype)


class Reader(abc.ABC):
    @abc.abstractmethod
    def tile(self, block: slice, classes: slice) -> Tensor: ...


class Sums(abc.ABC):
    """The gradients of one pass, which takes each range of classes for all its blocks."""

    gradient_dtype: str  # in which `add` takes a tile's gradient

    def before_cap(self, logits: Tensor, gradient: Tensor) -> Tensor:
        """Takes the last step that needs the tile, so that the caller can free it."""
        return gradient

    @abc.abstractmethod
    def add(self, block: slice, classes: slice, gradient: Tensor) -> None: ...

    @abc.abstractmethod
    def results(self, ranks: Ranks) -> Gradients:
        """Returns one for each tensor of the operand."""


class Whole(Source):
    """A tensor beside a LinearLogits: a teacher's logits, or soft labels."""

    is_ready = True

    def __init__(self, x: Tensor, inbox: Inbox | None, steps: Steps) -> None:
        super().__init__(x.detach(), Fingerprint([x], reads_numbers=False), inbox, steps)
        self.dtype, self.needs_all_rows = dtype_of(x), inbox is not None

    def reader(self, index: Tensor | None) -> Reader:
        return _ReaderOfWhole(self, self.matrix.at(index))

    def sums(self, reader: Reader, rows: Rows, scale: Tensor | None) -> Sums:
        return _SumsOfWhole(self, rows, scale)


class _ReaderOfWhole(Reader):
    def __init__(self, source: Whole, matrix: Matrix) -> None:
        self._source, self._matrix = source, matrix

    def tile(self, block: slice, classes: slice) -> Tensor:
        return self._source.steps.part(self._matrix.block(block), self._source.dtype, classes)


class _SumsOfWhole(Sums):
    def __init__(self, source: Whole, rows: Rows, scale: Tensor | None) -> None:
        self._source, self._rows, self._scale, x = source, rows, scale, source.tensor
        self._gradient = paddle.zeros(
            [len(source.matrix.rows), x.shape[-1]], x.dtype, device=x.place
        )
        self.gradient_dtype = promote(source.dtype, "float32")

    def add(self, block: slice, classes: slice, gradient: Tensor) -> None:
        source, matrix = self._source, Matrix.of(_unscaled(gradient, self._scale))
        columns = source.rows_of_operand(matrix, self._rows, source.dtype)
        source.steps.write(self._gradient, 0, classes.start, columns)

    def results(self, ranks: Ranks) -> Gradients:
        return [self._gradient]


def _unscaled(x: Tensor, scale: Tensor | None) -> Tensor:
    return x if scale is None else x.divide_(scale.astype(x.dtype))


class Product(Source):
    def __init__(
        self, head: Head, fingerprint: Fingerprint, inbox: Inbox | None, steps: Steps
    ) -> None:
        self.head = head = head.with_tensors([x.detach() for x in head.tensors])
        super().__init__(head.hidden, fingerprint, inbox, steps)
        self.wanted = [*(inbox.wanted if inbox else ()), False, False, False][:3]
        self.dtype, self.factor_dtype = head.dtype, self.computable(head.product_dtype)
        # A transposed view, as of a tied embedding, is read the way that it lies.
        is_flipped = not head.weight.is_contiguous() and head.weight.T.is_contiguous()
        self.weight = Matrix.of(head.weight.T if is_flipped else head.weight)
        self.has_classes_first = head.transpose_y != is_flipped
        self.weight_bytes = self.matrix.columns * _bytes(self.factor_dtype)
        is_uncut = head.num_classes is None or self.has_classes_first
        has_dtype = dtype_of(head.weight) == head.product_dtype == self.factor_dtype
        self.is_ready = self.weight.is_dense and has_dtype and is_uncut
        # A sum over blocks would round each of its terms to the half type.
        self.needs_all_rows = self.factor_dtype in HALVES and any(self.wanted[1:])

    @property
    def tile_bytes(self) -> int:
        head, wide = self.head, _bytes(self.computable(self.dtype))
        is_product = head.bias is None and self.factor_dtype == self.dtype
        of_cap = 2 * wide if head.softcap and self.is_on_cpu else 0
        return self.kept_bytes + (0 if is_product else _bytes(self.factor_dtype)) + of_cap

    def factor(self, matrix: Matrix, columns: slice = slice(None)) -> Tensor:
        """Rounds a part of `hidden` or of the weight to the product's dtype, ready for matmul."""
        own, product = dtype_of(matrix.memory), self.head.product_dtype
        first = self.factor_dtype if promote(own, product) == product else product
        return self.steps.converted(self.steps.part(matrix, first, columns), self.factor_dtype)

    def reader(self, index: Tensor | None) -> "Factors":
        return Factors(self, self.matrix.at(index))

    def sums(self, reader: Reader, rows: Rows, scale: Tensor | None) -> "SumsOfProduct":
        assert isinstance(reader, Factors)
        return SumsOfProduct(self, reader, rows, scale)

    def gradient_of_hidden(self, of_computed: Tensor, rows: Rows, ranks: Ranks) -> Tensor:
        total = Matrix.of(ranks.summed(of_computed))
        return self.rows_of_operand(total, rows, dtype_of(self.tensor))


class Factors(Reader):
    """Keeps the factors of the latest tile, as the next one shares one of them."""

    def __init__(self, source: Product, hidden: Matrix) -> None:
        self._source, self._all_rows = source, hidden
        self.matmul = devices.ordered_matmul(source.tensor)
        self._hidden: tuple[slice, Tensor] | None = None
        self._weight: tuple[slice, Tensor] | None = None

    def hidden(self, block: slice) -> Tensor:
        if not self._hidden or self._hidden[0] != block:
            self._hidden = None
            self._hidden = block, self._source.factor(self._all_rows.block(block))
        return self._hidden[1]

    def weight(self, classes: slice) -> Tensor:
        if not self._weight or self._weight[0] != classes:
            source, self._weight = self._source, None
            if source.has_classes_first:
                self._weight = classes, source.factor(source.weight.block(classes))
            else:
                self._weight = classes, source.factor(source.weight, classes)
        return self._weight[1]

    def release(self) -> None:
        self._hidden = self._weight = None

    def tile(self, block: slice, classes: slice) -> Tensor:
        source, head = self._source, self._source.head
        factors = self.hidden(block), self.weight(classes)
        logits = self.matmul(*factors, False, source.has_classes_first)
        logits = source.steps.converted(logits, head.product_dtype)
        bias = None if head.bias is None else head.bias[classes].detach().contiguous()
        logits = logits if bias is None else head.plus_bias(DYNAMIC, logits, bias)
        return logits if head.softcap is None else source.steps.capped(head, logits, bias)


# A term of the gradient of `hidden` has at most this many elements, on a CPU and on a GPU.
_LARGEST_TERM = {True: 1 << 22, False: 1 << 25}
# In float16, `hidden` is multiplied by this before a scaled gradient is summed over the rows.
_ROOM_FOR_SUM = 2.0**-6


class SumsOfProduct(Sums):
    """Each sum is kept in float32 or float64, and rounded when it is complete."""

    def __init__(self, source: Product, factors: Factors, rows: Rows, scale: Tensor | None) -> None:
        self._source, self._factors, self._rows, self._scale = source, factors, rows, scale
        self.gradient_dtype = source.computable(source.dtype)
        self.of_hidden: Tensor | None = None
        if source.wanted[0]:
            shape, dtype = [rows.computed, source.matrix.columns], source.factor_dtype
            self.of_hidden = paddle.zeros(
                shape, promote(dtype, "float32"), device=source.tensor.place
            )
        self._whole: dict[int, Tensor] = {}  # by the tensor's place in the head
        self._of_range: dict[int, Tensor] = {}

    def before_cap(self, logits: Tensor, gradient: Tensor) -> Tensor:
        source = self._source
        if source.head.softcap is None:
            return gradient
        dtype = self.gradient_dtype if source.wanted[2] else source.factor_dtype
        return source.steps.before_cap(source.head, logits, gradient, dtype)

    def add(self, block: slice, classes: slice, gradient: Tensor) -> None:
        source, factors = self._source, self._factors
        if source.wanted[2]:
            self._add_to(2, block, classes, gradient.sum(0, keepdim=True), self._scale)
        gradient = source.steps.converted(gradient, source.factor_dtype)
        if self.of_hidden is not None:
            step = max(_LARGEST_TERM[source.is_on_cpu] // max(source.matrix.columns, 1), 1)
            for first in range(0, len(gradient), step):
                rows = gradient if step >= len(gradient) else gradient[first : first + step]
                weight = factors.weight(classes)
                term = factors.matmul(rows, weight, False, not source.has_classes_first)
                source.steps.add(self.of_hidden, block.start + first, term)
                del term
        if source.wanted[1]:
            hidden, scale = factors.hidden(block), self._scale
            if scale is not None:
                room = paddle.maximum(1 / scale, paddle.full_like(scale, _ROOM_FOR_SUM))
                hidden, scale = hidden * room.astype(hidden.dtype), scale * room
            pair = (gradient, hidden) if source.head.transpose_y else (hidden, gradient)
            self._add_to(1, block, classes, factors.matmul(*pair, True, False), scale)

    def _add_to(
        self, index: int, block: slice, classes: slice, term: Tensor, scale: Tensor | None
    ) -> None:
        """Adds a block's term to the gradient of the weight or of the bias."""
        steps, head = self._source.steps, self._source.head
        if scale is not None:
            term = _unscaled(steps.converted(term, promote(dtype_of(term), "float32")), scale)
        if block.start:
            term = self._of_range.pop(index).add_(term)
        if block.stop < self._rows.computed:
            self._of_range[index] = term
        elif classes.stop - classes.start == head.columns:
            self._whole[index] = steps.converted(term, dtype_of(head.tensors[index]))
        else:
            if index not in self._whole:
                self._whole[index] = self._new(index, is_filled=head.classes == head.columns)
            is_by_rows = index == 1 and head.transpose_y
            row, column = (classes.start, 0) if is_by_rows else (0, classes.start)
            steps.write(self._whole[index], row, column, term)

    def _new(self, index: int, *, is_filled: bool) -> Tensor:
        x = self._source.head.tensors[index]
        make = paddle.empty if is_filled else paddle.zeros
        return make([1, *x.shape][-2:], x.dtype, device=x.place)

    def results(self, ranks: Ranks) -> Gradients:
        source, found = self._source, self._whole
        self._factors.release()
        if self.of_hidden is not None:
            total, self.of_hidden = _unscaled(self.of_hidden, self._scale), None
            found[0] = source.gradient_of_hidden(total, self._rows, ranks)
        return [
            (found[i] if i in found else self._new(i, is_filled=False))
            if source.wanted[i]
            else None
            for i in range(len(source.head.tensors))
        ]
