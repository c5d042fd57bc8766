"""Runs the check at first use on the simulated CUDA kernels, with small faults planted in them.

Usage, on a machine of machines.py: python -m tests.stand_in.planted. It prints what the check says.
"""

import ctypes
import json
import math
import os
import sys
import types

import numpy as np

import paddle_numerics as pn
from benchmarks import c_interface
from paddle_numerics._check import like_the_cpu
from paddle_numerics._check.report import LINEAR_LOGITS
from paddle_numerics._runtime import cuda_library

from ..support.arrays import np_dtype

COPY, ADD, CAP, UNCAP, PICK, HIGHEST, CHECKSUM = range(7)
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
    "a tile's copy": (LINEAR_LOGITS, "float32", lambda c: c.step == COPY, scaled(1 + 2**-10, 0)),
    "a tile's sum": (LINEAR_LOGITS, "float16", lambda c: c.step == ADD, scaled(1.02)),
    "a soft cap": (LINEAR_LOGITS, "bfloat16", lambda c: c.step == CAP, scaled(1 + 1e-3)),
    "its slope": (LINEAR_LOGITS, "float32", lambda c: c.step == UNCAP, scaled(1.02)),
    "a label's logit": (LINEAR_LOGITS, "float32", lambda c: c.step == PICK, scaled(1 + 1e-3, 0)),
    "a highest logit": (LINEAR_LOGITS, "float64", lambda c: c.step == HIGHEST, scaled(1 + 1e-3)),
    "a blind checksum": (LINEAR_LOGITS, "float16", lambda c: c.step == CHECKSUM, scaled(0)),
}


class Matrix(ctypes.Structure):
    _fields_ = (
        *[("data", ctypes.c_void_p), ("dtype", ctypes.c_int)],
        *[(name, ctypes.c_int64) for name in ("row_stride", "column_stride")],
    )


class TileCall(ctypes.Structure):
    _fields_ = (
        *[("step", ctypes.c_int), ("rows", ctypes.c_int64), ("columns", ctypes.c_int64)],
        *[("source", Matrix), ("to", Matrix), ("beside", Matrix), ("count", ctypes.c_int64)],
    )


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


def of_tile(pointer):
    call = pointer[0]
    shape = [
        call.rows,
        {PICK: call.count, HIGHEST: call.count, CHECKSUM: 1}.get(call.step, call.columns),
    ]
    to = c_interface._Tensor(call.to.data, (ctypes.c_int64 * 2)(*shape), 2)
    is_whole = call.step >= PICK or call.to.row_stride == call.columns
    return types.SimpleNamespace(
        step=call.step, outputs=[as_array(to, call.to.dtype) if is_whole else None]
    )


state = types.SimpleNamespace(fault=None, planted=0)


def plant_after(name, describe, *types_of_call):
    """Takes the place of one function of the CUDA library, in the table that the adapter reads."""
    index = len(cuda_library._OF_PADDLE) + cuda_library._OF_OURS.index(name)
    others = [ctypes.c_void_p] * (
        1 if name.endswith("tile") else 2
    )  # any workspace, and the stream
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, *types_of_call, *others)
    simulated = signature(cuda_library._functions[index])

    @signature
    def run(*arguments):
        error, call = simulated(*arguments), describe(*arguments[: len(types_of_call)])
        call.is_of_tile = name.endswith("tile")
        if state.fault and any(x is not None for x in call.outputs):
            is_of_tile, applies, plant = state.fault
            if is_of_tile == call.is_of_tile and applies(call):
                state.planted += 1
                plant(call)
        return error

    cuda_library._functions[index] = ctypes.cast(run, ctypes.c_void_p).value
    return run


sys.unraisablehook = lambda failure: (print(failure, flush=True), os._exit(1))
with pn.backend("native"), np.errstate(all="ignore"):
    callbacks = [
        plant_after("pn_cuda_run", of_elements, ctypes.POINTER(c_interface._Call), ctypes.c_int),
        plant_after("pn_cuda_run_rows", of_rows, ctypes.POINTER(c_interface._RowsCall)),
        plant_after("pn_cuda_run_tile", of_tile, ctypes.POINTER(TileCall)),
    ]
    report = {}
    for title, (name, dtype, *fault) in FAULTS.items():
        state.planted, state.fault = 0, (name == LINEAR_LOGITS, *fault)
        try:
            report[title] = like_the_cpu.differences(name, dtype, "gpu:0")
        except (RuntimeError, OSError) as error:
            report[title] = [str(error)]
        assert state.planted, title
print(json.dumps(report))
