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
from typing import NamedTuple

import filelock

Builder = Callable[[Path], None]

_DIGEST_SIZE = hashlib.sha256().digest_size


class BuildError(RuntimeError):
    """A library could not be built or loaded. The message has the cause and the cure."""


class Loaded(NamedTuple):
    handle: ctypes.CDLL
    file: Path | None  # None if the cache could not keep it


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


def _read_private(file: Path) -> bytes:
    _require_private(file)
    return file.read_bytes()


def seal_of(name: str) -> str | None:
    """The digest of the cached library `name`, if that is there and is intact."""
    try:
        content = _read_private(folder().resolve() / name)
    except OSError:
        return None
    digest = hashlib.sha256(content[:-_DIGEST_SIZE]).digest()
    return digest.hex() if digest == content[-_DIGEST_SIZE:] else None


def load_if_intact(name: str) -> Loaded | None:
    """Builds nothing, and writes nothing."""
    library = folder().resolve() / name
    try:
        return Loaded(open_library(library), library) if seal_of(name) else None
    except BuildError:  # it was built on a system with newer libraries
        return None


def open_library(library: Path) -> ctypes.CDLL:
    try:
        # Not RTLD_GLOBAL, which would expose Paddle's symbols too, and so crash `import torch`.
        return ctypes.CDLL(str(library), os.RTLD_NOW | os.RTLD_LOCAL)
    except OSError as error:
        raise BuildError(f"a compiled library does not load: {error}") from error


def read_note(name: str) -> str:
    try:
        return _read_private(folder().resolve() / name).decode(errors="replace")
    except OSError:
        return ""


def write_note(name: str, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=_open_folder()) as scratch:
        note = Path(scratch, name)
        note.write_text(text)
        note.chmod(0o644)
        note.replace(note.parent.parent / name)


def locked(name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(_open_folder() / f"{name}.lock")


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


def load(name: str, build: Builder, then: Callable[[Path], object]) -> Loaded:
    """Load the library `name`, built if need be, and call `then` with its file."""
    try:
        library = _open_folder() / name
        if not (loaded := load_if_intact(name)):
            with locked(name):
                if not (loaded := load_if_intact(name)):
                    _publish(library, build)
                    loaded = Loaded(open_library(library), library)
    except (OSError, NotImplementedError) as error:  # the latter: no locks on this file system
        loaded = Loaded(_load_uncached(name, build, then), None)
        warnings.warn(
            f"paddle-numerics cannot use its cache, {folder()} ({error}), so every process "
            "compiles anew. Set PADDLE_NUMERICS_CACHE to a folder that only you can write.",
            RuntimeWarning,
            stacklevel=2,
        )
        return loaded
    then(library)
    return loaded


def _load_uncached(name: str, build: Builder, then: Callable[[Path], object]) -> ctypes.CDLL:
    try:
        with tempfile.TemporaryDirectory(prefix="paddle-numerics-") as scratch:
            library = Path(scratch).resolve() / name
            _require_private(library.parent)
            build(library)
            handle = open_library(library)
            then(library)
            return handle
    except OSError as error:
        raise BuildError(
            f"neither the cache nor a temporary folder is usable ({error}). "
            "Set PADDLE_NUMERICS_CACHE to a folder that only you can write"
        ) from error
