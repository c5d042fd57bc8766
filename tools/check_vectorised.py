"""Fails unless GCC vectorises every instance of each loop marked "hot", for AVX2 and AVX-512.

A loop that stops vectorising still gives the right answer, so no test would notice.
Run with the build folder of CMake, which must hold compile_commands.json.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "csrc/cpu/loops.cc"
VECTOR_BYTES = {"avx2": 32, "avx512": 64}


def report_of(build: Path, isa: str) -> str:
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [each for each in entries if Path(each["file"]).resolve() == SOURCE]
    (entry,) = (each for each in entries if f"find_loops_{isa}" in each["command"])
    command = shlex.split(entry["command"])
    command[command.index("-o") + 1] = "/dev/null"
    command.append("-fopt-info-vec-optimized-missed")
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def main() -> int:
    lines = SOURCE.read_text().splitlines()
    hot = [number for number, line in enumerate(lines, 1) if line.endswith("// hot")]
    failed = not hot
    with ThreadPoolExecutor() as pool:
        reports = pool.map(lambda isa: report_of(Path(sys.argv[1]), isa), VECTOR_BYTES)
    for (isa, width), report in zip(VECTOR_BYTES.items(), reports, strict=True):
        done = Counter(
            re.findall(rf"loops\.cc:(\d+):\d+: .* vectorized using {width} byte", report)
        )
        missed = Counter(
            re.findall(r"loops\.cc:(\d+):\d+: missed: couldn't vectorize loop", report)
        )
        for line in map(str, hot):
            print(f"{isa}: loops.cc:{line}: {done[line]} vectorised, {missed[line]} not")
            failed |= missed[line] > 0 or done[line] == 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
