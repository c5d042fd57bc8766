"""Compiles the adapter against the installed Paddle, by the very commands that run on first use.

Usage: compile_adapter.py OUTPUT [FLAG...]
"""

import os
import shlex
import sys
from pathlib import Path

from paddle_numerics._runtime import build

output, *flags = sys.argv[1:]
os.environ["CXX"] = f"{os.environ.get('CXX', 'g++')} {shlex.join(flags)}"
Path(output).parent.mkdir(parents=True, exist_ok=True)
build.build_adapter(Path(output))
