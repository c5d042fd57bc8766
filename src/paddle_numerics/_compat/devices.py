"""All that our Python asks of a device, or does differently on one.

A device has the name that `paddle.get_device` gives it: "cpu", "gpu:0", "xpu:0", "npu:0".
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

from . import private

IS_CPU_BUILD = not (
    paddle.is_compiled_with_cuda()
    or paddle.is_compiled_with_xpu()
    or paddle.is_compiled_with_ipu()
    or paddle.device.get_all_custom_device_type()
)


def device_of(x: Any) -> str:
    """Names the device of a tensor. That of a graph's tensor is the current device."""
    if not isinstance(x, Tensor):
        return str(paddle.get_device())
    # Reading a place is a good part of the cost of a small call.
    return "cpu" if IS_CPU_BUILD else str(x.place).removeprefix("Place(").removesuffix(")")


def is_on_cpu(x: Any) -> bool:
    return device_of(x) == "cpu"


def is_pinned(x: Any) -> bool:
    return isinstance(x, Tensor) and device_of(x) == "gpu_pinned"


def is_gpu(device: str) -> bool:
    return device.startswith("gpu:")


def has_every_kernel(x: Any) -> bool:
    """Other devices than these two lack some operators, and most of them in float64."""
    return is_on_cpu(x) or is_gpu(device_of(x))


def typed_place(x: Tensor) -> Any:
    """`x.place` is of the base class Place, which some of Paddle's functions refuse."""
    core, place = paddle.base.core, x.place
    if place.is_gpu_place():
        return core.CUDAPlace(place.gpu_device_id())
    if place.is_xpu_place():
        return core.XPUPlace(place.xpu_device_id())
    if place.is_custom_place():
        return core.CustomPlace(place.custom_device_type(), place.custom_device_id())
    return core.CPUPlace()


def is_capturing() -> bool:
    """A CUDA graph's capture can neither wait for the device nor follow what it finds."""
    return bool(not IS_CPU_BUILD and private.is_capturing and private.is_capturing())


def read(x: Tensor) -> NDArray[Any]:
    """Returns `x.numpy()`, which alone does not wait for a stream that the caller has chosen."""
    if not is_on_cpu(x):
        paddle.device.current_stream(typed_place(x)).synchronize()
    return np.asarray(x.numpy())


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _is_on_a_second_stream(x: Tensor) -> bool:
    """Paddle keeps no record of that. But only the streams that Python makes are non-blocking."""
    if not is_gpu(device_of(x)) or paddle.is_compiled_with_rocm():
        return False
    stream = paddle.device.current_stream(typed_place(x)).stream_base.cuda_stream
    flags = ctypes.c_uint()
    if stream:  # FLAGS_use_default_stream makes the first stream the null one.
        driver().cuStreamGetFlags(ctypes.c_void_p(stream), ctypes.byref(flags))
    return bool(flags.value)


def ordered_matmul(x: Tensor) -> Callable[..., Tensor]:
    """Returns a `paddle.matmul` that keeps its place among the current stream's other work.

    cuBLAS stays on the stream on which Paddle first used it, whatever `stream_guard` says. Paddle
    does not tell which stream that is, so on any other the whole device is waited for.
    """

    def matmul(*arguments: Any) -> Tensor:
        paddle.device.synchronize(place)
        product = paddle.matmul(*arguments)
        paddle.device.synchronize(place)
        return product

    if not _is_on_a_second_stream(x):
        return paddle.matmul  # type: ignore[no-any-return]
    if is_capturing():
        raise RuntimeError(
            "a LinearLogits cannot be captured under stream_guard, which paddle.matmul ignores. "
            "Capture it on Paddle's first stream"
        )
    place = typed_place(x)
    return matmul
