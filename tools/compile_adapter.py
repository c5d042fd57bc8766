"""Compiles the adapter, or with "cuda" its CUDA branch, against the installed Paddle's headers,
by the very commands that run on first use. The adapter's warnings are errors here."""

import os
import sys
from pathlib import Path

from paddle_numerics import _build

os.environ["CXX"] = f"{os.environ.get('CXX', 'g++')} -Wall -Wextra -Werror"
which, output = sys.argv[1:]
Path(output).parent.mkdir(parents=True, exist_ok=True)
{"cpu": _build.build_adapter, "cuda": _build.compile_cuda_branch}[which](Path(output))
