"""Uses an installed package with nothing but NumPy to check it, and prints what it found as JSON.

An argument stands in for Paddle's commit. The results are of more than 128 KiB, where an adapter
for the wrong Paddle crashes.
"""

import hashlib
import importlib.metadata
import json
import sys
from pathlib import Path

import numpy as np
import paddle

import paddle_numerics as pn
from paddle_numerics._runtime import libraries

if sys.argv[1:]:
    paddle.version.commit = sys.argv[1]
assert pn.__version__ == importlib.metadata.version("paddle-numerics")
paddle.set_device("cpu")


def model(x, y):
    return pn.xlogy(x, y) + pn.kl_from_logits(x, y, keepdim=True)


def results_of(function):
    tensors = [paddle.to_tensor(each, stop_gradient=False) for each in (x, y)]
    value = function(*tensors)
    value.backward(paddle.ones_like(value))
    return [value.numpy(), *(each.grad.numpy() for each in tensors)]


# Whole numbers over a power of two are the same with any NumPy.
x, y = (np.arange(2 * 300 * 200).reshape(2, 300, 200) * 7919 % 1021 + 1) / 512
p, q = (np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in (x, y))
kl = (p * np.log(p / q)).sum(1, keepdims=True)
expected = [x * np.log(y) + kl, np.log(y) + 200 * p * (np.log(p / q) - kl), x / y + 200 * (q - p)]
for function in (model, paddle.jit.to_static(model, full_graph=True, backend=None)):
    for found, truth in zip(results_of(function), expected, strict=True):
        np.testing.assert_allclose(found, truth, 1e-11, 1e-12)

live = paddle.to_tensor(y, stop_gradient=False)
(slope,) = paddle.grad(pn.entr(live), live, create_graph=True)
np.testing.assert_allclose(paddle.grad(slope, live)[0].numpy(), -1 / y, 1e-14)

digest = hashlib.sha256()
for dtype in ("float16", "bfloat16", "float32", "float64"):
    a, b = (paddle.to_tensor(each, "float32").astype(dtype) for each in (x, y))
    for function in (
        pn.xlogy,
        pn.xlog1py,
        pn.rel_entr,
        pn.kl_div,
        pn.nextafter,
        pn.kl_from_logits,
        pn.js_from_logits,
    ):
        digest.update(function(a, b).numpy().tobytes())
    for function in (pn.entr, pn.expm1mx, pn.log_softmax, pn.entropy_from_logits):
        digest.update(function(a).numpy().tobytes())

path = "native" if libraries.adapter.loaded else "portable"
found = {"path": path, "file": pn.__file__, "digest": digest.hexdigest()}
print(json.dumps(found | {"has loaded cuda": "libpn_cuda" in Path("/proc/self/maps").read_text()}))
