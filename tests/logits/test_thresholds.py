"""Rows on both sides of the limits in csrc/rows/math/thresholds.h."""

import functools

import numpy as np
import pytest

import paddle_numerics as pn
from benchmarks.c_interface import SUMMARY_LENGTH
from benchmarks.rows import HARD, PEAKED, pair_of
from paddle_numerics._compat import private
from paddle_numerics._declarations import ALL_OF_LOGITS

from ..linear_logits.problems import small_tiles
from ..support.arrays import array, tensor
from ..support.modes import dynamic
from .label_oracle import at_labels, check_log_probs, incoming_for, some_labels
from .losses import LOGITS_AND_LOSSES, LOGSUMEXP, SMOOTHED
from .simulation import simulate
from .table import LOGIT_TABLE, each_divergence

CLASSES, TEMPERATURE = 8, 0.5
# The sweeps that must have rows on both sides of a limit.
CROSSING = {
    "entropy_from_logits": {"a tie at the top"},
    "kl_from_logits": {"q is far below at an improbable class", "the same below a top"},
    "js_from_logits": {"only a rare class differs", "other tops, far from 0"},
}


def sweeps(dtype, _):
    """Named pairs of rows. The distances are after the temperature."""
    rng, pairs = np.random.default_rng(0), {}

    def add(name, in_p, in_q, noise=0.3, offset=0):
        p = rng.normal(0, 1, CLASSES)
        q = p + rng.normal(0, noise, CLASSES)
        for x, changes in (p, in_p), (q, in_q):
            x[list(changes)] = list(changes.values())
        pairs[name, len(pairs)] = [array(x * TEMPERATURE + offset, dtype) for x in (p, q)]

    for lead in 19, 22, 25, 60, 84, 90, 98, 104, 180:
        add("one top, and near", {0: lead}, {0: lead}, 1e-3)
        add("one top, less sure", {0: lead}, {0: lead - 4})
        add("one top, surer", {0: lead}, {0: lead + 30})
        add("only q is sure", {}, {0: lead})
    for lead in 55, 62, 84, 90, 98:
        add("a tie at the top", {0: lead, 1: lead}, {0: lead, 1: lead})
    for lead in 3, 5, 6, 7, 30, 66, 70, 74, 90, 130:
        add("other tops", {0: lead}, {1: lead})
    for offset in 1.5e6, 1.8e6:
        add("other tops, far from 0", {0: 12}, {1: 12}, offset=offset)
    for depth in 20, 60, 120, 140, 1e3, 1e6:
        add("q is far below at an improbable class", {1: -12}, {1: -12 - depth}, 1e-2)
        add("the same below a top", {0: 30, 1: -3}, {0: 30, 1: -3 - depth})
    for lead in 0, 12:
        for noise in 1e-6, 1e-4, 1e-3, 2e-3, 4e-3, 1e-2:
            add("JS finds c from the mean or from the sums", {0: lead}, {0: lead}, noise)
    for depth in 8, 14, 20, 28:
        for change in -1e4, -3, 1:
            add("only a rare class differs", {1: -depth}, {1: change - depth}, 0)
    return pairs


def swept(op, dtype):
    return op.operands_from(*map(np.stack, zip(*sweeps(dtype, CLASSES).values(), strict=True)))


def on_the_cpu(op, operands, g):
    return dynamic(functools.partial(op, temperature=TEMPERATURE, dtype="float32"), operands, g)


def in_tiles(op, operands, g):
    """Their rounds are those of ranks."""

    def call(*weights):
        identity = tensor(np.eye(len(g)), operands[0].dtype.name)
        logits = (pn.LinearLogits(identity, each) for each in weights)
        return op(*logits, temperature=TEMPERATURE, dtype="float32")

    with small_tiles(len(g), 3):
        return dynamic(call, operands, g)


def on_simulated_cuda(op, operands, g):
    return simulate(op.name, operands, g, temperature=TEMPERATURE, dtype="float32")


each_way = pytest.mark.parametrize(
    "way", [on_the_cpu, in_tiles, pytest.param(on_simulated_cuda, marks=pytest.mark.slow)]
)


@each_divergence
@each_way
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("size", [1, 100, 1000, 1e14, 1e16])
def test_both_sides_of_each_threshold(op, way, dtype, size, native):
    """The sizes of the incoming gradient lie around its two limits."""
    operands = swept(op, dtype)
    g = op.incoming(operands, dtype="float32") * np.float32(size)
    op.check(way(op, operands, g), operands, g, "native", temperature=TEMPERATURE, dtype="float32")


@pytest.mark.parametrize("op", [LOGIT_TABLE[1], LOGSUMEXP, SMOOTHED], ids=str)
@pytest.mark.parametrize("way", [on_the_cpu, in_tiles])
@pytest.mark.parametrize("size", [1, 1e14])
def test_every_lead_of_one_operand(op, way, size, native):
    operands = swept(op, "float32")
    g = op.incoming(operands) * np.float32(size)
    op.check(way(op, operands, g), operands, g, "native", temperature=TEMPERATURE)


