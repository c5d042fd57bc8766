"""Runs the check at first use on the simulated CUDA kernels, with small faults planted in them.

Usage: python -m tests.stand_in.planted REROUTED_LIBRARY. It prints what the check says of each.
"""

import ctypes
import itertools
import json
import math
import os
import sys
import time
import types

import numpy as np
import paddle

import paddle_numerics as pn
from benchmarks import c_interface
from paddle_numerics._check import like_the_cpu
from paddle_numerics._compat.dtypes import FLOATS
from paddle_numerics._declarations import FUNCTIONS
from paddle_numerics._runtime import libraries

from ..logits.simulation import LIBRARY
from ..support.arrays import np_dtype

LABEL, ENTROPY, KL, JS = (f"{each}_from_logits" for each in ("log_prob", "entropy", "kl", "js"))
CROSS_ENTROPY = "cross_entropy_from_logits"


def scaled(factor, where=np.s_[...], output=0):
    def plant(call):
        if (x := call.outputs[output]) is not None:
            x[where] = x[where].astype("f8") * factor

    return plant


def only_the_largest(call):
    x = call.outputs[0]
    x[abs(x) < abs(x).max(-1, keepdims=True)] = 0


def three_more(call):
    call.outputs[0][..., 0] += call.outputs[0].dtype.type(3)


def a_tiny_entry(call):
    call.outputs[0][2, -1] = 1e-30


def without_nan(call):
    np.nan_to_num(call.outputs[0], copy=False)


def last_bit(call):
    x = call.outputs[-1].reshape(-1)
    x.view(f"u{x.itemsize}")[-1] ^= 1


# For each fault: the function, the dtype, the calls that it is in, and what it does. Those in
# float32 are three times the bound, and those in half types two to four ULP.
FAULTS = {
    "3 added to one class": ("log_softmax", "bfloat16", lambda c: c.order == 0, three_more),
    "only a gradient's largest entry": (KL, "bfloat16", lambda c: c.order == 1, only_the_largest),
    "a second stretch": (
        LABEL,
        "bfloat16",
        lambda c: c.order == 1 and c.classes > 8192,
        scaled(1 + 2**-6, np.s_[:, 8192:]),
    ),
    "the last class of a row of two threads": (
        ENTROPY,
        "float16",
        lambda c: c.order == 1 and 64 < c.classes < 512 and c.axis == -1,
        scaled(1 + 2**-8, np.s_[:, -1]),
    ),
    "a tiny KL": (KL, "float32", lambda c: c.order == 0 and c.classes == 701, scaled(1 + 3e-5, 2)),
    "a row that float64 computes": (
        ENTROPY,
        "float32",
        lambda c: c.order == 0 and c.axis == -1 and c.rows > 7,
        scaled(1 + 3e-5, 7),
    ),
    "a spread row": (
        JS,
        "bfloat16",
        lambda c: c.order == 0 and c.classes > 24_576,
        scaled(1 + 2**-6),
    ),
    "the labels that a block sorts": (
        LABEL,
        "bfloat16",
        lambda c: c.order == 1 and c.labels > 512,
        scaled(1 + 2**-6),
    ),
    "a warp's row": (KL, "float32", lambda c: c.order == 0 and c.classes == 2100, scaled(1 + 3e-5)),
    "rows that hardly overlap": (
        JS,
        "float32",
        lambda c: c.order == 0 and c.axis == -1 and c.rows > 4,
        scaled(1 + 3e-5, 4),
    ),
    "a row of NaN": (ENTROPY, "float32", lambda c: c.order == 0, without_nan),
    "a label after the first": (
        LABEL,
        "float32",
        lambda c: c.order == 0 and c.outputs[0].shape[-1] > 33,
        scaled(1 + 3e-5, np.s_[:, 33]),
    ),
    "the entropy beside a label": (
        LABEL,
        "float16",
        lambda c: c.order == 0 and c.axis == -1 and c.outputs[0].dtype == "f4",
        scaled(1 + 3e-5, np.s_[:, -1]),
    ),
    "an inner axis": ("log_softmax", "float64", lambda c: c.axis == -2, scaled(1 + 1e-12, 3)),
    "rows side by side": (ENTROPY, "bfloat16", lambda c: c.rows >= 2**14, scaled(1 + 2**-6)),
    "a very long row": (LABEL, "float32", lambda c: c.classes > 2**19, scaled(1 + 3e-5)),
    "the gradient toward q": (JS, "float32", lambda c: c.order == 1, scaled(1 + 3e-4, output=1)),
    "a second derivative": (KL, "float32", lambda c: c.order == 2, scaled(1 + 3e-4, output=1)),
    "one toward the incoming gradient": (
        ENTROPY,
        "float64",
        lambda c: c.order == 2,
        scaled(1 + 1e-11, output=2),
    ),
    "split classes": (KL, "float32", lambda c: c.is_split and c.order == 0, scaled(1 + 3e-5)),
    "a dropped row": (
        CROSS_ENTROPY,
        "float32",
        lambda c: c.order == 1 and c.classes > 8192 and c.rows > 2,
        a_tiny_entry,
    ),
    "the gradient of soft labels": (
        CROSS_ENTROPY,
        "float16",
        lambda c: c.order == 1,
        scaled(1 + 2**-8, output=1),
    ),
    "eight ULP of a logsumexp": (
        "logsumexp",
        "float32",
        lambda c: c.order == 0,
        scaled(1 + 2**-20),
    ),
    "the last element's last bit": ("xlog1py", "float16", lambda c: c.part == 0, last_bit),
    "a summed gradient": ("kl_div", "float64", lambda c: c.outputs[-1].size == 1, last_bit),
    "an elementwise second derivative": ("expm1mx", "bfloat16", lambda c: c.part == 3, last_bit),
    "float8": ("nextafter", "float64", lambda c: c.outputs[0].itemsize == 1, last_bit),
}


