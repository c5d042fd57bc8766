"""Loads the native libraries: once in a process, because a second registration would abort it."""

import ctypes
import json
import platform
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import paddle

from .._compat import private
from .._compat.devices import IS_CPU_BUILD
from . import build, cache
from .cache import BuildError, Loaded

PLATFORM_HAS_KERNELS = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")

lock = threading.RLock()


class Library:
    def __init__(self, load: Callable[[], Loaded]) -> None:
        self._load = load
        self._failure: str | None = None
        self.loaded: Loaded | None = None

    def obstacle(self) -> str | None:
        """Try to load the library, unless that has been tried. Returns why it is not available."""
        if self.loaded:
            return None
        with lock:
            if not self.loaded and self._failure is None:
                try:
                    self.loaded = self._load()
                except BuildError as error:
                    self._failure = str(error)
            return self._failure


def _open(library: Path) -> ctypes.CDLL:
    try:
        return cache.open_library(library)
    except BuildError as error:
        raise BuildError(f"{error}. Reinstall the package that this file belongs to") from error


def kernels() -> ctypes.CDLL:
    if not PLATFORM_HAS_KERNELS:
        raise BuildError(
            "the native operators exist only for Linux on x86-64 and aarch64, and this is "
            f"{platform.system()} on {platform.machine()}"
        )
    return _open(build.kernels_folder() / "libpn_kernels.so")


def instruction_set() -> str:
    library = kernels()
    library.pn_cpu_isa_name.restype = ctypes.c_char_p
    return str(library.pn_cpu_isa_name(library.pn_cpu_best_isa()).decode())


def _register(library: Path) -> None:
    try:
        private.register_operators(str(library))
    except Exception as error:
        raise BuildError(
            f"Paddle refused the operators ({error}). Use Paddle 3.2 or 3.3"
        ) from error


def _prebuilt_adapter() -> Path | None:
    """The wheel's adapter for exactly this release. Another's may load, and crash much later."""
    listing = build.kernels_folder() / "adapters.json"
    is_for_cuda = paddle.is_compiled_with_cuda() and not paddle.is_compiled_with_rocm()
    if not listing.exists() or not (IS_CPU_BUILD or is_for_cuda):
        return None
    name = json.loads(listing.read_text()).get(paddle.version.commit)
    return listing.with_name(name) if name else None


def _load_adapter() -> Loaded:
    kernels()
    if missing := private.missing_for_native():
        raise BuildError(
            f"Paddle {paddle.__version__} lacks {', '.join(missing)}. Use Paddle 3.2 or 3.3"
        )
    if build.OPENMP.exists():
        _open(build.OPENMP)
    if prebuilt := _prebuilt_adapter():
        try:
            loaded = Loaded(_open(prebuilt), prebuilt)
        except BuildError:
            # It was linked to the CPU package, and a GPU package may keep a symbol elsewhere.
            if IS_CPU_BUILD:
                raise
        else:
            _register(prebuilt)
            return loaded
    return cache.load(f"{build.cache_key('adapter')}.so", build.build_adapter, _register)


adapter = Library(_load_adapter)
