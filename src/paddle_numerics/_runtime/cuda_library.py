"""Finds the CUDA library, the wheel's or one that nvcc builds, and connects the adapter to it."""

import ctypes
import hashlib
import json
import os
from pathlib import Path

from . import build, cache, cuda_build, gpus, libraries
from .cache import BuildError, Loaded

# In the order of `Gpu` in csrc/paddle/gpu.h. The first are phi::GPUContext::stream(), and
# phi::backends::gpu::GetCurrentDeviceId() and SetDeviceId(int).
_OF_PADDLE = (
    "_ZNK3phi10GPUContext6streamEv",
    "_ZN3phi8backends3gpu18GetCurrentDeviceIdEv",
    "_ZN3phi8backends3gpu11SetDeviceIdEi",
)
_OF_OURS = (
    "pn_cuda_prepare",
    "pn_cuda_run",
    "pn_cuda_prepare_rows",
    "pn_cuda_run_rows",
    "pn_cuda_run_tile",
)

_functions = (ctypes.c_void_p * (len(_OF_PADDLE) + len(_OF_OURS)))()


def _paddle_core() -> ctypes.CDLL:
    return ctypes.CDLL("libphi_core.so", os.RTLD_NOW | os.RTLD_NOLOAD)


def paddle_functions() -> list["ctypes._FuncPointer"]:
    try:
        return [_paddle_core()[name] for name in _OF_PADDLE]
    except (OSError, AttributeError) as error:
        raise BuildError(
            f"this Paddle hides its GPU's stream ({error}). Use Paddle 3.2 or 3.3"
        ) from error


def _connect(loaded: Loaded) -> Loaded:
    if obstacle := libraries.adapter.obstacle():
        raise BuildError(obstacle)
    assert libraries.adapter.loaded
    found = [*paddle_functions(), *(loaded.handle[name] for name in _OF_OURS)]
    _functions[:] = [ctypes.cast(function, ctypes.c_void_p).value for function in found]
    libraries.adapter.loaded.handle.pn_connect_gpu(_functions)
    return loaded


def prebuilt(chip: int) -> Path | None:
    """The wheel's library, if it serves this chip. Raises if the driver is too old for that."""
    listing = build.kernels_folder() / "cuda.json"
    if not listing.exists():
        return None
    built = json.loads(listing.read_text())
    if any(each // 10 == chip // 10 and each <= chip for each in built["chips"]):
        gpus.require_driver(built["version"] // 1000 * 1000, "our CUDA kernels")
    elif chip > max(built["chips"]):  # the driver compiles the PTX, so it must know that version
        gpus.require_driver(built["version"], f"our CUDA kernels on sm_{chip}")
    else:
        return None
    return listing.with_name("libpn_cuda.so")


def is_prebuilt(file: Path) -> bool:
    return file.parent == build.kernels_folder()


def _stem() -> str:
    return build.cache_key("cuda", gpus.chips())


def cached(name: str) -> Path | None:
    """A library that nvcc has built, if that was from these sources and for these GPUs."""
    is_sound = name.startswith(f"{_stem()}-") and cache.seal_of(name)
    return cache.folder().resolve() / name if is_sound else None


def _newest_cached() -> Path | None:
    files = sorted(cache.folder().glob(f"{_stem()}-*.so"), key=lambda file: -file.stat().st_mtime)
    return next(filter(None, (cached(file.name) for file in files)), None)


def _prebuilt_for(chips: list[int]) -> Path | None:
    try:
        return prebuilt(chips[0]) if all(map(prebuilt, chips)) else None
    except BuildError:  # an older nvcc may still serve this driver
        return None


def _at_hand() -> Path | None:
    """The library that serves most of the GPUs with no nvcc."""
    chips = gpus.chips()
    return _prebuilt_for(chips) or _newest_cached() or prebuilt(chips[-1])


def _open(file: Path) -> Loaded:
    return _connect(Loaded(cache.open_library(file), file))


def _load() -> Loaded:
    gpus.require_cuda()
    paddle_functions()  # before minutes of building
    if file := (_prebuilt_for(gpus.chips()) if cuda_build.find_nvcc() else _at_hand()):
        return _open(file)
    version = cuda_build.nvcc_version()
    cuda_build.require_fitting_driver(version)
    name = f"{_stem()}-{hashlib.sha256(version.encode()).hexdigest()[:8]}.so"
    return _connect(cache.load(name, cuda_build.build_library, lambda _: None))


library = libraries.Library(_load)


def use(file: Path) -> None:
    """Load this library, unless one is loaded."""
    with libraries.lock:
        library.loaded = library.loaded or _open(file)


def serves(device: str) -> bool:
    """Whether the library that is loaded has code for this GPU."""
    file = library.loaded.file if library.loaded else None
    return not (file and is_prebuilt(file)) or bool(_prebuilt_for([gpus.chip(device)]))


def load_if_at_hand() -> str | None:
    """Never starts nvcc. Returns why no library is loaded."""
    try:
        if not library.loaded:
            gpus.require_cuda()
            if not (file := _at_hand()):
                return "none are built; see `python -m paddle_numerics build --cuda`"
            use(file)
    except (BuildError, OSError) as error:
        return str(error)
    return None
