"""Makes Paddle's Python say that it has a GPU, which is then played by the CPU.

The tests start each process with this, by a sitecustomize.py, and describe the machine in a folder:
machine.json, and the package's `_kernels` as a wheel or a source install would have it.
"""

import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import paddle

from paddle_numerics._compat import private
from paddle_numerics._elementwise import direct
from paddle_numerics._runtime import build, cuda_build, cuda_library, gpus

from . import streams

FOLDER = Path(os.environ["PRETENDED_MACHINE"])
MACHINE = json.loads((FOLDER / "machine.json").read_text())
FAULT = MACHINE["fault"]

state = {"device": "cpu", "capturing": False, "untouched": True}
real_set_device, real_run, real_build = (
    paddle.set_device,
    private.run_operator,
    cuda_build.build_library,
)


def log(event):
    with (FOLDER / "events").open("a") as file:
        print(event, file=file)


def set_device(device):
    if device != "cpu" and state.pop("untouched", False):
        if "like_the_cpu" in " ".join(sys.orig_argv):
            log("self-check")
            assert "FLAGS_check_nan_inf" not in os.environ
        if FAULT == "busy":
            raise OSError("(External) CUDA error(46), all CUDA-capable devices are busy")
        if FAULT == "hang at the start":
            time.sleep(600)
    state["device"] = device
    return real_set_device("cpu")


def run_operator(name, *arguments):
    on_gpu = state["device"] != "cpu"
    if on_gpu and name == "pn_entr":
        if FAULT == "crash":
            ctypes.string_at(8)
        if FAULT == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if FAULT == "hang":
            time.sleep(600)
        if FAULT == "full":
            raise MemoryError("Out of memory error on GPU 0. Cannot allocate 2.000000MB")
        if FAULT == "error":
            raise OSError("(External) entr(): CUDA error: an illegal memory access")
    if on_gpu and name == "pn_xlog1py" and FAULT == "wrong value":
        name = "pn_xlogy"
    results = real_run(name, *arguments)
    if (
        on_gpu
        and name == "pn_kl_div"
        and FAULT == "wrong gradient"
        and not results[0].stop_gradient
    ):
        results[0].register_hook(lambda g: g * (1 + 2**-52) if g.dtype == paddle.float64 else g)
    return results


def build_library(library):
    log("nvcc")
    if MACHINE["nvcc"] == "real":
        return real_build(library)
    library.write_bytes((build.kernels_folder() / "libpn_kernels.so").read_bytes())
    return None


streams.install(lambda: FAULT)
paddle.set_device = set_device
paddle.is_compiled_with_cuda = lambda: True
paddle.is_compiled_with_rocm = lambda: MACHINE["rocm"]
paddle.device.cuda.device_count = lambda: len(MACHINE["gpus"])
paddle.device.cuda.get_device_name = lambda index: MACHINE["gpus"][index][0]
paddle.device.cuda.get_device_capability = lambda index: divmod(MACHINE["gpus"][index][1], 10)
private.run_operator, private.is_capturing = run_operator, lambda: state["capturing"]
direct.value = lambda *_: None
gpus.driver_version = lambda: MACHINE["driver"]
build.kernels_folder = cuda_build.kernels_folder = lambda: FOLDER / "kernels"
cuda_library.paddle_functions = lambda: []
cuda_library._connect = lambda loaded: log(f"loaded {loaded.file.name}") or loaded
cuda_build.build_library = build_library
if MACHINE["nvcc"] != "real":
    cuda_build.find_nvcc = lambda: MACHINE["nvcc"]
    cuda_build.run = lambda *_, **__: f"Cuda compilation tools, release {MACHINE['nvcc']}, V1"
