"""Loads the native libraries: once in a process, because a second registration would abort it."""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path

import paddle

from . import _build, _cache, _paddle
from ._cache import BuildError

_lock = threading.RLock()


class Library:
    def __init__(self, load: Callable[[], Path | None]) -> None:
        self._load = load
        self._failure: str | None = None
        self.loaded = False
        self.file: Path | None = None

    def obstacle(self) -> str | None:
        """Try to load the library, unless that has been tried. Returns why it cannot be had."""
        if self.loaded:
            return None
        with _lock:
            if not self.loaded and self._failure is None:
                try:
                    self.file = self._load()
                    self.loaded = True
                except BuildError as error:
                    self._failure = str(error)
            return self._failure


def _open(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise BuildError(f"{error}. Reinstall the package that this file belongs to") from error


def kernels() -> ctypes.CDLL:
    return _open(_build.kernels_folder() / "libpn_kernels.so")


def instruction_set() -> str:
    library = kernels()
    library.pn_cpu_isa_name.restype = ctypes.c_char_p
    return str(library.pn_cpu_isa_name(library.pn_cpu_best_isa()).decode())


def _register(library: Path) -> None:
    try:
        _paddle.register_operators(str(library))
    except Exception as error:
        raise BuildError(
            f"Paddle refused the operators ({error}). Use Paddle 3.2 or 3.3"
        ) from error


def _load_adapter() -> Path | None:
    if missing := _paddle.missing_for_native():
        raise BuildError(
            f"Paddle {paddle.__version__} lacks {', '.join(missing)}. Use Paddle 3.2 or 3.3"
        )
    kernels()
    if _build.OPENMP.exists():
        _open(_build.OPENMP)
    return _cache.load(_build.library_name("adapter"), _build.build_adapter, _register)


def _load_cuda() -> Path | None:
    if not paddle.is_compiled_with_cuda():
        raise BuildError("this Paddle was built without CUDA. Install paddlepaddle-gpu")
    if not (architectures := _build.cuda_architectures()):
        raise BuildError("Paddle sees no GPU. Check the driver and CUDA_VISIBLE_DEVICES")
    chips = hashlib.sha256(repr(architectures).encode()).hexdigest()[:6]
    return _cache.load(_build.library_name(f"cuda-{chips}"), _build.build_cuda, lambda _: None)


adapter = Library(_load_adapter)
cuda = Library(_load_cuda)
