"""The CUDA kernels of rows against the oracles, with their threads run on the CPU."""

import numpy as np
import pytest
from scipy import special

from ..elementwise.table import each_float
from ..support.arrays import array, assert_identical
from .dense_rows import dense_pairs, truth
from .label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from .losses import (
    FEW_LOSSES,
    LOGITS_AND_LOSSES,
    LOGSUMEXP,
    SMOOTHED,
    each_loss,
    each_of_few_losses,
)
from .second_derivatives import check_second_order, second_order_rows
from .simulation import simulate, simulate_ranks
from .table import LOGIT_TABLE, each_of_logits, stacked

pytestmark = pytest.mark.slow

# For a thread, some threads of a warp, and a block.
each_team = pytest.mark.parametrize("classes", [2, 130, 8195])


def options_for(dtype):
    return {"temperature": 0.6, "dtype": "float64" if dtype == "float64" else "float32"}


@each_of_logits
@each_float
@each_team
def test_hard_rows(op, dtype, classes):
    operands = stacked(op, dtype, classes)
    options = options_for(dtype) if classes > 2 else {}
    g = op.incoming(operands, dtype=options.get("dtype"))
    for saves in (False, True):
        op.check(
            simulate(op.name, operands, g, saves=saves, **options), operands, g, "native", **options
        )


@pytest.mark.parametrize("op", [*LOGIT_TABLE, SMOOTHED], ids=str)
@pytest.mark.parametrize("classes", [48, 49, 127, 128, 2047, 2048, 8191, 8192, 24_575, 24_576])
def test_both_sides_of_each_change_of_the_team(op, classes):
    """The last is where the forward pass of a few rows is spread over several blocks."""
    operands, options = stacked(op, "bfloat16", classes), options_for("bfloat16")
    own, labels = arguments_of(op, operands) if op is SMOOTHED else ({}, {})
    g = op.incoming(operands, dtype="float32")
    results = simulate(op.name, operands, g, saves=classes > 512, **own, **options)
    op.check(results, operands, g, "native", **labels, **options)


@each_of_logits
@pytest.mark.parametrize(("dtype", "classes"), [("bfloat16", 151_936), ("float32", 50_257)])
def test_dense_rows_of_a_vocabulary(op, dtype, classes):
    operands, options = stacked(op, dtype, classes, dense_pairs), options_for(dtype)
    g = op.incoming(operands, dtype="float32")
    expected = truth(op.name, operands, g, **options)
    op.check(
        simulate(op.name, operands, g, **options),
        operands,
        g,
        "native",
        expected=expected,
        **options,
    )


@each_of_logits
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, 1_100_000), 1), ((20_000, 2), 1), ((1, 70, 16_384), 1), ((1, 19, 16_384), 1)],
    ids=str,
)
def test_one_long_row_many_short_ones_and_the_classes_inside(op, shape, axis):
    operands = op.ordinary("float32", shape)
    g = op.incoming(operands, axis)
    g[:, 0] *= -1  # or in some row of two, log_softmax's gradient would cancel
    results = simulate(op.name, operands, g, axis=axis - len(shape))
    results, operands, (g,) = (
        [np.moveaxis(x, axis, -1) for x in each] for each in (results, operands, [g])
    )
    op.check(results, operands, g, "native", expected=truth(op.name, operands, g))


@each_float
@pytest.mark.parametrize(("classes", "picks"), [(2, 3), (130, 40), (130, 513), (25_013, 300)])
def test_labels(dtype, classes, picks):
    (x,) = stacked(LOG_SOFTMAX, dtype, classes)
    labels = some_labels(x, picks)
    g = incoming_for(x, labels, True)
    results = simulate(
        "log_prob_from_logits", [x], g, labels=labels, return_entropy=True, temperature=0.6
    )
    check_log_probs(results, x, labels, g, "native", 0.6)


def arguments_of(op, operands):
    """Those for the kernels of a loss, and those for its oracle."""
    if op is LOGSUMEXP:
        return {}, {}
    labels = {} if op.is_soft else {"labels": some_labels(operands[0], 1).clip(0)}
    return {**op.options, **labels, "has_soft_labels": op.is_soft}, labels


