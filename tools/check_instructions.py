"""Holds the CUDA kernels' machine code to its budgets, which are a guide and no measurement.

An H100 issues about 10 thread instructions for each byte that it can move. Compares, selects,
shifts and logic run at half that rate, and special functions at an eighth. So the shortest way
through each kernel's sm_90 code must keep within those numbers for the bytes that it moves.

- A row broadcast and a misaligned view may take 1 / 0.7 times as many instructions, and a summed
  gradient twice as many. The private log-densities compute in float64, and have no budget.
- For long rows of logits, one turn of the loop is counted. Short rows are not counted.
- KL's forward pass on half types may also take 1 / 0.7 times as many. It keeps the rounding error
  of each difference of logits, which its error bounds need. So may log1mexp of half types, which
  takes an exponential and a logarithm for four bytes.
- No kernel may spill a register inside a loop over tiles. A kernel of rows may keep 64 bytes on the
  stack outside those loops, and no other kernel any.

Usage: python -m tools.check_instructions LIBRARY [PATTERN]. It prints the instructions for one
element, and for the kernels that match the pattern also their kinds.
"""

import re
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .machine_code import Code, Instruction, kernels_of, shortest_way, stack_bytes, turn_of

# The kinds of instruction, and how many an H100 can issue for each byte that it can move.
BUDGETS = {
    "all": (".*", 10),
    "half rate": (
        "[FIH]SETP|F?SEL|\\w+MNMX3?|P2R|SHF|P?LOP3|PRMT|LEA|IADD3|MOV|SGXT|[FI]2FP|FCHK",
        5,
    ),
    "double": ("D(ADD|MUL|FMA|SETP)", 5),
    "eighth rate": ("MUFU|F2F|I2F|F2I|FRND|POPC|FLO", 1.25),
}
# By their fraction bits, with their sizes. The other dtypes have no target.
DTYPES = {7: ("bfloat16", 2), 10: ("float16", 2), 23: ("float32", 4), 52: ("float64", 8)}
# Not imported, as the package needs Paddle.
DECLARATIONS = runpy.run_path("src/paddle_numerics/_declarations.py")
OPERAND_COUNTS = {
    name.replace("_from_logits", "").replace("_", ""): count
    for name, count in DECLARATIONS["OPERAND_COUNTS"].items()
}
MOST_SET_ASIDE = 64  # bytes of the stack
RESULT_SIZES = {"Signbit": 1, "UlpDistance": 8}
NAME = re.compile(
    r"<(Map|SumPacks)<Float<[\w ]+, (\d+), true>, \w+Kernel<(\w+?)(?:For<\w+>|OfHalf)?, (\d?)"
)


ROWS = re.compile(r"<RowsInFloat<(Kl|LogProb), Float<[\w ]+, (\d+), true>, (0|1, true)")


class Count(NamedTuple):
    title: str
    way: Code | None
    lanes: int
    allowance: float  # the bytes of one element, over the share of a copy's speed that we aim for


class Kernel:
    def __init__(self, operator: str, fraction_bits: int, *, backward: bool) -> None:
        dtype, self.size = DTYPES[fraction_bits]
        self.title = f"{operator} {dtype}" + " backward" * backward
        operands = OPERAND_COUNTS[operator.lower()]
        self.inputs, self.outputs = operands + backward, operands if backward else 1
        self.result_size = RESULT_SIZES.get(operator, self.size)
        self.lanes = 32 // self.size if self.result_size < self.size else 16 // self.result_size
        self.is_binary = operands == 2
        self.bytes = self.inputs * self.size + self.outputs * self.result_size
        self.work = 0
        self.has_tables = operator != "Signbit"
        # The compiler loads only the half of a double that has the sign.
        self.read_size = 4 if (operator, self.size) == ("Signbit", 8) else self.size
        self.pack_width = min(16, self.lanes * self.size) if self.read_size == self.size else 4

    def _looks_up(self, each: Instruction) -> bool:
        return (
            self.has_tables and each.kind == "LDG" and "CONSTANT" in each.name and each.width < 16
        )

    def _reads(self, each: Instruction) -> bool:
        return each.kind == "LDG" and not self._looks_up(each)

    def _works(self, each: Instruction) -> bool:
        """Each gradient has some of these, so a way that has them all has skipped neither."""
        return self._looks_up(each) or each.kind == "MUFU"

    def _way(
        self,
        code: Code,
        may_read: Callable[[Instruction], bool],
        outputs: int,
        start: int = 0,
        end: int = -1,
    ) -> Code | None:
        store = self.lanes * self.result_size

        def gain(each: Instruction) -> tuple[int, int, int] | None:
            if self._reads(each) and not may_read(each):
                return None
            stored = each.kind == "STG" and each.width == store
            return each.width * self._reads(each), stored, self._works(each)

        goal = (self.inputs * self.lanes * self.read_size, outputs, self.work)
        is_end = (lambda each: each.kind == "EXIT") if end < 0 else lambda each: each.index == end
        return shortest_way(code, start, is_end, gain, goal)

    def _is_whole(self, each: Instruction) -> bool:
        return each.width == self.pack_width

    def _with_y_a_row(self, code: Code, shunned: Code, **limits: int) -> Code | None:
        """y is read last. Its shortest way is for a plain tensor, and the next for a row."""

        def may_read(each: Instruction) -> bool:
            return self._is_whole(each) and each not in shunned

        shortest = self._way(code, may_read, 1, **limits) or []
        shunned = shunned + list(filter(self._reads, shortest))[-1:]
        return self._way(code, may_read, 1, **limits)

    def mapped(self, code: Code) -> Iterator[Count]:
        plain = self._way(code, self._is_whole, self.outputs)
        share = 0.7 if self.title in ("Log1mexp bfloat16", "Log1mexp float16") else 1
        yield Count(self.title, plain, self.lanes, self.bytes / share)
        self.work = sum(map(self._works, plain or []))
        misaligned = self._way(
            code,
            lambda each: each.width == self.read_size and each not in (plain or []),
            self.outputs,
        )
        yield Count(f"{self.title}, misaligned", misaligned, self.lanes, self.bytes / 0.7)
        if self.is_binary and self.outputs == 1:
            by_row = self._with_y_a_row(code, plain or [])
            yield Count(
                f"{self.title}, y a row", by_row, self.lanes, (self.bytes - self.size) / 0.7
            )

    def summed(self, code: Code) -> Iterator[Count]:
        """One turn of the innermost loop that reads, with the other gradient stored."""
        reads = [each.index for each in code if self._reads(each)]
        loops = [
            e for e in code if e.target is not None and e.target <= reads[0] < reads[-1] < e.index
        ]
        back = min(loops, key=lambda each: each.index - each.target)
        turn = self._with_y_a_row(code, [], start=back.target, end=back.index)
        yield Count(f"{self.title}, y summed", turn, self.lanes, 3 * self.size / 0.5)


