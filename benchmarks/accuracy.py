"""Finds the largest errors, ours and the peers', against the oracles of the tests."""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

from tests.elementwise import worst_inputs
from tests.elementwise.table import ROWS, TABLE, Row
from tests.support.arrays import (
    FLOATS,
    HALVES,
    array,
    every_value,
    finfo,
    ulp_error,
    unsigned,
    wide,
)

from . import density_accuracy, gradient_accuracy, logit_accuracy, report
from .libraries import OURS, PEERS, PORTABLE, STOCK, Library

LIBRARIES = (OURS, PORTABLE, *PEERS, STOCK)
SAMPLES_PER_REGION = 20_000
THRESHOLDS = np.geomspace(0.25, 64, 97)
# A product is worst when it lands just below a power of two, so these differ in their fractions.
FIXED_X = (1.0, 0.7, 1.9999999)
CHUNK = 2**18


@dataclasses.dataclass
class Errors:
    """The largest errors so far, in ULP."""

    anywhere: float = 0
    on_normal_numbers: float = 0
    worst_input: tuple[str, ...] = ()
    count: int = 0
    exceeding: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(THRESHOLDS)))

    def add(
        self, result: np.ndarray, truth: np.ndarray, operands: list[np.ndarray], least: float = 0
    ) -> None:
        if not result.size:
            return
        errors, info = ulp_error(result, truth, least), finfo(result.dtype.name)
        if errors.max() > self.anywhere:
            self.anywhere = errors.max()
            self.worst_input = tuple(float(x[errors.argmax()]).hex() for x in operands)
        with np.errstate(invalid="ignore"):
            sizes = [abs(truth), *(abs(x.astype("f8")) for x in operands)]
            normal = [
                (size >= float(info.smallest_normal)) & (size <= float(info.max)) for size in sizes
            ]
        errors = np.sort(errors[np.all(normal, axis=0)])
        self.on_normal_numbers = errors.max(initial=self.on_normal_numbers)
        self.count += errors.size
        self.exceeding += errors.size - np.searchsorted(errors, THRESHOLDS, side="right")


Results = dict[tuple[str, str], dict[str, Errors]]


def evaluate(library: Library, function: str, operands: list[np.ndarray]) -> np.ndarray | None:
    # SciPy computes half types in a wider one, and returns that.
    with np.errstate(all="ignore"):
        call = library.bind(function, operands)
        return call and array(library.to_numpy(call()), operands[0].dtype.name)


def sample(op: Row, dtype: str, rounds: int) -> dict[str, Errors]:
    found: dict[str, Errors] = defaultdict(Errors)
    for seed in range(rounds):
        operands = op.hard(dtype, SAMPLES_PER_REGION, seed)
        truth = op.oracle(*map(wide, operands))
        for library in LIBRARIES:
            if (result := evaluate(library, op.name, operands)) is not None:
                found[library.name].add(result, truth, operands, op.least_size)
    return found


