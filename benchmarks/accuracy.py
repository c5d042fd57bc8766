"""Finds the largest errors, ours and the peers', against the oracles of the tests."""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Iterator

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

from . import gradient_accuracy, logit_accuracy, report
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

    def add(self, result: np.ndarray, truth: np.ndarray, operands: list[np.ndarray]) -> None:
        if not result.size:
            return
        errors, info = ulp_error(result, truth), finfo(result.dtype.name)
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
                found[library.name].add(result, truth, operands)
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
    normal, anywhere = (
        f"{value:.2f}" if value < 100 else f"{value:.0e}" if value < np.inf else "wrong"
        for value in (errors.on_normal_numbers, errors.anywhere)
    )
    return normal if normal == anywhere else f"{normal} ({anywhere})"


def sampled_table(results: Results) -> str:
    rows = [
        [f"{name} {dtype}", *(cell(found.get(library.name)) for library in LIBRARIES)]
        for (name, dtype), found in results.items()
    ]
    return report.table(["largest error, ULP", *(library.name for library in LIBRARIES)], rows)


def exhaustive_table(results: Results) -> str:
    rows = [
        [
            f"all 2^32 pairs of {dtype}"
            if dtype in HALVES
            else f"all 2^32 of {dtype}, x in {FIXED_X}",
            library,
            f"{errors.anywhere:.4f}",
            f"`{', '.join(errors.worst_input)}`" if errors.worst_input else "correctly rounded",
        ]
        for (_, dtype), found in results.items()
        for library, errors in found.items()
    ]
    return report.table(["xlogy, exhaustively", "library", "largest error, ULP", "at"], rows)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few samples, and nothing exhaustive")
    parser.add_argument("--exhaust-peers", action="store_true", help="takes about an hour more")
    parser.add_argument("--write", action="store_true", help="update docs, plot and worst inputs")
    options = parser.parse_args()

    of_gradients, broken_gradients = gradient_accuracy.sweep(write=options.write)
    of_logits, broken_logits = logit_accuracy.sweep()
    print(of_gradients, of_logits, sep="\n\n", flush=True)
    rounds = 1 if options.quick else 20
    cases = [(op, dtype) for op in TABLE if op.bounds for dtype in FLOATS]
    sampled = {(op.name, dtype): sample(op, dtype, rounds) for op, dtype in tqdm(cases, "sampling")}
    print(sampled_table(sampled), flush=True)
    if options.write:
        plot(sampled)
        logit_accuracy.plot()
    libraries = LIBRARIES if options.exhaust_peers else (OURS,)
    dtypes = () if options.quick else (*HALVES, "float32")
    exhausted = {("xlogy", dtype): exhaust(dtype, libraries) for dtype in dtypes}

    count = rounds * TABLE[0].hard("float32", SAMPLES_PER_REGION)[0].size
    heading = f"{report.machine()} Each row of the first table has {count:,} inputs."
    text = "\n\n".join(
        [heading, sampled_table(sampled), exhaustive_table(exhausted), of_gradients, of_logits]
    )
    print(exhaustive_table(exhausted))
    if options.write:
        report.publish("accuracy.md", text)
        keep_worst_inputs(sampled, exhausted)
    if (
        broken := broken_bounds(sampled)
        + broken_bounds(exhausted)
        + broken_gradients
        + broken_logits
    ):
        raise SystemExit("\n".join(["Bounds are broken:", *broken]))


if __name__ == "__main__":
    main()
