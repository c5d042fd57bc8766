"""Reads a CUDA library's machine code for sm_90, and finds ways through a kernel."""

import heapq
import os
import re
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from .toolchains import nvcc

_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+ )?([A-Z][\w.]*)([^;]*);")
_INSTRUCTION_BYTES = 16


class Instruction(NamedTuple):
    index: int
    kind: str  # "LDG"
    name: str  # "LDG.E.128"
    is_conditional: bool
    target: int | None  # of a branch

    @property
    def width(self) -> int:
        """Of a load or a store, in bytes."""
        bits = re.search(r"\.[US]?(8|16|64|128)\b", self.name)
        return int(bits[1]) // 8 if bits else 4

    def successors(self) -> list[int]:
        """A call is to what is rare, so no way leads through one."""
        ends = self.kind in ("BRA", "BRX", "EXIT", "CALL", "RET") and not self.is_conditional
        return [self.index + 1] * (not ends) + [self.target] * (self.target is not None)


Code = list[Instruction]


def _parse(address: str, guard: str, name: str, operands: str) -> Instruction:
    kind = name.partition(".")[0]
    target = int(operands.split()[-1], 16) // _INSTRUCTION_BYTES if kind == "BRA" else None
    is_conditional = bool(guard) or (kind == "BRA" and "," in operands)
    return Instruction(int(address, 16) // _INSTRUCTION_BYTES, kind, name, is_conditional, target)


def _dump(*arguments: str) -> str:
    tools = {"PATH": f"{nvcc().parent}{os.pathsep}{os.environ['PATH']}"}
    listing = subprocess.check_output(["cuobjdump", *arguments], env=os.environ | tools)
    text = subprocess.check_output("c++filt", input=listing).decode()
    return re.sub(r"pn::|\(anonymous namespace\)::", "", text)


def stack_bytes(library: str) -> list[tuple[str, int]]:
    """Of each kernel, for every chip."""
    found = re.findall(r"Function (.+):\s+REG:\d+ STACK:(\d+)", _dump("-res-usage", library))
    assert found
    return [(name, int(size)) for name, size in found]


def kernels_of(library: str) -> dict[str, Code]:
    return {
        kernel.partition("\n")[0]: [_parse(*fields) for fields in _LINE.findall(kernel)]
        for kernel in _dump("-sass", "-arch", "sm_90", library).split("Function : ")[1:]
    }


def shortest_way(
    code: Code,
    start: int,
    is_end: Callable[[Instruction], bool],
    gain: Callable[[Instruction], tuple[int, ...] | None],
    goal: tuple[int, ...],
) -> Code | None:
    """The fewest instructions from `start` to an end, whose gains add up to at least `goal`.

    An instruction whose gain is None may not be executed.
    """
    gains = [gain(each) for each in code]
    first = (start, (0,) * len(goal))
    queue, before = [(0, first)], {first: first}
    while queue:
        length, state = heapq.heappop(queue)
        index, so_far = state
        if gains[index] is not None:
            so_far = tuple(map(min, map(sum, zip(so_far, gains[index], strict=True)), goal))
        elif not code[index].is_conditional:
            continue
        if is_end(code[index]) and so_far == goal:
            way = [code[index]]
            while state != first:
                state = before[state]
                way.append(code[state[0]])
            return way[::-1]
        for successor in code[index].successors():
            if (successor, so_far) not in before:
                before[successor, so_far] = state
                heapq.heappush(queue, (length + 1, (successor, so_far)))
    return None


def turn_of(
    code: Code,
    back: Instruction,
    gain: Callable[[Instruction], tuple[int, ...]],
    goal: tuple[int, ...],
) -> Code | None:
    """The shortest way once through the loop that `back` closes, and round no loop inside it."""
    start = back.target or 0
    once = [
        each._replace(target=None)
        if each.target is not None and each.target <= each.index
        else each
        for each in code
    ]
    inside = range(start, back.index + 1)
    return shortest_way(
        once,
        start,
        lambda each: each.index == back.index,
        lambda each: gain(each) if each.index in inside else None,
        goal,
    )