def of_rows(code: Code, function: str, fraction_bits: int, *, backward: bool) -> Count:
    """One turn of the loop over a long row's tiles, with every gradient wanted."""
    (dtype, size), operands = DTYPES[fraction_bits], 2 if function == "Kl" else 1
    lanes = 32 // size if backward else 16 if operands == 2 else 64 // size
    goal = (operands * lanes * size, operands * lanes * size * backward, operands * lanes)

    def gain(each: Instruction) -> tuple[int, int, int]:
        is_pack = each.width == 16
        return (
            16 * (is_pack and each.kind == "LDG"),
            16 * (is_pack and each.kind in ("ST", "STG")),
            each.name == "MUFU.EX2",
        )

    loops = [each for each in code if each.target is not None and each.target < each.index]
    turns = [turn_of(code, back, gain, goal) for back in loops]
    # The aim is for both passes together, and the backward one has room to spare.
    share = 0.7 if (function, size, backward) == ("Kl", 2, False) else 1
    title = f"rows: {function} {dtype}" + " backward" * backward
    return Count(
        title,
        min(filter(None, turns), key=len, default=None),
        lanes,
        operands * size * (1 + backward) / share,
    )


def counts(kernels: dict[str, Code]) -> Iterator[Count]:
    known: dict[tuple[str, ...], Kernel] = {}
    for name in sorted(kernels):  # a Map comes before its SumPacks
        if match := ROWS.search(name):
            yield of_rows(kernels[name], match[1], int(match[2]), backward=match[3] != "0")
        # The densities are private, and are limited by their arithmetic in float64.
        elif (match := NAME.search(name)) and int(match[2]) in DTYPES and "LogDensity" not in name:
            body, bits, operator, part = match.groups()
            kernel = Kernel(operator, int(bits), backward=part == "1")
            kernel = known.setdefault(match.groups()[1:], kernel)
            yield from (kernel.mapped if body == "Map" else kernel.summed)(kernels[name])


def is_within_budget(count: Count, pattern: str | None) -> bool:
    if count.way is None:
        print(f"{count.title:40} no way through the kernel was found")
        return False
    cells, within = [], True
    for kinds, per_byte in BUDGETS.values():
        found = sum(bool(re.fullmatch(kinds, each.kind)) for each in count.way) / count.lanes
        within &= found <= per_byte * count.allowance
        cells.append(f"{found:6.1f} of {per_byte * count.allowance:3.0f}")
    print(f"{count.title:40}", *cells, *["OVER"] * (not within), sep="  ")
    if pattern and re.search(pattern, count.title):
        print("   ", dict(Counter(each.kind for each in count.way).most_common()))
    return within


def spills_too_much(name: str, size: int, kernels: dict[str, Code]) -> bool:
    """A kernel of rows may put a few numbers aside for later, but not inside a loop over tiles."""
    if not size or size > MOST_SET_ASIDE or "RowsInFloat" not in name:
        return size > 0
    code = kernels[name]
    backs = [e for e in code if e.is_conditional and e.target is not None and e.target < e.index]
    loops = [code[each.target : each.index] for each in backs]
    return any(
        each.kind in ("LDL", "STL")
        for loop in loops
        if any(each.kind == "LDG" and each.width == 16 for each in loop)
        for each in loop
    )


def main(library: str, pattern: str | None = None) -> int:
    print(f"{'instructions for one element':40}", *(f"{name:>13}" for name in BUDGETS), sep="  ")
    kernels = kernels_of(library)
    found = sorted(counts(kernels))
    over = [count.title for count in found if not is_within_budget(count, pattern)]
    spills = [name for name, size in stack_bytes(library) if spills_too_much(name, size, kernels)]
    for name in spills:
        print("This kernel uses the stack:", name)
    print(f"{len(found)} ways counted, {len(over)} over budget; {len(spills)} kernels spill.")
    return int(bool(over or spills or not found))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
