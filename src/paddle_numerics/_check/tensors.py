"""Numbers into tensors and back by way of their bits, so that Paddle rounds nothing."""

from typing import Any

import numpy as np
import paddle


def to_bits(values: Any, dtype: str) -> Any:
    stored = np.array(values, "float32" if dtype == "bfloat16" else dtype)
    bits = stored.view(f"u{stored.itemsize}")
    return (bits >> 16).astype("u2") if dtype == "bfloat16" else bits


def from_bits(bits: Any, dtype: str) -> Any:
    values = (bits.astype("u4") << 16).view("f4") if dtype == "bfloat16" else bits.view(dtype)
    return values.astype("f8")


def tensor_of(values: Any, dtype: str) -> paddle.Tensor:
    """On the current device."""
    bits = to_bits(values, dtype)
    return paddle.to_tensor(bits if dtype == "bfloat16" else bits.view(dtype), stop_gradient=False)


def values_of(tensor: paddle.Tensor, dtype: str) -> Any:
    stored = tensor.numpy()
    return from_bits(stored.view(f"u{stored.itemsize}"), dtype)
