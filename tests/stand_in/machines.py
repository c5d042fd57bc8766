"""Machines whose GPU is the plug-in device, with the simulated CUDA library for our kernels.

Usage: python -m tests.stand_in.machines ARGUMENTS. It runs Python on one that has the wheel.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata, util
from pathlib import Path

import filelock

from ..support.processes import IMPORTS, ROOT, finish, start

HERE, SIMULATION = Path(__file__).parent, ROOT / "build/release/libpn_simulated_cuda.so"
PADDLE, PACKAGE = (
    Path(util.find_spec(name).origin).parent for name in ("paddle", "paddle_numerics")
)
# The machines share the plug-in and the adapter, which take long to compile.
BUILT = ROOT / f"build/stand-in-{metadata.version('paddlepaddle')}"
ADAPTERS_COMPILER = "g++ -DPN_GPU_PLACE=CUSTOM"

# `restart` forgets what the process knows, which is quicker than a new one.
USE = """
import json, sys
from paddle_numerics._compat.mode import DYNAMIC
from paddle_numerics._core import backend
from paddle_numerics._runtime import cuda, cuda_library
from tests.stand_in import bindings

def path(device="gpu:0"):
    return "native" if backend.is_native(DYNAMIC, device) else "portable"

def restart():
    for kept in (cuda._decisions, cuda._findings, backend._warnings):
        kept.clear()
"""

# It "compiles" the simulated library.
NVCC = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release $(cat {folder}/release), V1" && exit
for output; do :; done
case " $* " in *" -shared "*) echo nvcc >> {folder}/events; cp {library} "$output"; esac
"""


def plugin_folder():
    """For CUSTOM_DEVICE_ROOT."""
    sources = [HERE / name for name in ("device.cc", "kernels.cc", "device.h")]
    folder = BUILT / hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(BUILT / "lock"):
        if not (library := folder / "libplugged.so").exists():
            command = [
                "g++",
                "-std=c++17",
                "-O1",
                "-fPIC",
                "-shared",
                "-DPADDLE_WITH_CUSTOM_DEVICE",
            ]
            command += ["-isystem", PADDLE / "include", "-I", ROOT / "csrc", *sources[:2]]
            command += ["-L", PADDLE / "libs", "-lphi_core", "-lcommon", "-lffi", "-o", library]
            subprocess.run(command, check=True)
    return folder


class Machine:
    """It has a source install, until `install_wheel`."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.kernels = shutil.copytree(PACKAGE, folder / PACKAGE.name) / "_kernels"
        (folder / "sitecustomize.py").write_text(
            f"import sys; sys.path.append({str(ROOT)!r}); import tests.stand_in.bindings"
        )
        self.settings = {"gpus": [["A100", 80]], "driver": 12040, "rocm": False, "fault": None}
        (folder / "bin").mkdir()
        self._copy_adapter()

    def _copy_adapter(self):
        shared = BUILT / "cache"
        code = "from paddle_numerics._runtime.libraries import adapter as a; a.obstacle()\n"
        built = finish(
            self.start("-c", code + "print(a.loaded.file)", PADDLE_NUMERICS_CACHE=shared)
        )
        self.cache.mkdir(0o755)
        shutil.copy(built.stdout.splitlines()[-1], self.cache)

    def install_wheel(self, chips=(70, 80, 90)):
        shutil.copy(SIMULATION, self.kernels / "libpn_cuda.so")
        (self.kernels / "cuda.json").write_text(json.dumps({"chips": chips, "version": 12080}))

    def install_nvcc(self, release):
        (self.folder / "release").write_text(release)
        nvcc = self.folder / "bin/nvcc"
        nvcc.write_text(NVCC.format(folder=self.folder, library=SIMULATION))
        nvcc.chmod(0o755)

    def variables(self):
        description = self.folder / "machine.json"
        if not description.exists() or json.loads(description.read_text()) != self.settings:
            description.write_text(json.dumps(self.settings))
        paths = os.environ["PATH"].split(os.pathsep)
        without_nvcc = [each for each in paths if not Path(each, "nvcc").exists()]
        return {
            "PRETENDED_MACHINE": self.folder,
            "PYTHONPATH": self.folder,
            "PATH": os.pathsep.join([str(self.folder / "bin"), *without_nvcc, "/usr/bin"]),
            "CUDA_HOME": self.folder,
            "CXX": ADAPTERS_COMPILER,
            "CUSTOM_DEVICE_ROOT": plugin_folder(),
            "FLAGS_use_system_allocator": 1,  # so that the device sees each allocation
            "FLAGS_selected_gpus": 0,
            "GLOG_minloglevel": 1,
            "PADDLE_NUMERICS_CACHE": self.cache,
        }

    def start(self, *arguments, **variables):
        return start("-W", "always::RuntimeWarning", *arguments, **self.variables() | variables)

    def start_code(self, code, **variables):
        return self.start("-c", IMPORTS + USE + code, **variables)

    def use(self, code="print(path(), path())", **variables):
        return outcome(self.start_code(code, **variables))

    def command(self, *arguments, status=0):
        return finish(self.start("-m", "paddle_numerics", *arguments), status)

    def take_events(self):
        file = self.folder / "events"
        events = file.read_text().splitlines() if file.exists() else []
        file.unlink(missing_ok=True)
        return events


def outcome(process):
    """What it printed, our warnings, and how many self-checks it announced."""
    done = finish(process)
    lines = done.stderr.splitlines()
    warnings = [line for line in lines if "Warning: paddle-numerics" in line]
    return done.stdout.split(), warnings, sum("checking its CUDA" in line for line in lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine(Path(scratch))
        machine.install_wheel()
        variables = {name: str(value) for name, value in machine.variables().items()}
        sys.exit(
            subprocess.run([sys.executable, *sys.argv[1:]], env=os.environ | variables).returncode
        )