@pytest.mark.parametrize(
    "way", [on_the_cpu, pytest.param(on_simulated_cuda, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("classes", [CLASSES, 70])
def test_one_large_incoming_gradient_does_not_swamp_the_others(way, classes, native):
    """It arrives at the top class, at another one, or at both."""
    op, x = LOGIT_TABLE[0], np.zeros((4, classes), "float32")
    x[:, 3] = 12
    g = np.full_like(x, 1e-9)
    g[0, 3], g[1, 5], g[2, [3, 5]], g[3, [3, 5]] = 1, 1, 1, (-1, 1)
    op.check(way(op, [x], g), [x], g, "native", temperature=TEMPERATURE, dtype="float32")


@pytest.mark.parametrize("classes", [8, 300])
@pytest.mark.parametrize("picks", [15, 16, 17, 1000])
def test_many_labels_that_repeat(classes, picks, native):
    (x,) = swept(LOGIT_TABLE[0], "float32")
    x = x[::4, np.arange(classes).clip(max=CLASSES - 1)]
    labels = some_labels(x, picks)
    g = incoming_for(x, labels, True)
    results = dynamic(at_labels(labels, return_entropy=True, temperature=TEMPERATURE), [x], g)
    check_log_probs(results, x, labels, g, "native", TEMPERATURE)


@pytest.fixture
def number_sizes(native, monkeypatch):
    """Gives the bytes of the numbers that each row was summarised in. Its summary starts so."""
    summaries, run_operator = [], private.run_operator

    def noting(name, *arguments):
        summaries.extend(arguments[3:4] * (name == "pn_dynamic_logits"))
        return run_operator(name, *arguments)

    def of_call(op, operands, **options):
        op(*(tensor(x, grad=True) for x in operands), **options)
        return summaries.pop().numpy()[::SUMMARY_LENGTH]

    monkeypatch.setattr(private, "run_operator", noting)
    return of_call


@each_divergence
def test_the_sweeps_cross_into_float64(op, number_sizes):
    """Masked classes make the rows long enough to keep a summary, and change nothing else."""
    operands = [
        np.pad(x, [(0, 0), (0, 600)], constant_values=-np.inf) for x in swept(op, "float32")
    ]
    sizes = number_sizes(op, operands, temperature=TEMPERATURE)
    names = np.array([name for name, _ in sweeps("float32", CLASSES)])
    crossing = {name for name in names if set(sizes[names == name]) == {4, 8}}
    assert crossing >= CROSSING[op.name]


@pytest.mark.parametrize("op", LOGITS_AND_LOSSES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_rows_of_a_trained_model_stay_in_float32(op, dtype, number_sizes):
    for title, kind in {"peaked": PEAKED, **HARD}.items():
        operands = op.operands_from(*(array(x, dtype) for x in pair_of(kind, (16, 2000))))
        assert set(number_sizes(op, operands, temperature=kind.temperature)) == {4}, title


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-4, 1e-3, 3e-3, 1e-2])
@pytest.mark.parametrize("offset", [0, -20])
def test_js_of_rows_that_nearly_agree_stays_in_float32(noise, offset, number_sizes):
    rng = np.random.default_rng(0)
    p = rng.normal(0, 2.5, (16, 2000))
    operands = [array(x, "float32") for x in (p, p + offset + rng.normal(0, noise, p.shape))]
    assert set(number_sizes(LOGIT_TABLE[3], operands)) == {4}


@pytest.mark.slow
@pytest.mark.parametrize("op", [*LOGIT_TABLE, LOGSUMEXP, SMOOTHED], ids=str)
def test_a_row_of_a_million_classes_stays_in_float32(op, number_sizes):
    operands = op.operands_from(*(array(x, "float32") for x in pair_of(PEAKED, (1, 2**20 + 9))))
    assert set(number_sizes(op, operands)) == {4}


def test_a_faint_gradient_of_the_entropy_does_not_underflow(native):
    op, x = LOGIT_TABLE[1], np.float32([[0.48, *[1.1] * 8, *[58.1] * 4, 1.8, 0.5, -0.4]])
    g = np.float32([[-5.85e-13]])
    op.check(dynamic(op, [x], g), [x], g, "native")


def test_a_row_that_needs_more_rounds_than_declared_raises(native, monkeypatch):
    name = "js_from_logits"
    monkeypatch.setitem(ALL_OF_LOGITS, name, ALL_OF_LOGITS[name]._replace(most_rounds=1))
    logits = [pn.LinearLogits(tensor(np.eye(2)), tensor(np.eye(2, 9) * by)) for by in (1, 2)]
    with small_tiles(2, 3), pytest.raises(RuntimeError, match="more than the 1 rounds"):
        pn.js_from_logits(*logits)
