"""Imports and includes only point downward: docs/design.md has the picture."""

import ast
import graphlib
import re

import pytest

from ..support.processes import ROOT

PACKAGE, SOURCES = ROOT / "src/paddle_numerics", ROOT / "csrc"
# From the ground up. Two parts on one floor know nothing of each other.
PYTHON_FLOORS = [
    {"_compat", "_declarations"},
    {"_runtime"},
    {"_core"},
    {"_elementwise", "_logits"},
    {"_install", "_check", "distribution"},
    {"__init__", "__main__"},
]
CXX_FLOORS = [
    {"pn_kernels", "scalar"},
    {"common"},
    {"cpu", "cuda"},
    {"elementwise", "rows", "tiles"},
    {"paddle", "checks"},
]


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for each in (base, *(base / name.name for name in node.names)):
                if each.with_suffix(".py").exists():
                    yield each.with_suffix(".py")


def includes_of(file):
    included = (SOURCES / name for name in re.findall(r'#include "(.*)"', file.read_text()))
    return [each for each in included if each.exists()]


@pytest.mark.parametrize(
    ("root", "suffixes", "needs_of", "floors"),
    [
        (PACKAGE, {".py"}, imports_of, PYTHON_FLOORS),
        (SOURCES, {".h", ".cc", ".cu"}, includes_of, CXX_FLOORS),
    ],
    ids=["Python", "C++"],
)
def test_no_arrow_points_up_and_none_makes_a_circle(root, suffixes, needs_of, floors):
    def part_of(file):
        return file.relative_to(root).with_suffix("").parts[0]

    floor_of = {part: height for height, parts in enumerate(floors) for part in parts}
    needs = {file: set(needs_of(file)) for file in root.rglob("*") if file.suffix in suffixes}
    arrows = {(part_of(file), part_of(each)) for file in needs for each in needs[file]}
    assert len(arrows) > 15
    assert {(a, b) for a, b in arrows if a != b and floor_of[a] <= floor_of[b]} == set()
    graphlib.TopologicalSorter(needs).prepare()  # It raises on a circle.
