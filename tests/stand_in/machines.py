"""Sets up the folder that machine.py reads, and runs Python on that machine."""

import json
import shutil

from paddle_numerics._runtime import build, libraries

from ..support.processes import IMPORTS, ROOT, finish, start

# `restart` forgets what the process knows, which is quicker than a new one.
USE = """
import json, sys
from paddle_numerics._compat.mode import DYNAMIC
from paddle_numerics._core import backend
from paddle_numerics._runtime import cuda
from tests.stand_in import machine

def path(device="gpu:0"):
    return "native" if backend.is_native(DYNAMIC, device) else "portable"

def restart():
    for kept in (cuda._decisions, cuda._findings, backend._warnings):
        kept.clear()
"""


class Machine:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        shutil.copytree(build.kernels_folder(), folder / "kernels")
        self.cache.mkdir(0o755)
        shutil.copy(libraries.adapter.loaded.file, self.cache)
        (folder / "sitecustomize.py").write_text(
            f"import sys; sys.path.append({str(ROOT)!r}); import tests.stand_in.machine"
        )
        self.settings = {"gpus": [["A100", 80]], "driver": 12040, "rocm": False}
        self.settings |= {"nvcc": None, "fault": None}

    def install_wheel(self, chips=(70, 80, 90)):
        kernels = self.folder / "kernels"
        shutil.copy(kernels / "libpn_kernels.so", kernels / "libpn_cuda.so")
        (kernels / "cuda.json").write_text(json.dumps({"chips": chips, "version": 12080}))

    def start(self, *arguments, **variables):
        description = self.folder / "machine.json"
        if not description.exists() or json.loads(description.read_text()) != self.settings:
            description.write_text(json.dumps(self.settings))
        variables = {"PADDLE_NUMERICS_CACHE": self.cache, **variables}
        return start(
            *("-W", "always::RuntimeWarning", *arguments),
            python_path=self.folder,
            PRETENDED_MACHINE=self.folder,
            **variables,
        )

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
