"""Whether "auto" is native on a GPU: only with a library that has passed a check on its kind.

The wheel's library checks itself at first use. One that nvcc builds is checked by `build --cuda`.
"""

import contextlib
import functools
import hashlib
import json
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from .._compat.devices import is_capturing
from . import build, cache, cuda_library, gpus, libraries, self_check
from .cache import BuildError
from .cuda_library import is_prebuilt
from .self_check import Finding


class Decision(NamedTuple):
    is_native: bool
    reason: str
    deserves_warning: bool = False


class _Record(NamedTuple):
    library: str  # its name
    identity: str
    finding: Finding
    time: float
    code: str  # a digest of the Python that made the check


_decisions: dict[str, Decision] = {}
_findings: dict[str, Finding] = {}  # by kind of GPU, also where the cache cannot keep them
_lock = threading.Lock()


def _record_name(device: str) -> str:
    return build.cache_key("checked", gpus.name(device), gpus.chip(device))


@functools.cache
def _identity_of_prebuilt(file: Path) -> str:
    """Another driver may cure a failure, and compiles the PTX in its own way."""
    return f"{hashlib.sha256(file.read_bytes()).hexdigest()} {gpus.driver_version()}"


def _identity(file: Path) -> str:
    return _identity_of_prebuilt(file) if is_prebuilt(file) else str(cache.seal_of(file.name))


@functools.cache
def _digest_of_code() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def _read(device: str) -> _Record | None:
    try:
        library, identity, finding, when, code = json.loads(cache.read_note(_record_name(device)))
        return _Record(str(library), identity, Finding(*finding), float(when), code)
    except (ValueError, TypeError):
        return None


def record(device: str, file: Path, finding: Finding) -> None:
    """It replaces any earlier one, so a failure withdraws a pass."""
    note = _Record(file.name, _identity(file), finding, time.time(), _digest_of_code())
    cache.write_note(_record_name(device), json.dumps(note))


def _recorded(device: str, file: Path, *, troubles_since: float) -> Finding | None:
    """Returns a finding only while its cause can still hold.

    A failure may be the fault of the Python that made the check, so it ends with that code. An
    error or a trouble counts only for the processes that were waiting for that very check.
    """
    note = _read(device)
    if not note or note.identity != _identity(file):
        return None
    if note.finding.kind == "failure":
        return note.finding if note.code == _digest_of_code() else None
    return note.finding if note.finding.kind == "pass" or note.time >= troubles_since else None


def _check_once(device: str, file: Path) -> Finding:
    asked = time.time()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):  # the latter: no locks there
            stack.enter_context(cache.locked(_record_name(device)))
        if finding := _recorded(device, file, troubles_since=asked):
            return finding
        print(
            f"paddle-numerics: checking its CUDA kernels on this {gpus.name(device)} (once)",
            file=sys.stderr,
            flush=True,
        )
        finding = self_check.run(device, file)
        with contextlib.suppress(OSError):  # with a read-only cache, each process checks
            record(device, file, finding)
        return finding


def _candidate(device: str) -> Path | None:
    """A library from `build --cuda` comes before the wheel's."""
    note = _read(device)
    built = cuda_library.cached(note.library) if note else None
    return built or cuda_library.prebuilt(gpus.chip(device))


def _decide(device: str) -> Decision | None:
    """None, if that takes a self-check and none may start now."""
    gpus.require_cuda()
    file = _candidate(device)
    finding = _recorded(device, file, troubles_since=time.time()) if file else None
    if not file or not (finding or is_prebuilt(file)):
        return Decision(False, "`python -m paddle_numerics build --cuda` has not run on this GPU")
    loaded = cuda_library.library.loaded
    if loaded and loaded.file != file:
        return Decision(False, "other CUDA kernels are loaded than those for this GPU")
    if obstacle := libraries.adapter.obstacle():
        raise BuildError(obstacle)
    cuda_library.paddle_functions()

    kind = _record_name(device)
    if not (finding := finding or _findings.get(kind)):
        if is_capturing():
            return None
        finding = _findings[kind] = _check_once(device, file)
    if finding.kind == "trouble":
        raise BuildError(
            f"the CUDA kernels could not be checked just now ({finding.detail}). "
            "The next process tries again, as does `python -m paddle_numerics check`"
        )
    if finding.kind == "error":
        raise BuildError(
            f"its own Python raised an error while it checked the CUDA kernels ({finding.detail}). "
            "No kernel gave a wrong value, and the next process tries again. Please report this"
        )
    if finding.kind != "pass":
        raise BuildError(
            f"the CUDA kernels failed their check on this {gpus.name(device)} ({finding.detail}). "
            "Please run `python -m paddle_numerics check`, and report what it prints"
        )
    cuda_library.use(file)
    origin = "the wheel's kernels" if is_prebuilt(file) else "the kernels that nvcc built"
    return Decision(True, f"{origin}, {file}, have passed their check on this kind of GPU")


def decide(device: str) -> Decision:
    if decision := _decisions.get(device):
        return decision
    if not libraries.PLATFORM_HAS_KERNELS:
        return Decision(False, "there are no kernels for this system")
    with _lock:
        try:
            decision = _decisions.get(device) or _decide(device)
        except BuildError as error:
            decision = Decision(False, str(error), deserves_warning=True)
        if not decision:
            return Decision(False, "the kernels are not checked during a CUDA graph's capture")
        return _decisions.setdefault(device, decision)
