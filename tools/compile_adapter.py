"""Compiles the adapter, or with "cuda" its CUDA branch, against the installed Paddle's headers,
by the very commands that run on first use. The adapter's warnings are errors here."""

import os
import sys
from pathlib import Path

from paddle_numerics._native import build, cuda_build

os.environ["CXX"] = f"{os.environ.get('CXX', 'g++')} -Wall -Wextra -Werror"
which, output = sys.argv[1:]
Path(output).parent.mkdir(parents=True, exist_ok=True)
{"cpu": build.build_adapter, "cuda": cuda_build.compile_branch}[which](Path(output))
