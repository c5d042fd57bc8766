"""Turns Paddle's CPU package into a GPU package, with the plug-in device as its GPU.

Only C++ bindings are replaced, and before Paddle's Python first sees them. So all of that Python
takes its branches for CUDA, and so does ours. machines.py starts each process with this.
"""

import ctypes
import importlib.machinery
import json
import os
import sys
import types
from pathlib import Path

from . import faults

FOLDER = Path(os.environ["PRETENDED_MACHINE"])
MACHINE = json.loads((FOLDER / "machine.json").read_text())
PLUGIN = Path(os.environ["CUSTOM_DEVICE_ROOT"], "libplugged.so")

_open_library, _load_extension = ctypes._dlopen, importlib.machinery.ExtensionFileLoader.exec_module


class Meters(ctypes.Structure):
    """As in device.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("launches", "products", "waits", "bytes_moved", "bytes_held", "peak_bytes"),
            *("only_counts", "product_noise"),
        )
    ]


def device():
    return ctypes.CDLL(str(PLUGIN))


def meters():
    address = device().plugged_meters
    address.restype = ctypes.POINTER(Meters)
    return address().contents


def set_driver(version):
    ctypes.c_int.in_dll(device(), "driver_version").value = version


def _is_capturing():
    return bool(device().plugged_is_capturing() & 1)


def _finish(*streams):
    if _is_capturing():
        raise OSError(
            "(External) CUDA error(900), operation not permitted when stream is capturing"
        )
    meters().waits += 1
    for stream in streams:
        device().plugged_finish(stream)


def _replace_places(core):
    plugged_place, is_plugged = core.CustomPlace, core.Place.is_custom_place
    real_text = core.Place.__str__

    class CUDAPlace(plugged_place):
        """All the machine's GPUs share the one device."""

        def __init__(self, index):
            faults.at_first_touch(MACHINE["fault"])
            plugged_place.__init__(self, "plugged", 0)

    def text_of(place):
        return "Place(gpu:0)" if is_plugged(place) else real_text(place)

    core.CUDAPlace, core.CustomPlace = CUDAPlace, type("CustomPlace", (), {})
    core.CUDAPinnedPlace = type("CUDAPinnedPlace", (core.Place,), {})
    core.Place.is_gpu_place, core.Place.is_custom_place = is_plugged, lambda _: False
    core.Place.gpu_device_id = lambda _: 0
    for kind in core.Place, CUDAPlace:
        kind.__str__ = kind.__repr__ = text_of


def _replace_streams(core):
    class CUDAStream:
        def __init__(self, *_, index=1):
            self.index, self.cuda_stream, self.place = index, 1 + index, core.CUDAPlace(0)

        def synchronize(self):
            _finish(self.index)

    class CUDAGraph:
        @staticmethod
        def begin_capture_with_pool_id(*_):
            device().plugged_begin_capture()

        @staticmethod
        def end_capture():
            graph = CUDAGraph()
            graph.index = device().plugged_end_capture()
            return graph

        def replay(self):
            if MACHINE["fault"] != "no replay":
                device().plugged_replay(self.index)

        def reset(self):
            device().plugged_reset(self.index)

    core.CUDAStream, core.CUDAGraph = CUDAStream, CUDAGraph
    core._get_current_stream = lambda _: CUDAStream(index=device().plugged_stream())
    core._set_current_stream = lambda stream: device().plugged_set_stream(stream.index)
    core._device_synchronize = lambda _: _finish(0, 1)
    core.is_cuda_graph_capturing = _is_capturing


def _replace_devices(core):
    init_devices = core.init_devices

    def init_with_kernels():
        init_devices()
        device().plugged_add_kernels()
        set_driver(MACHINE["driver"])

    def properties(index):
        name, chip = MACHINE["gpus"][index]
        return types.SimpleNamespace(name=name, major=chip // 10, minor=chip % 10)

    core.init_devices, core.get_device_properties = init_with_kernels, properties
    core.is_compiled_with_cuda, core.is_compiled_with_rocm = lambda: True, lambda: MACHINE["rocm"]
    core.get_cuda_device_count = lambda: len(MACHINE["gpus"])
    core.get_cuda_current_device_id, core.gpu_memory_available = lambda: 0, lambda: 1 << 36
    core.get_all_custom_device_type = core.get_available_custom_device = lambda: []
    core.get_available_device = lambda: [f"gpu:{i}" for i in range(len(MACHINE["gpus"]))]
    core.default_cuda_generator = lambda _: core.default_cpu_generator()
    core.pir.ops._run_custom_op = faults.planted_in(core.pir.ops._run_custom_op, MACHINE)


def _load_and_replace(loader, module):
    _load_extension(loader, module)
    if module.__name__ == "paddle.base.libpaddle":
        for replace in _replace_places, _replace_streams, _replace_devices:
            replace(module)
        sys.modules["paddle.version"].cuda_version = "12.6"


def _open_or_play(name, *mode):
    """The device has what we need of NVIDIA's driver, and of a GPU package's libphi_core.so."""
    return _open_library(str(PLUGIN) if name in ("libcuda.so.1", "libphi_core.so") else name, *mode)


ctypes._dlopen = _open_or_play
importlib.machinery.ExtensionFileLoader.exec_module = _load_and_replace
