"""Runs the CUDA kernels of rows on the CPU: their thread bodies, and their order of merging."""

import functools
import itertools

import numpy as np

from benchmarks.c_interface import (
    MOST_ROUNDS,
    PART_LENGTH,
    SUMMARY_LENGTH,
    Library,
    Split,
    memory_of_array,
)

from ..support.arrays import array
from ..support.processes import ROOT

LIBRARY = ROOT / "build/release/libpn_simulated_cuda.so"


@functools.cache
def _library():
    return Library(LIBRARY, lambda size: memory_of_array(np.empty(size, np.uint8)))


def fresh(like):
    return array(np.full(like.shape, 77.0), like.dtype.name)


def simulate(
    name,
    operands,
    g,
    *,
    labels=None,
    row_mask=None,
    saves=True,
    arriving=None,
    dtype=None,
    **options,
):
    """The value and the gradients; or given what is `arriving`, the second derivatives."""

    def run(inputs, outputs):
        memories = [
            [x if x is None else memory_of_array(x) for x in each] for each in (inputs, outputs)
        ]
        _library().bind_rows(name, *memories, **extra, **options)(0)

    p, q = operands[0], operands[-1]
    integers = {"labels": labels, "row_mask": row_mask}
    extra = {name: memory_of_array(x) for name, x in integers.items() if x is not None}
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


def simulate_ranks(name, operands, g, cuts, *, labels=None, dtype=None, **options):
    """For each rank, which has the classes between two `cuts`: its value and its gradients."""

    def cut(x):
        return [np.ascontiguousarray(each) for each in np.split(x, cuts, -1)]

    rows, classes = operands[0].shape
    ranks = range(len(cuts) + 1)
    slices = list(zip(*map(cut, operands), strict=True))
    incoming = cut(g) if name == "log_softmax" else [g for _ in ranks]
    results = [[fresh(x) for x in (incoming[rank], *slices[rank])] for rank in ranks]
    summaries = np.zeros((len(ranks), rows * SUMMARY_LENGTH))
    merged = np.zeros((len(ranks), MOST_ROUNDS * rows * PART_LENGTH))

    def run(rank, order, done=0, own=None, gathered=None):
        inputs = [slices[rank][0], slices[rank][-1], *[incoming[rank]] * order]
        outputs = results[rank][1:] if order else results[rank][:1]
        tables = [x if x is None else x.ctypes.data for x in (own, gathered, merged[rank])]
        _library().bind_rows(
            name,
            *([memory_of_array(x) for x in each] for each in (inputs, outputs)),
            labels=None if labels is None else memory_of_array(labels),
            summaries=memory_of_array(summaries[rank]),
            split=Split(len(ranks), done, [0, *cuts][rank], classes, *tables),
            **options,
        )(0)

    for order in (0, 1):
        gathered = None
        for done in itertools.count() if order == 0 or name == "log_softmax" else []:
            parts = np.zeros((len(ranks), rows, PART_LENGTH))
            for rank in ranks:
                run(rank, order, done, parts[rank], gathered)
            assert (parts[..., 0] == parts[0, :, 0]).all()
            if not (gathered := parts)[..., 0].any():
                break
        for rank in ranks:
            run(rank, order)
    return results