def as_array(tensor, dtype):
    if not tensor.data:
        return None
    shape, dtype = tensor.shape[: tensor.rank], np_dtype(c_interface._DTYPES[dtype])
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(tensor.data)
    return np.frombuffer(memory, dtype).reshape(shape)


def of_elements(calls, count):
    outputs = [as_array(calls[i].output, calls[i].dtype) for i in range(count)]
    return types.SimpleNamespace(part=calls[0].part, outputs=outputs)


def of_rows(pointer):
    call = pointer[0]
    p = as_array(call.inputs[0].tensor, call.inputs[0].dtype)
    return types.SimpleNamespace(
        order=call.order,
        axis=call.axis,
        classes=p.shape[call.axis],
        rows=p.size // p.shape[call.axis],
        labels=call.labels.tensor.shape[call.labels.tensor.rank - 1]
        if call.labels.tensor.data
        else 0,
        is_split=call.split.ranks > 0,
        outputs=[as_array(each.tensor, each.dtype) for each in call.outputs],
    )


state = types.SimpleNamespace(device="cpu", fault=None, planted=0, simulating=0.0)


def run_on_gpu(suffix, arguments):
    size, start = ctypes.c_size_t(), time.process_time()
    assert not simulated[f"pn_cuda_prepare{suffix}"](*arguments, ctypes.byref(size))
    assert not simulated[f"pn_cuda_run{suffix}"](*arguments, (ctypes.c_char * size.value)(), None)
    state.simulating += time.process_time() - start


def rerouting(suffix, describe, *leading):
    @ctypes.CFUNCTYPE(ctypes.c_void_p, *leading, ctypes.c_int, ctypes.c_void_p)
    def run(*arguments):
        *own, isa, _ = arguments
        if state.device == "cpu":
            return on_cpu[f"pn_cpu_run{suffix}"](*own, isa, None)
        run_on_gpu(suffix, own)
        call = describe(*own)
        if state.fault and any(x is not None for x in call.outputs):
            applies, plant = state.fault
            if applies(call):
                state.planted += 1
                plant(call)
        return None

    ctypes.c_void_p.in_dll(rerouted, f"run{suffix}_in_python").value = ctypes.cast(
        run, ctypes.c_void_p
    ).value
    return run


sys.unraisablehook = lambda failure: (print(failure, flush=True), os._exit(1))
on_cpu, simulated = libraries.kernels(), ctypes.CDLL(str(LIBRARY))
rerouted = ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
callbacks = [
    rerouting("", of_elements, ctypes.POINTER(c_interface._Call), ctypes.c_int),
    rerouting("_rows", of_rows, ctypes.POINTER(c_interface._RowsCall)),
]
paddle.set_device = lambda device: setattr(state, "device", device)

with pn.backend("native"), np.errstate(all="ignore"):
    start, everything = time.process_time(), itertools.product(FUNCTIONS, FLOATS)
    report = {
        "no fault": [e for each in everything for e in like_the_cpu.differences(*each, "gpu")]
    }
    print(f"{time.process_time() - start - state.simulating:.1f} s on the host", file=sys.stderr)
    for title, (name, dtype, *state.fault) in FAULTS.items():
        state.planted = 0
        report[title] = like_the_cpu.differences(name, dtype, "gpu")
        assert state.planted, title
print(json.dumps(report))
