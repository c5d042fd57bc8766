"""Times whole Python calls beside the peers, on one core."""

import argparse
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

from .timing import CORES, Ratio

# isort: split
import paddle_numerics as pn

from . import cliffs, elementwise, hidden_states, logits, losses, report, split_classes
from .elementwise import Race
from .libraries import JAX, OURS, PEERS, STOCK, TORCH, Library

RACES = {"elementwise": elementwise.against_peers, "logits": logits.against_peers}
# Threads come first.
RATIOS = {
    "threads": [elementwise.threads, logits.threads] * (len(CORES) > 1),
    "patterns": [elementwise.patterns],
    "overheads": [elementwise.overheads],
    "portable": [elementwise.portable, logits.portable_memory],
    "growth": [elementwise.growth, logits.growth],
}
# What each table's cases are, and what its figure is.
HEADINGS = {
    "threads": ("two threads", "times as fast as one"),
    "patterns": ("other operands", "time, as a multiple of that for plain ones"),
    "overheads": ("small calls", "time, as a multiple of stock Paddle's"),
    "portable": ("the portable path", "time, as a multiple of a masked xlogy by hand"),
    "memory": ("the portable path", "peak memory, in operands"),
    "growth": ("ten times the work", "time, as a multiple of that before"),
}


def race_table(races: list[Race], *, with_aims: bool, peers: tuple[Library, ...] = PEERS) -> str:
    names = [OURS.name, *(peer.name for peer in PEERS), STOCK.name, "paddle.add"]
    columns = [name for name in names if any(name in seconds for _, seconds, _ in races)]
    rows = []
    for case, seconds, aim in races:
        fastest = min(seconds[peer.name] for peer in peers if peer.name in seconds)
        ratio = Ratio(case, fastest / seconds[OURS.name], at_least=aim)
        cells = [f"{seconds[name] * 1e3:.2f}" if name in seconds else "" for name in columns]
        rows.append([case, *cells, f"**{ratio.value:.2f}**", *[ratio.verdict()] * with_aims])
    return report.table(
        ["ms per call", *columns, "fastest peer / ours", *["aim"] * with_aims], rows
    )


def ratio_table(heading: tuple[str, str], ratios: list[Ratio], *, with_aims: bool) -> str:
    rows = [[each.name, f"{each.value:.2f}", *[each.verdict()] * with_aims] for each in ratios]
    return report.table([*heading, *["aim"] * with_aims], rows)


def ranks_table() -> str:
    rows = [
        [way, f"{seconds * 1e3:.1f}", f"{slices:.2f}"]
        for way, (seconds, slices) in split_classes.figures(CORES).items()
    ]
    return report.table(["KL on two ranks, split", "ms", "peak memory, in slices"], rows)


def plot(races: dict[str, list[Race]]) -> None:
    figure, grid = plt.subplots(1, 2, figsize=(12, 9), layout="constrained")
    panels = [("Elementwise", (*PEERS, STOCK)), ("Logits, forward and backward", (TORCH, JAX))]
    for axes, each, (title, others) in zip(grid, races.values(), panels, strict=True):
        height = 0.8 / len(others)
        for slot, other in enumerate(others):
            ratios = {
                i: t[other.name] / t[OURS.name]
                for i, (_, t, _) in enumerate(each)
                if other.name in t
            }
            places = np.array(list(ratios)) + (slot + 0.5) * height - 0.4
            widths = np.array(list(ratios.values())) - 1
            axes.barh(
                places, widths, height, left=1, label=other.name, color=report.COLOURS[other.name]
            )
        axes.axvline(1, color=report.COLOURS["ours"])
        axes.set_xscale("log")
        ticks = [tick for tick in (1, 2, 5, 10, 30, 100, 500) if tick < axes.get_xlim()[1]]
        axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
        axes.tick_params(which="minor", labelbottom=False)
        axes.set_yticks(range(len(each)), [name for name, *_ in each])
        axes.invert_yaxis()
        axes.set_title(title)
        axes.legend(loc="best")
    figure.supxlabel("The other's time over ours, on one core (to the right, we are faster)")
    figure.savefig(report.DOCS / "performance.png", dpi=90)


def report_on_functions(options: argparse.Namespace) -> None:
    ratios: dict[str, list[Ratio]] = {name: [] for name in HEADINGS}
    with pn.backend("native"):
        for name in tqdm([name for name in RATIOS if name in options.only], "ourselves"):
            for each in (each for group in RATIOS[name] for each in group()):
                ratios["memory" if each.is_of_memory else name].append(each)
        races = {name: list(tqdm(RACES[name](), name)) for name in RACES if name in options.only}
    of_ranks = [ranks_table()] if "ranks" in options.only and len(CORES) > 1 else []

    def text(*, with_aims: bool) -> str:
        tables = [race_table(each, with_aims=with_aims) for each in races.values()] + of_ranks
        tables += [
            ratio_table(HEADINGS[name], each, with_aims=with_aims)
            for name, each in ratios.items()
            if each
        ]
        return "\n\n".join([report.machine(), *tables])

    print(text(with_aims=True))
    if options.write:
        report.publish("performance.md", text(with_aims=False))
        plot(races)


def _losses() -> Callable[..., list[str]]:
    races, ratios = list(losses.against_peers()), list(losses.padding())
    heading = ("three quarters of the rows dropped", "time, as a share of that for all")
    return lambda with_aims: [
        race_table(races, with_aims=with_aims),
        ratio_table(heading, ratios, with_aims=with_aims),
    ]


def _cliffs() -> Callable[..., list[str]]:
    groups = {
        ("the slowest kind of row", "time, as a multiple of a plain row's"): cliffs.hard_rows,
        ("many labels", "time, as a multiple of that for one"): cliffs.many_labels,
        ("a small batch", "time, as a multiple of stock Paddle's"): cliffs.small_batch,
        ("saved by default, in the predictor", "time, as a multiple"): cliffs.saved_models,
    }
    ratios = {heading: list(group()) for heading, group in tqdm(groups.items(), "cliffs")}
    races = list(tqdm(cliffs.short_rows(), "short rows"))
    return lambda with_aims: [
        *(ratio_table(*each, with_aims=with_aims) for each in ratios.items()),
        race_table(races, with_aims=with_aims, peers=(TORCH, JAX, STOCK)),
    ]


# Each has a section of the docs page to itself.
SECTIONS = {"losses": _losses, "cliffs": _cliffs, "hidden-states": hidden_states.tables}


def report_on_section(name: str, *, write: bool) -> None:
    with pn.backend("native"):
        tables = SECTIONS[name]()
    print(report.machine(), *tables(with_aims=True), sep="\n\n", flush=True)
    if write:
        text = "\n\n".join([report.machine(), *tables(with_aims=False)])
        report.publish("performance.md", text, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update the docs page and its plot")
    of_functions = [*RATIOS, *RACES, "ranks"]
    parts = [*of_functions, *SECTIONS]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    chosen = set(options.only) & set(of_functions)
    if options.write and 0 < len(chosen) < len(of_functions):
        parser.error(f"only these can be written alone: {', '.join(SECTIONS)}")
    if chosen:
        report_on_functions(options)
    for name in SECTIONS:
        if name in options.only:
            report_on_section(name, write=options.write)


if __name__ == "__main__":
    main()
