"""Keeps all figures in a data file, and puts the main ones between a docs page's markers."""

import json
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from paddle_numerics._runtime import libraries

DOCS = Path(__file__).resolve().parent.parent / "docs"
RESULTS = Path(__file__).resolve().parent / "results"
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


def ulps(error: float, digits: str = ".2f") -> str:
    return format(error, digits) if error < 100 else f"{error:.0e}" if error < 1e300 else "wrong"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def records(self) -> list[dict[str, str]]:
        """Returns each row by its headings, without blanks."""
        return [
            {k: cell for k, cell in zip(self.header, row, strict=True) if cell} for row in self.rows
        ]

    def only(self, pattern: str) -> "Table":
        return self._replace(rows=[row for row in self.rows if re.search(pattern, row[0])])


def stored(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def store(name: str, section: str, tables: list[Table]) -> None:
    """Replaces one section of a data file, which has a line for each row of a table."""
    records = [record for table in tables for record in table.records()]
    sections = stored(name) | {section: [{"machine": machine()}, *records]}
    lines = (
        f"{json.dumps(key)}: [\n"
        + ",\n".join(json.dumps(each, ensure_ascii=False) for each in rows)
        + "\n]"
        for key, rows in sections.items()
    )
    (RESULTS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def publish(page: str, section: str, *parts: Table | str) -> None:
    start, end = f"<!-- {section} -->\n", f"\n<!-- end of {section} -->"
    before, rest = (DOCS / page).read_text().split(start)
    (DOCS / page).write_text(
        before + start + "\n\n".join(map(str, parts)) + end + rest.split(end)[1]
    )
