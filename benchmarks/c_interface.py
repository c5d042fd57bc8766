"""The CUDA library's C interface, for memory that anyone owns. It needs no Paddle."""

import ast
import ctypes
import re
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_ROOT = Path(__file__).resolve().parent.parent
# Not imported, as the package needs Paddle.
_DECLARATIONS = runpy.run_path(str(_ROOT / "src/paddle_numerics/_declarations.py"))
OPERAND_COUNTS, EXACT = _DECLARATIONS["OPERAND_COUNTS"], _DECLARATIONS["EXACT"]
LOG_DENSITIES = _DECLARATIONS["LOG_DENSITIES"]
_HEADER = (_ROOT / "csrc/pn_kernels.h").read_text()
OPERATORS = re.findall(r"X\((\w+), \w+, \d, PN_", _HEADER)
ROW_OPERATORS = re.findall(r"X\((\w+), \w+, \d, k", _HEADER)
# The type, name and default of each field of pn_row_options.
_OPTIONS = re.findall(r"^  (double|int64_t) (\w+) = ([-\d.]+);", _HEADER, re.M)
SUMMARY_LENGTH, PART_LENGTH, MOST_ROUNDS = (
    int(re.findall(rf"PN_{name} = (\d+)", _HEADER)[0])
    for name in ("SUMMARY_LENGTH", "PART_LENGTH", "MOST_ROUNDS")
)
_DTYPES = [name.lower() for name in re.findall(r"^  PN_(B?FLOAT\w+|U?INT\d+),", _HEADER, re.M)]
VALUE, GRAD_X, GRAD_Y = range(3)


class Memory(NamedTuple):
    address: int
    shape: Sequence[int]
    dtype: str
    owner: Any  # which keeps it alive


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("op", "part", "dtype")),
        ("inputs", _Tensor * 5),
        ("output", _Tensor),
    )


class _Typed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("dtype", ctypes.c_int))


class Split(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("ranks", "round")),
        *((name, ctypes.c_int64) for name in ("first_class", "all_classes")),
        *((name, ctypes.c_void_p) for name in ("own", "gathered", "merged")),
        ("only_joins", ctypes.c_int64),
    )


class _RowsCall(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("op", "order", "axis", "result_dtype")),
        *((name, getattr(ctypes, f"c_{kind.removesuffix('_t')}")) for kind, name, _ in _OPTIONS),
        ("inputs", _Typed * 5),
        ("labels", _Typed),
        ("row_mask", _Typed),
        ("outputs", _Typed * 3),
        ("summaries", ctypes.c_void_p),
        ("split", Split),
    )


def _typed(memory: Memory | None) -> _Typed:
    return _Typed(_describe(memory), _DTYPES.index(memory.dtype)) if memory else _Typed()


def _describe(memory: Memory) -> _Tensor:
    rank = len(memory.shape)
    return _Tensor(memory.address, (ctypes.c_int64 * rank)(*memory.shape), rank)


def _require(error: bytes | None) -> None:
    if error:
        raise RuntimeError(error.decode())


class Library:
    def __init__(self, file: str | Path, allocate: Callable[[int], Memory]) -> None:
        self._handle, self._allocate = ctypes.CDLL(str(Path(file).resolve())), allocate

    def bind(
        self, name: str, inputs: Sequence[Memory], outputs: dict[int, Memory]
    ) -> Callable[[int], None]:
        """A function of the stream, that fills the output of each part."""
        op, dtype = OPERATORS.index(name), _DTYPES.index(inputs[0].dtype)
        shared = (_Tensor * 5)(*map(_describe, inputs))
        each = [_Call(op, part, dtype, shared, _describe(x)) for part, x in outputs.items()]
        return self._bound("", [(_Call * len(each))(*each), len(each)], (inputs, outputs))

    def bind_rows(
        self,
        name: str,
        inputs: Sequence[Memory],
        outputs: Sequence[Memory | None],
        *,
        labels: Memory | None = None,
        row_mask: Memory | None = None,
        summaries: Memory | None = None,
        **options: Any,
    ) -> Callable[[int], None]:
        """The tensors and `options` are those of pn_rows_call. Their number tells the order."""
        order = min(len(inputs) - 2, 2)
        result = inputs[2] if order else outputs[0]
        call = _RowsCall(
            op=ROW_OPERATORS.index(name),
            order=order,
            result_dtype=_typed(result).dtype,
            inputs=(_Typed * 5)(*map(_typed, inputs)),
            labels=_typed(labels),
            row_mask=_typed(row_mask),
            outputs=(_Typed * 3)(*map(_typed, outputs)),
            summaries=summaries.address if summaries else None,
            **{"axis": -1}
            | {name: ast.literal_eval(each) for _, name, each in _OPTIONS}
            | options
            | {"has_row_mask": row_mask is not None},
        )
        return self._bound(
            "_rows", [ctypes.byref(call)], (inputs, outputs, labels, row_mask, summaries)
        )

    def _bound(self, suffix: str, arguments: list[Any], alive: object) -> Callable[[int], None]:
        prepare, run = (self._handle[f"pn_cuda_{each}{suffix}"] for each in ("prepare", "run"))
        prepare.restype = run.restype = ctypes.c_char_p
        size = ctypes.c_size_t()
        _require(prepare(*arguments, ctypes.byref(size)))
        workspace = self._allocate(size.value)

        def launch(stream: int, _alive: object = alive) -> None:
            _require(run(*arguments, *map(ctypes.c_void_p, (workspace.address, stream))))

        return launch


def memory_of_array(x: Any) -> Memory:
    """Of a NumPy array, for the simulated library."""
    assert x.flags.c_contiguous
    return Memory(x.ctypes.data, x.shape, x.dtype.name, x)