@each_loss
@each_float
@each_team
def test_losses(op, dtype, classes):
    operands, options = stacked(op, dtype, classes), options_for(dtype)
    g, (own, labels) = op.incoming(operands, dtype=options["dtype"]), arguments_of(op, operands)
    results = simulate(op.name, operands, g, saves=classes != 130, **own, **options)
    op.check(results, operands, g, "native", **labels, **options)


@pytest.mark.parametrize("op", [op for op in LOGITS_AND_LOSSES if op.reduces], ids=str)
@each_team
def test_dropped_rows(op, classes):
    operands = [x[:9] for x in stacked(op, "bfloat16", classes)]
    g, is_real = op.incoming(operands), np.arange(9) % 2 == 0
    own, labels = arguments_of(op, operands) if op in FEW_LOSSES else ({}, {})
    for x in (*operands, g):
        x[1::2] = np.nan
    results = simulate(op.name, operands, g, row_mask=is_real.astype("u1")[:, None], **own)
    assert not any(x[1::2].astype("f8").any() for x in results)
    results, operands = ([x[::2] for x in each] for each in (results, operands))
    op.check(results, operands, g[::2], "native", **{k: x[::2] for k, x in labels.items()})


# The ranks' teams are a thread, some threads and a block.
@pytest.mark.parametrize("op", [LOGIT_TABLE[1], LOGSUMEXP], ids=str)
def test_a_rank_sums_a_slice_of_millions_of_classes_in_float32(op):
    """Such a slice is not spread over blocks, so each thread adds up thousands of tiles."""
    operands = op.ordinary("float32", (1, 2**22))
    g = op.incoming(operands)
    values, gradients = zip(*simulate_ranks(op.name, operands, g, [5]), strict=True)
    x = operands[0].astype("f8")
    logs = x - (total := special.logsumexp(x))
    value = total if op is LOGSUMEXP else -(np.exp(logs) * logs).sum()
    slopes = g * np.exp(logs) * (1 if op is LOGSUMEXP else -logs - value)
    np.testing.assert_allclose(values[0], value, 4 * 2.0**-24)
    np.testing.assert_allclose(np.hstack(gradients), slopes, 0, 1e-5 * abs(slopes).max())


CUTS, CLASSES = [3, 200], 9000


@each_of_logits
@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 1), ("float32", 1e20), ("float64", 1)])
def test_classes_split_across_ranks(op, dtype, size):
    operands, options = stacked(op, dtype, CLASSES), options_for(dtype)
    g = op.incoming(operands, dtype=options["dtype"])
    g[::2] *= array(size, options["dtype"])
    values, *gradients = zip(*simulate_ranks(op.name, operands, g, CUTS, **options), strict=True)
    for other in values[1:] if op.reduces else []:
        assert_identical(other, values[0])
    value = values[0] if op.reduces else np.hstack(values)
    op.check([value, *map(np.hstack, gradients)], operands, g, "native", **options)


@each_of_few_losses
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_losses_of_classes_split_across_ranks(op, dtype):
    operands, options = stacked(op, dtype, CLASSES), options_for(dtype)
    g, (own, labels) = op.incoming(operands, dtype=options["dtype"]), arguments_of(op, operands)
    results = simulate_ranks(op.name, operands, g, CUTS, **own, **options)
    values, *gradients = zip(*results, strict=True)
    value = sum(values) if op is SMOOTHED else values[0]
    op.check([value, *map(np.hstack, gradients)], operands, g, "native", **labels, **options)


def test_labels_of_classes_split_across_ranks():
    (x,) = stacked(LOG_SOFTMAX, "bfloat16", CLASSES)
    labels = some_labels(x, 6)
    labels[:, :4] = [2, 3, 199, 200]
    g = incoming_for(x, labels, True)
    results = simulate_ranks(
        "log_prob_from_logits", [x], g, CUTS, labels=labels, return_entropy=True
    )
    values, gradients = zip(*results, strict=True)
    value = np.hstack([sum(each[:, :-1] for each in values), values[0][:, -1:]])
    check_log_probs([value, np.hstack(gradients)], x, labels, g, "native")


@each_of_logits
def test_second_derivatives(op):
    operands, weights, g = second_order_rows(op, "float32")
    results = simulate(op.name, operands, g, arriving=weights, temperature=0.7)
    check_second_order(op, results, operands, weights, g, "native", 0.7)
