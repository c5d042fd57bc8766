"""How large the tiles are. A tile has a block of the rows and a range of the classes."""

from collections.abc import Sequence
from typing import NamedTuple

from ..ranks import Split
from .sources import Source


class Limits(NamedTuple):
    rows: int  # of a block
    classes: int  # of a range, unless one tile has all the logits
    memory: int  # in bytes, for all that one tile needs at a time
    kept: int  # in bytes, for tiles that are kept so that they need not be made again
    fewest_whole_rows: int  # Products of fewer are so slow that a third one would cost less.


# A CPU's tiles should stay in its cache. A GPU needs large ones to stay busy.
ON_A_CPU = Limits(2048, 4096, 72 << 20, 104 << 20, 48)
ON_A_GPU = Limits(8192, 1 << 30, 448 << 20, 464 << 20, 256)
# Matrix products are fastest on whole multiples of this.
_ALIGNMENT = 128


class Plan(NamedTuple):
    blocks: list[slice]
    ranges: list[slice]


def limits_of(source: Source) -> Limits:
    return ON_A_CPU if source.is_on_cpu else ON_A_GPU


def pieces(total: int, longest: int) -> list[slice]:
    """They are nearly equal, so that the last one is no sliver."""
    longest = max(longest, 1)
    unit = _ALIGNMENT if longest >= 4 * _ALIGNMENT else 8 if longest >= 8 else 1
    longest -= longest % unit
    length = -(-total // max(-(-total // longest), 1))
    length = min(-(-length // unit) * unit, longest) or 1
    return [slice(first, min(first + length, total)) for first in range(0, total, length)]


def _bytes_of_logit(sources: Sequence[Source], calls: int) -> int:
    """Counts a tile of each source, a gradient, and a sum of gradients."""
    gradients = max(each.gradient_bytes for each in sources) * min(calls, 2)
    return sum(each.tile_bytes for each in sources) + gradients + sources[0].steps.scratch_bytes


def _longest_range(sources: Sequence[Source], rows: int, calls: int, memory: int) -> int:
    of_weights = sum(each.weight_bytes for each in sources)
    with_tiles = rows * _bytes_of_logit(sources, calls) + of_weights
    # The tiles are gone when a part of a weight's gradient is made and added up.
    with_sums = rows * max(each.gradient_bytes for each in sources) + 3 * of_weights
    return min(memory // max(with_tiles, with_sums, 1), limits_of(sources[0]).classes)


def fits_in_one_tile(sources: Sequence[Source], rows: int, classes: int) -> bool:
    return rows * classes * _bytes_of_logit(sources, 1) <= limits_of(sources[0]).kept // 2


def usual(sources: Sequence[Source], rows: int, classes: int, calls: int = 1) -> Plan:
    limits = limits_of(sources[0])
    block = rows if any(each.needs_all_rows for each in sources) else min(rows, limits.rows)
    blocks = [slice(0, rows)] if block == rows else pieces(rows, block)
    if fits_in_one_tile(sources, rows, classes) and all(each.is_ready for each in sources):
        return Plan(blocks, [slice(0, classes)] if classes else [])
    return Plan(blocks, pieces(classes, _longest_range(sources, block, calls, limits.memory)))


def by_whole_rows(sources: Sequence[Source], rows: int, classes: int, split: Split) -> Plan | None:
    """Plans blocks whose tiles are all kept, if enough rows fit. All ranks must plan alike.

    So the blocks depend on the longest slice of any rank, and on nothing of this rank's own.
    """
    limits, longest = limits_of(sources[0]), max(split.longest, 1)
    if split.ranks.count == 1 and all(each.is_ready for each in sources):
        # One product reads the weight where it is.
        block = min(limits.kept // (longest * _bytes_of_logit(sources, 1)), limits.rows)
        longest_range = longest + _ALIGNMENT
    else:
        of_row = longest * sum(each.kept_bytes for each in sources)
        block = min(limits.kept * 3 // 4 // of_row, limits.rows)
        longest_range = _longest_range(sources, min(block, rows), 1, limits.kept // 4)
    if block < min(rows, limits.fewest_whole_rows):
        return None
    return Plan(
        [slice(0, rows)] if rows <= block else pieces(rows, block), pieces(classes, longest_range)
    )
