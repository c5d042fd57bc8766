"""Runs the CUDA kernels of rows on the CPU: their thread bodies, and their order of merging."""

import functools

import numpy as np

from benchmarks.c_interface import SUMMARY_LENGTH, Library, memory_of_array

from .arrays import array
from .processes import ROOT

LIBRARY = ROOT / "build/release/libpn_simulated_cuda.so"


@functools.cache
def _library():
    return Library(LIBRARY, lambda size: memory_of_array(np.empty(size, np.uint8)))


def simulate(name, operands, g, *, labels=None, saves=True, arriving=None, dtype=None, **options):
    """The value and the gradients; or given what is `arriving`, the second derivatives."""

    def run(inputs, outputs):
        memories = [
            [x if x is None else memory_of_array(x) for x in each] for each in (inputs, outputs)
        ]
        _library().bind_rows(name, *memories, **extra, **options)(0)

    def fresh(like):
        return array(np.full(like.shape, 77.0), like.dtype.name)

    p, q = operands[0], operands[-1]
    extra = {"labels": None if labels is None else memory_of_array(labels)}
    gradients = [fresh(x) for x in operands]
    if arriving:
        toward_g = fresh(g)
        run([p, q, g, arriving[0], arriving[-1]], [*[*gradients, None][:2], toward_g])
        return [*gradients, toward_g]
    if saves:
        rows = p.size // p.shape[options.get("axis", -1)]
        extra["summaries"] = memory_of_array(np.zeros(rows * SUMMARY_LENGTH))
    value = fresh(g)
    run([p, q], [value])
    run([p, q, g], gradients)
    return [value, *gradients]
