"""Numbers into tensors and back, so that Paddle rounds nothing.

NumPy has no bfloat16, and Paddle's releases differ in what stands for it. So it travels as float32.
"""

from typing import Any

import numpy as np
import paddle

from .._compat.dtypes import dtype_of


def to_bits(values: Any, dtype: str) -> Any:
    stored = np.array(values, "float32" if dtype == "bfloat16" else dtype)
    bits = stored.view(f"u{stored.itemsize}")
    return (bits >> 16).astype("u2") if dtype == "bfloat16" else bits


def from_bits(bits: Any, dtype: str) -> Any:
    values = (bits.astype("u4") << 16).view("f4") if dtype == "bfloat16" else bits.view(dtype)
    return values.astype("f8")


def rounded(values: Any, dtype: str) -> Any:
    """The numbers that `tensor_of` stores, in float64."""
    return from_bits(to_bits(values, dtype), dtype)


def tensor_of(values: Any, dtype: str) -> paddle.Tensor:
    """On the current device. It needs a gradient."""
    if dtype == "bfloat16":
        tensor = paddle.to_tensor(rounded(values, dtype).astype("f4")).astype(dtype)
    else:
        tensor = paddle.to_tensor(np.array(values, dtype))
    tensor.stop_gradient = False
    return tensor


def values_of(tensor: paddle.Tensor) -> Any:
    """In float64."""
    tensor = tensor.detach()
    is_numpys = dtype_of(tensor) in ("float16", "float32", "float64")
    return (tensor if is_numpys else tensor.astype("float32")).numpy().astype("f8")
