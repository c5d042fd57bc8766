"""Loads gpu.cc, and then the adapter. It changes the whole process, so each use has its own."""

import ctypes
import os
import subprocess
from pathlib import Path

import paddle

from paddle_numerics._runtime import build, cuda_library, libraries

PLACES = {"cpu": -1, "pinned": -2, "gpu:0": 0, "gpu:1": 1}


def compile_into(library):
    # Paddle 3.3 gave `full` one more parameter.
    headers = Path(paddle.sysconfig.get_include())
    also = ", paddle::optional<Tensor*>" * (
        "predefined_out" in (headers / "paddle/phi/api/include/api.h").read_text()
    )
    command = ["g++", "-std=c++17", "-fPIC", "-shared", f"-DPN_FULL_ALSO={also}", "-o", library]
    command += [
        "-isystem",
        headers,
        "-I",
        build.kernels_folder(),
        Path(__file__).with_name("gpu.cc"),
    ]
    command += ["-L", build.PADDLE_LIBRARIES, "-lphi_core", "-lcommon"]
    subprocess.run([*command, "-L", build.kernels_folder(), "-lpn_kernels"], check=True)


def _address(tensor):
    return ctypes.c_void_p(id(tensor) + object.__basicsize__)


class StandIn:
    def __init__(self, library, *, connected=True):
        libraries.kernels()
        self.library = ctypes.CDLL(library, os.RTLD_GLOBAL)
        self.library.stand_in_take_diary.restype = ctypes.c_char_p
        self.library.stand_in_call.restype = ctypes.c_char_p
        self.library.stand_in_use_streams(10)
        open_library = ctypes._dlopen
        ctypes._dlopen = lambda name, *mode: open_library(
            library if name == "libphi_core.so" else name, *mode
        )
        assert not libraries.adapter.obstacle()
        if connected:
            cuda_library.use(Path(library))

    def moved(self, tensor, place):
        result = paddle.Tensor.__new__(paddle.Tensor)
        self.library.stand_in_move(_address(tensor), PLACES[place], _address(result))
        return result

    def tensor(self, values, place, dtype="float64"):
        return self.moved(paddle.to_tensor(values, dtype), place)

    def values(self, tensor):
        return self.moved(tensor, "cpu").numpy()

    def diary(self):
        return self.library.stand_in_take_diary().decode().splitlines()

    def call(self, name, order, inputs, flags, output_count):
        outputs = [paddle.Tensor.__new__(paddle.Tensor) for _ in range(output_count)]
        arrays = [(ctypes.c_void_p * len(each))(*map(_address, each)) for each in (inputs, outputs)]
        flags = (ctypes.c_int * len(flags))(*flags)
        if error := self.library.stand_in_call(
            name.encode(), order, len(inputs), arrays[0], len(flags), flags, output_count, arrays[1]
        ):
            raise RuntimeError(error.decode())
        return outputs