def every_operand(dtype: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Chunks of x as a row and y as a column: 2^32 values of y, or 2^32 pairs of a half type."""
    for start in tqdm(range(0, 2**32, CHUNK), f"every {dtype}", leave=False):
        if dtype in HALVES:
            values = every_value(dtype)
            yield values[None], values[start >> 16 : (start + CHUNK) >> 16, None]
        else:
            bits = np.arange(start, start + CHUNK, dtype=np.uint32)
            yield array(FIXED_X, dtype)[:, None], bits.view(dtype)[None]


def exhaust(dtype: str, libraries: tuple[Library, ...]) -> dict[str, Errors]:
    found = {library.name: Errors(anywhere=0.5) for library in libraries}
    for x, y in every_operand(dtype):
        with np.errstate(all="ignore"):
            a, b = x.astype("f8"), y.astype("f8")
            truth = np.where((a == 0) & ~np.isnan(b), 0, a * np.log(b))
            rounded, undefined = array(truth, dtype), np.isnan(truth)
            for library in libraries:
                result = evaluate(library, "xlogy", [x, y])
                # Only what is not the rounded truth can be more than half an ULP from it.
                differs = result.view(unsigned(dtype)) != rounded.view(unsigned(dtype))
                spots = np.nonzero(differs & ~(undefined & np.isnan(result)))
                operands = [np.broadcast_to(z, truth.shape)[spots] for z in (x, y)]
                found[library.name].add(result[spots], truth[spots], operands)
    return found


def cell(errors: Errors | None) -> str:
    if errors is None:
        return ""
    normal, anywhere = map(report.ulps, (errors.on_normal_numbers, errors.anywhere))
    return normal if normal == anywhere else f"{normal} ({anywhere})"


def sampled_table(results: Results) -> report.Table:
    rows = [
        [f"{name} {dtype}", *(cell(found.get(library.name)) for library in LIBRARIES)]
        for (name, dtype), found in results.items()
    ]
    return report.Table(["largest error, ULP", *(library.name for library in LIBRARIES)], rows)


def exhaustive_table(results: Results) -> report.Table:
    rows = [
        [
            f"all 2^32 pairs of {dtype}"
            if dtype in HALVES
            else f"all 2^32 of {dtype}, x in {FIXED_X}",
            library,
            f"{errors.anywhere:.4f}",
            ", ".join(errors.worst_input) or "correctly rounded",
        ]
        for (_, dtype), found in results.items()
        for library, errors in found.items()
    ]
    return report.Table(["xlogy, exhaustively", "library", "largest error, ULP", "at"], rows)


def plot(results: Results) -> None:
    """Each library has a row of its own, as several have the very same errors."""
    figure, grid = plt.subplots(2, 2, figsize=(10, 6), sharex=True, layout="constrained")
    panels = [
        ("xlogy", "float32"),
        ("xlogy", "float64"),
        ("rel_entr", "float32"),
        ("kl_div", "float64"),
    ]
    for axes, panel in zip(grid.flat, panels, strict=True):
        for row, (name, errors) in enumerate(results[panel].items()):
            # The share of results beyond each error, from 1e-7 at the row's floor to 1 at its top.
            height = (np.log10(np.maximum(errors.exceeding / errors.count, 1e-7)) + 7) / 8
            axes.fill_between(
                THRESHOLDS, -row, height - row, color=report.COLOURS[name], linewidth=0
            )
            axes.axhline(-row, color="#dddddd", linewidth=0.5)
        axes.set(title=" ".join(panel), xscale="log", xlim=THRESHOLDS[[0, -1]])
        axes.set_yticks(0.3 - np.arange(len(results[panel])), list(results[panel]))
        axes.set_xticks([0.5, 1, 2, 4, 8, 16, 32], ["0.5", "1", "2", "4", "8", "16", "32"])
        axes.tick_params(which="minor", bottom=False, labelbottom=False)
    figure.supxlabel(
        "Error in ULP. Height: the share of normal results with a larger error, from 1e-7 to 1"
    )
    figure.savefig(report.DOCS / "accuracy.png", dpi=90)


def keep_worst_inputs(*sweeps: Results) -> None:
    worst_inputs.add(
        (" ".join(case), found[own.name].worst_input)
        for results in sweeps
        for case, found in results.items()
        for own in (OURS, PORTABLE)
        if own.name in found and found[own.name].worst_input
    )


def broken_bounds(results: Results) -> list[str]:
    return [
        f"{name} {dtype}, {path}: {errors.anywhere} ULP at {errors.worst_input}"
        for (name, dtype), found in results.items()
        for path, library in (("native", OURS), ("portable", PORTABLE))
        if (errors := found.get(library.name)) and errors.anywhere > ROWS[name].bound(dtype, path)
    ]


Outcome = tuple[report.Table, list[str]]  # with any broken bounds


def _sampled(options: argparse.Namespace) -> Outcome:
    cases = [(op, dtype) for op in TABLE if op.bounds for dtype in FLOATS]
    # The oracle of log_beta takes a hundred times as long as the others.
    found = {
        (op.name, dtype): sample(op, dtype, options.rounds if op.has_kernel else 1)
        for op, dtype in tqdm(cases, "sampling")
    }
    table = sampled_table(found)
    if options.write:
        plot(found), keep_worst_inputs(found)
        report.publish(
            "accuracy.md", "elementwise", report.machine(), table.only("float32|xlogy float64")
        )
    return table, broken_bounds(found)


def _exhaustive(options: argparse.Namespace) -> Outcome:
    libraries = LIBRARIES if options.exhaust_peers else (OURS,)
    found = {("xlogy", dtype): exhaust(dtype, libraries) for dtype in (*HALVES, "float32")}
    if options.write:
        keep_worst_inputs(found)
    return exhaustive_table(found), broken_bounds(found)


def _published(module: Any, section: str, shown: str) -> Callable[[argparse.Namespace], Outcome]:
    def run(options: argparse.Namespace) -> Outcome:
        table, broken = module.sweep()
        if options.write:
            module.plot(), report.publish("accuracy.md", section, table.only(shown))
        return table, broken

    return run


SECTIONS: dict[str, Callable[[argparse.Namespace], Outcome]] = {
    "derivatives": lambda options: gradient_accuracy.sweep(write=options.write),
    "elementwise": _sampled,
    "logits": _published(logit_accuracy, "logits", "float32"),
    "distributions": _published(density_accuracy, "distributions", ""),
    "exhaustive": _exhaustive,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--rounds", type=int, default=10, help="of 400,000 inputs or more")
    parser.add_argument("--exhaust-peers", action="store_true", help="takes about an hour more")
    parser.add_argument("--write", action="store_true", help="update docs, plots and worst inputs")
    options, broken = parser.parse_args(), []
    for name in options.only:
        table, found = SECTIONS[name](options)
        print(table, end="\n\n", flush=True)
        broken += found
        if options.write:
            report.store("accuracy", name, [table])
    if broken:
        raise SystemExit("\n".join(["Bounds are broken:", *broken]))


if __name__ == "__main__":
    main()
