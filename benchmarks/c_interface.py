"""The CUDA library's C interface, for memory that anyone owns. It needs no Paddle."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_HEADER = (Path(__file__).resolve().parent.parent / "csrc/pn_kernels.h").read_text()
OPERATORS = re.findall(r"X\((\w+), \w+, \d, PN_", _HEADER)
_DTYPES = [name.lower() for name in re.findall(r"^  PN_(B?FLOAT\w+|U?INT\d+),", _HEADER, re.M)]
VALUE, GRAD_X, GRAD_Y = range(3)


class Memory(NamedTuple):
    address: int
    shape: Sequence[int]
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


def _describe(memory: Memory) -> _Tensor:
    rank = len(memory.shape)
    return _Tensor(memory.address, (ctypes.c_int64 * rank)(*memory.shape), rank)


def _require(error: bytes | None) -> None:
    if error:
        raise RuntimeError(error.decode())


class Library:
    def __init__(self, file: str | Path, allocate: Callable[[int], Memory]) -> None:
        self._handle, self._allocate = ctypes.CDLL(str(Path(file).resolve())), allocate
        self._handle.pn_cuda_prepare.restype = self._handle.pn_cuda_run.restype = ctypes.c_char_p

    def bind(
        self, name: str, dtype: str, inputs: Sequence[Memory], outputs: dict[int, Memory]
    ) -> Callable[[int], None]:
        """A function of the stream, that fills the output of each part."""
        op, shared = OPERATORS.index(name), (_Tensor * 5)(*map(_describe, inputs))
        each = [
            _Call(op, part, _DTYPES.index(dtype), shared, _describe(x))
            for part, x in outputs.items()
        ]
        calls, size = (_Call * len(each))(*each), ctypes.c_size_t()
        _require(self._handle.pn_cuda_prepare(calls, len(calls), ctypes.byref(size)))
        workspace = self._allocate(size.value)

        def run(stream: int, _alive: object = (inputs, outputs)) -> None:
            pointers = map(ctypes.c_void_p, (workspace.address, stream))
            _require(self._handle.pn_cuda_run(calls, len(calls), *pointers))

        return run
