"""Compiles against the installed Paddle's headers, by the very commands that run on first use.

Usage: compile_adapter.py KIND OUTPUT. KIND is "cpu" for the adapter or "cuda" for its CUDA branch,
with warnings as errors; or "release" for the adapter of a wheel.
"""

import os
import sys
from pathlib import Path

from paddle_numerics._native import build, cuda_build

kind, output = sys.argv[1:]
flags = "-s" if kind == "release" else "-Wall -Wextra -Werror"
os.environ["CXX"] = f"{os.environ.get('CXX', 'g++')} {flags}"
Path(output).parent.mkdir(parents=True, exist_ok=True)
(cuda_build.compile_branch if kind == "cuda" else build.build_adapter)(Path(output))
