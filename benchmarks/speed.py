"""Times whole Python calls beside the peers, on one core."""

import argparse
import re
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

from .timing import CORES, Ratio

# isort: split
import paddle_numerics as pn

from . import (
    cliffs,
    distributions,
    elementwise,
    hidden_states,
    logits,
    losses,
    report,
    split_classes,
)
from .elementwise import Race
from .libraries import JAX, OURS, PEERS, STOCK, TORCH, Library
from .report import Table

CASE, LEAD = "ms per call", "fastest peer / ours"
# For the table of best and worst cases: each function, and how the titles of its cases start.
FUNCTIONS = {
    **{
        name: f"{name} "
        for name in ("xlogy", "xlog1py", "entr", "rel_entr", "kl_div", "softplus", "log_beta")
    },
    "binary_cross_entropy_from_logits": "binary_cross",
    **{name: f"{name} " for name in ("nextafter", "signbit", "log_softmax", "logsumexp")},
    "log_prob_from_logits": "(a label|label and)",
    "cross_entropy_from_logits": "cross entropy",
    "entropy_from_logits": "entropy",
    "kl_from_logits": "KL",
    "js_from_logits": "JS",
    **{name: rf"{name}\(" for name in ("Bernoulli", "Poisson", "NegativeBinomial", "Beta")},
}


def race_table(races: list[Race], peers: tuple[Library, ...] = PEERS) -> Table:
    names = [OURS.name, *(peer.name for peer in PEERS), STOCK.name, "paddle.add"]
    columns = [name for name in names if any(name in seconds for _, seconds, _ in races)]
    rows = []
    for case, seconds, aim in races:
        fastest = min(seconds[peer.name] for peer in peers if peer.name in seconds)
        ratio = Ratio(case, fastest / seconds[OURS.name], at_least=aim)
        cells = [f"{seconds[name] * 1e3:.2f}" if name in seconds else "" for name in columns]
        rows.append([case, *cells, f"{ratio.value:.2f}", ratio.verdict()])
    return Table([CASE, *columns, LEAD, "aim"], rows)


def ratio_table(cases: str, figure: str, ratios: list[Ratio]) -> Table:
    return Table([cases, figure, "aim"], [[x.name, f"{x.value:.2f}", x.verdict()] for x in ratios])


def _ourselves() -> list[Table]:
    threads = [*elementwise.threads(), *logits.threads()] if len(CORES) > 1 else []
    portable = [*elementwise.portable(), *logits.portable_memory()]
    times, peaks = ([x for x in portable if x.is_of_memory == each] for each in (False, True))
    groups = [
        ("two threads", "times as fast as one", threads),
        ("other operands", "time over that for plain ones", list(elementwise.patterns())),
        ("small calls", "time over stock Paddle's", list(elementwise.overheads())),
        ("the portable path", "time over a masked xlogy by hand", times),
        ("the portable path", "peak memory, in operands", peaks),
        ("ten times the work", "time over that before", [*elementwise.growth(), *logits.growth()]),
    ]
    return [ratio_table(*each) for each in groups]


def _ranks() -> list[Table]:
    figures = split_classes.figures(CORES) if len(CORES) > 1 else {}
    rows = [
        [way, f"{seconds * 1e3:.1f}", f"{slices:.2f}"] for way, (seconds, slices) in figures.items()
    ]
    return [Table(["KL on two ranks, split", "ms", "peak memory, in slices"], rows)]


def _losses() -> list[Table]:
    heading = "three quarters of the rows dropped", "time over that for all"
    return [race_table(list(losses.against_peers())), ratio_table(*heading, list(losses.padding()))]


