"""The CUDA library, and the record that it has passed its check on a kind of GPU."""

import ctypes
import functools
import hashlib

import paddle

from . import build, cache, cuda_build, libraries
from .cache import BuildError, Loaded


def _connect(loaded: Loaded) -> Loaded:
    if obstacle := libraries.adapter.obstacle():
        raise BuildError(obstacle)
    assert libraries.adapter.loaded
    entry = ctypes.cast(loaded.handle.pn_run_on_paddle_stream, ctypes.c_void_p)
    libraries.adapter.loaded.handle.pn_set_cuda_entry(entry)
    return loaded


def _stem() -> str:
    if not paddle.is_compiled_with_cuda():
        raise BuildError("this Paddle was built without CUDA. Install paddlepaddle-gpu")
    if not (chips := cuda_build.chips()):
        raise BuildError("Paddle sees no GPU. Check the driver and CUDA_VISIBLE_DEVICES")
    return build.cache_key("cuda", chips)


def _newest_cached() -> Loaded | None:
    """For this Paddle and these GPUs, by any nvcc."""
    files = sorted(cache.folder().glob(f"{_stem()}-*.so"), key=lambda file: -file.stat().st_mtime)
    return next(filter(None, (cache.load_if_intact(file.name) for file in files)), None)


def _load() -> Loaded:
    stem = _stem()
    if not cuda_build.find_nvcc() and (loaded := _newest_cached()):
        return _connect(loaded)
    version = hashlib.sha256(cuda_build.nvcc_version().encode()).hexdigest()[:8]
    return _connect(cache.load(f"{stem}-{version}.so", cuda_build.build_library, lambda _: None))


library = libraries.Library(_load)


def load_if_cached() -> None:
    """Never starts nvcc."""
    try:
        if not library.loaded and (loaded := _newest_cached()):
            library.loaded = _connect(loaded)
    except (BuildError, OSError):
        pass


def _record_name(device: str) -> str:
    index = int(device.partition(":")[2] or 0)
    gpus = paddle.device.cuda
    return build.cache_key("passed", gpus.get_device_name(index), gpus.get_device_capability(index))


def record(device: str, *, passed: bool) -> None:
    """Keep the result of a check of the loaded library. A failure withdraws an earlier pass."""
    if not library.loaded or not library.loaded.file:
        return
    name = library.loaded.file.name
    cache.write_note(_record_name(device), f"{name} {cache.seal_of(name)}" if passed else "")


@functools.cache
def is_proven(device: str) -> bool:
    """Whether a library has passed on this kind of GPU, and is now the one in use."""
    try:
        name, _, seal = cache.read_note(_record_name(device)).partition(" ")
        if not name.startswith(f"{_stem()}-") or cache.seal_of(name) != seal:
            return False
        if not library.loaded and (loaded := cache.load_if_intact(name)):
            library.loaded = _connect(loaded)
    except (BuildError, ValueError):  # the latter: Paddle has no such device
        return False
    return bool(library.loaded and library.loaded.file and library.loaded.file.name == name)
