"""Fails unless GCC vectorises every instance of each loop marked "hot", for AVX2 and AVX-512.

A loop that stops vectorising still gives the right answer, so no test would notice.
Run with a folder in which CMake has built the kernels with PN_CHECKS.
"""

import re
import sys
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "csrc/elementwise/cpu/loops.cc"
VECTOR_BYTES = {"avx2": 32, "avx512": 64}


def main() -> int:
    lines = SOURCE.read_text().splitlines()
    hot = [number for number, line in enumerate(lines, 1) if line.endswith("// hot")]
    failed = not hot
    for isa, width in VECTOR_BYTES.items():
        report = Path(sys.argv[1], f"vectorised-{isa}.txt").read_text()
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
