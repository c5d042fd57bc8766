"""The inputs with the largest errors that `make accuracy` has found, in hexadecimal."""

import json
from pathlib import Path

from ..support.arrays import array

_FILE = Path(__file__).with_suffix(".json")


def read(case, dtype):
    """An array for each operand."""
    kept = json.loads(_FILE.read_text())
    assert case in kept, f"no worst inputs for {case}: run `make accuracy ARGS=--write`"
    return list(array([list(map(float.fromhex, point)) for point in kept[case]], dtype).T)


def add(found):
    """Takes pairs of a case and a point. What an earlier sweep found stays."""
    kept = json.loads(_FILE.read_text())
    for case, point in found:
        if list(point) not in kept.setdefault(case, []):
            kept[case].append(list(point))
    lines = [f"  {json.dumps(case)}: {json.dumps(points)}" for case, points in kept.items()]
    _FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
