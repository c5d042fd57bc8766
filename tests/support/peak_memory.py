"""Memory as Linux sees it, since our results do not all come from Paddle's allocator."""

import ctypes
import gc
from pathlib import Path

import paddle


def _status(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def resident():
    return _status("VmRSS")


def peak_of(call):
    """In bytes, beyond what the process held before."""
    # Freed memory that is still resident would serve the call unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident()
    call()
    return _status("VmHWM") - before


def held_bytes():
    """What Paddle's allocator has given out."""
    gc.collect()
    return paddle.base.core.host_memory_stat_current_value("Allocated", 0)
