"""Writes figures into a docs page, between its markers, and draws them."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

from paddle_numerics._runtime import libraries

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = {
    "ours": "#0b6e4f",
    "ours, portable": "#7fc8a9",
    "PyTorch": "#ee6c4d",
    "JAX": "#5e60ce",
    "NumPy/SciPy": "#999999",
    "stock Paddle": "#e9c46a",
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ("paddlepaddle", "torch", "jax", "scipy", "numpy")
    return (
        f"{model[1] if model else platform.machine()} ({libraries.instruction_set()}); "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in packages)
        + "."
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def publish(page: str, text: str, section: str = "figures") -> None:
    start, end = f"<!-- {section} -->\n", f"\n<!-- end of {section} -->"
    before, rest = (DOCS / page).read_text().split(start)
    (DOCS / page).write_text(before + start + text + end + rest.split(end)[1])
