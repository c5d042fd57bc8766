"""The cache of compiled libraries: safe to share between processes, and to kill them at any time.

A library is published by an atomic rename and ends in the SHA-256 of the rest, because loading a
damaged one is a crash and not an error.
"""

import ctypes
import hashlib
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import filelock

Builder = Callable[[Path], None]

_DIGEST_SIZE = hashlib.sha256().digest_size


class BuildError(RuntimeError):
    """A library could not be built or loaded. The message has the cause and the cure."""


def folder() -> Path:
    if chosen := os.environ.get("PADDLE_NUMERICS_CACHE"):
        return Path(os.path.expanduser(chosen)).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return Path(base, "paddle-numerics")


def _is_private(status: os.stat_result, *, may_be_sticky: bool = False) -> bool:
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    # In a sticky folder, such as /tmp, others can add entries but cannot replace ours.
    harmless = may_be_sticky and status.st_mode & stat.S_ISVTX
    return status.st_uid in (os.geteuid(), 0) and bool(harmless or not shared)


def _require_private(path: Path) -> None:
    for level in (path, *path.parents):
        if not _is_private(level.stat(), may_be_sticky=level != path):
            raise PermissionError(f"another user can write to {level}")


def _open_folder() -> Path:
    path = folder()
    if not path.is_absolute():
        raise FileNotFoundError("there is no home folder")
    for level in (*reversed(path.parents), path):
        if not level.exists():
            level.mkdir(mode=0o755, exist_ok=True)
    path = path.resolve()
    _require_private(path)
    return path


def _load_if_intact(library: Path) -> bool:
    try:
        content = library.read_bytes()
        intact = hashlib.sha256(content[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]
        if intact and _is_private(library.stat()):
            _load(library)
            return True
    except (OSError, BuildError):
        pass
    return False


def _load(library: Path) -> None:
    try:
        # Global, because the adapter looks up the CUDA library's entry point by name.
        ctypes.CDLL(str(library), os.RTLD_NOW | os.RTLD_GLOBAL)
    except OSError as error:
        raise BuildError(f"the compiled library does not load: {error}") from error


def _publish(library: Path, build: Builder) -> None:
    # Each build has a folder of its own: a killed process's compiler may still be writing.
    prefix = f"{library.name}.build-"
    for abandoned in library.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=library.parent) as scratch:
        built = Path(scratch, library.name)
        build(built)
        content = built.read_bytes()
        built.write_bytes(content + hashlib.sha256(content).digest())
        built.chmod(0o755)
        built.replace(library)


def load(name: str, build: Builder, then: Callable[[Path], object]) -> Path | None:
    """Load the library `name`, built if need be, and call `then` with its file.

    Returns that file, or None if the cache could not keep it.
    """
    try:
        library = _open_folder() / name
        if not _load_if_intact(library):
            with filelock.FileLock(f"{library}.lock"):
                if not _load_if_intact(library):
                    _publish(library, build)
                    _load(library)
    except (OSError, NotImplementedError) as error:  # the latter: no locks on this file system
        _load_uncached(name, build, then)
        warnings.warn(
            f"paddle-numerics cannot use its cache, {folder()} ({error}), so every process "
            "compiles anew. Set PADDLE_NUMERICS_CACHE to a folder that only you can write.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    then(library)
    return library


def _load_uncached(name: str, build: Builder, then: Callable[[Path], object]) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix="paddle-numerics-") as scratch:
            library = Path(scratch).resolve() / name
            _require_private(library.parent)
            build(library)
            _load(library)
            then(library)
    except OSError as error:
        raise BuildError(
            f"neither the cache nor a temporary folder is usable ({error}). "
            "Set PADDLE_NUMERICS_CACHE to a folder that only you can write"
        ) from error
