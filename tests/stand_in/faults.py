"""What can go wrong on a GPU, as the bindings of bindings.py would show it."""

import ctypes
import functools
import os
import signal
import sys
import time
from pathlib import Path


def is_self_check():
    return "like_the_cpu" in " ".join(sys.orig_argv[:3])


@functools.cache
def at_first_touch(fault):
    if not is_self_check():
        return
    with Path(os.environ["PRETENDED_MACHINE"], "events").open("a") as events:
        print("self-check", file=events)
    if fault == "busy":
        raise OSError("(External) CUDA error(46), all CUDA-capable devices are busy")
    if fault == "hang at the start":
        time.sleep(600)


def planted_in(run_operator, machine):
    """The faults are in the first function that the check tries, so that it ends soon."""

    def run(name, *arguments):
        fault = machine["fault"]
        if not (fault and name == "pn_xlogy" and arguments[0].place.is_gpu_place()):
            return run_operator(name, *arguments)
        if fault == "crash":
            ctypes.string_at(8)
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(600)
        if fault == "full":
            raise MemoryError("Out of memory error on GPU 0. Cannot allocate 2.000000MB")
        if fault == "launch":
            raise OSError("(External) xlogy(): CUDA error: an illegal memory access")
        if fault == "refusal":
            raise TypeError("(InvalidType) argument (position 1) must be a Place")
        if fault == "other stream":
            return _on_the_first_stream(run_operator, name, *arguments)
        return run_operator("pn_xlog1py" if fault == "wrong value" else name, *arguments)

    return run


def _on_the_first_stream(work, *arguments):
    from .bindings import device

    stream = device().plugged_stream()
    device().plugged_set_stream(0)
    try:
        return work(*arguments)
    finally:
        device().plugged_set_stream(stream)