def _cliffs() -> list[Table]:
    groups = {
        ("the slowest kind of row", "time over a plain row's"): cliffs.hard_rows,
        ("many labels", "time over that for one"): cliffs.many_labels,
        ("a small batch", "time over stock Paddle's"): cliffs.small_batch,
        (
            "saved by default, in the predictor",
            "time over the plain formula's",
        ): cliffs.saved_models,
    }
    tables = [ratio_table(*heading, list(group())) for heading, group in groups.items()]
    return [*tables, race_table(list(cliffs.short_rows()), (TORCH, JAX, STOCK))]


# Threads come first.
SECTIONS: dict[str, Callable[[], list[Table]]] = {
    "ourselves": _ourselves,
    "elementwise": lambda: [race_table(list(elementwise.against_peers()))],
    "logits": lambda: [race_table(list(logits.against_peers()))],
    "losses": _losses,
    "cliffs": _cliffs,
    "distributions": lambda: [race_table(list(distributions.against_pytorch()))],
    "ranks": _ranks,
    "hidden-states": hidden_states.tables,
    "hidden-states-large": hidden_states.large_tables,
}


def best_and_worst(races: list[dict[str, str]]) -> Table:
    def cell(race: dict[str, str]) -> str:
        """The row already names the function, so the cell has the rest of the case's title."""
        form = re.search(r"(?<=\().*|(and entropy|soft labels)? b?float\d\d.*", race[CASE])
        assert form
        return f"**{float(race[LEAD]):.2g}**: {form[0].replace(')', '').strip()}"

    rows = []
    for function, start in FUNCTIONS.items():
        own = sorted((x for x in races if re.match(start, x[CASE])), key=lambda x: -float(x[LEAD]))
        if own:
            rows.append([f"`{function}`", cell(own[0]), cell(own[-1]) * bool(own[1:])])
    return Table(["the fastest peer's time over ours", "best case", "worst case"], rows)


def plot(sections: dict[str, list[dict[str, str]]]) -> None:
    figure, grid = plt.subplots(1, 2, figsize=(12, 9), layout="constrained")
    panels = [
        ("Elementwise, and distributions", ("elementwise", "distributions"), (*PEERS, STOCK)),
        ("Logits, forward and backward", ("losses", "logits"), (TORCH, JAX)),
    ]
    for axes, (title, names, others) in zip(grid, panels, strict=True):
        races = [x for name in names for x in sections.get(name, []) if LEAD in x]
        height = 0.8 / len(others)
        for slot, other in enumerate(others):
            ratios = {
                i: float(x[other.name]) / float(x[OURS.name])
                for i, x in enumerate(races)
                if other.name in x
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
        axes.set_yticks(range(len(races)), [x[CASE] for x in races], fontsize=8)
        axes.invert_yaxis()
        axes.set_title(title)
        axes.legend(loc="best")
    figure.supxlabel("The other's time over ours, on one core (to the right, we are faster)")
    figure.savefig(report.DOCS / "performance.png", dpi=90)


def publish() -> None:
    """Writes the docs page and its plot from the data file."""
    sections = report.stored("speed")
    races = [x for records in sections.values() for x in records if LEAD in x]
    machines = sorted({records[0]["machine"] for records in sections.values()})
    report.publish("performance.md", "figures", *machines, best_and_worst(races))
    if "hidden-states" in sections:
        header = [hidden_states.CASE, "ours / dense", "ours, MiB", "dense, MiB"]
        records = [x for x in sections["hidden-states"] if hidden_states.CASE in x]
        report.publish(
            "performance.md",
            "hidden-states",
            Table(header, [[x[k] for k in header] for x in records]),
        )
    plot(sections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update the data file, page and plot")
    parser.add_argument("--only", nargs="*", choices=SECTIONS, default=list(SECTIONS))
    options = parser.parse_args()
    print(report.machine())
    for name in tqdm([name for name in SECTIONS if name in options.only]):
        with pn.backend("native"):
            tables = SECTIONS[name]()
        print("", *tables, sep="\n\n", flush=True)
        if options.write:
            report.store("speed", name, tables)
    if options.write:
        publish()


if __name__ == "__main__":
    main()
