"""This machine's GPUs and their driver."""

import ctypes
import functools

import paddle

from .._compat.devices import driver
from .cache import BuildError

# The first driver for each version of CUDA that we name, which counts as the driver does.
_DRIVERS = {11000: 450, 12000: 525, 12080: 570, 13000: 580}


def require_cuda() -> None:
    # A ROCm build also says that it has CUDA.
    if paddle.is_compiled_with_rocm():
        raise BuildError("this Paddle was built for ROCm, and our kernels are for CUDA")
    if not paddle.is_compiled_with_cuda():
        raise BuildError("this Paddle was built without CUDA. Install paddlepaddle-gpu")
    if not paddle.device.cuda.device_count():
        raise BuildError("Paddle sees no GPU. Check the driver and CUDA_VISIBLE_DEVICES")


def _index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def name(device: str) -> str:
    return str(paddle.device.cuda.get_device_name(_index(device)))


def chip(device: str) -> int:
    """The compute capability: 80 for 8.0."""
    major, minor = paddle.device.cuda.get_device_capability(_index(device))
    return int(10 * major + minor)


def one_of_each_kind() -> list[str]:
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    return sorted({name(f"gpu:{i}"): f"gpu:{i}" for i in reversed(range(count))}.values())


def chips() -> list[int]:
    return sorted(set(map(chip, one_of_each_kind())))


@functools.cache
def driver_version() -> int:
    """The newest CUDA that the driver supports: 12040 for 12.4."""
    version = ctypes.c_int()
    try:
        driver().cuDriverGetVersion(ctypes.byref(version))
    except OSError as error:
        raise BuildError(f"NVIDIA's driver does not load ({error})") from error
    return version.value


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def require_driver(version: int, what: str, other_cure: str = "") -> None:
    if driver_version() < version:
        release = f" to {_DRIVERS[version]} or later" if version in _DRIVERS else ""
        raise BuildError(
            f"the driver supports CUDA {_dotted(driver_version())}, which is too old for {what} "
            f"(CUDA {_dotted(version)}). Update the driver{release}{other_cure}"
        )
