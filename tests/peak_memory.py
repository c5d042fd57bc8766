"""Memory as Linux sees it, since our results do not all come from Paddle's allocator."""

from pathlib import Path


def _status(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def resident():
    return _status("VmRSS")


def peak_of(call):
    """In bytes, beyond what the process held before."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident()
    call()
    return _status("VmHWM") - before
