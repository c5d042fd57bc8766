"""Forward results against the oracles."""

import numpy as np
import pytest

import paddle_numerics as pn
from paddle_numerics._declarations import FUNCTIONS

from ..support.arrays import (
    FLOAT8S,
    HALVES,
    INTEGERS,
    array,
    assert_identical,
    every_value,
    numpy,
    special_grid,
    special_values,
    tensor,
)
from ..support.modes import dynamic, each_mode, static
from . import oracles, worst_inputs
from .table import each_float, each_operator, rows


def test_the_table_has_every_operator():
    others = {"LinearLogits", "backend", "install", "uninstall", "xlogy_", "nextafter_"}
    others |= {"topk_from_logits", "distribution"}  # They have no operators of their own.
    assert set(FUNCTIONS) == set(pn.__all__) - others


@each_operator
@each_float
@each_mode
def test_special_values(op, dtype, run, path):
    operands = special_grid(dtype, op.arity)
    function = getattr(pn, op.name)
    if path == "portable" and run is not dynamic and not op.portable_in_graphs:
        with pytest.raises(Exception, match="no portable form in a graph"):
            run(function, operands)
    else:
        op.check(run(function, operands), operands, path)


@each_operator
@each_float
def test_hard_regions(op, dtype, path):
    operands = op.hard(dtype, 5000)
    op.check(dynamic(op, operands), operands, path)


@rows(lambda row: row.bounds)
@each_float
def test_the_worst_inputs_that_the_sweep_has_found(op, dtype, path):
    operands = worst_inputs.read(f"{op} {dtype}", dtype)
    op.check(dynamic(op, operands), operands, path)


@rows(lambda row: row.derivatives)
@each_float
@pytest.mark.parametrize("run", [dynamic, static])
def test_hard_regions_while_recording_gradients(op, dtype, run, path):
    operands = [
        np.concatenate(pair)
        for pair in zip(op.hard(dtype, 2000, seed=1), special_grid(dtype, op.arity), strict=True)
    ]
    op.check(run(op, operands, np.ones_like(operands[0]))[0], operands, path)


@each_operator
@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_value(op, dtype, path):
    values = every_value(dtype)[:: 1 if op.has_kernel else 31]  # log_beta has no half-type code.
    if op.arity == 1:
        cases = [[values]]
    else:
        fixed = array([[0.0], [-0.0], [0.75], [-3], [np.inf], [-np.inf]], dtype)
        cases = [[values, fixed], [fixed, values], [values, values], [values, np.roll(values, 1)]]
    for operands in cases:
        op.check(dynamic(op, operands), operands, path)


@each_operator
@each_float
def test_a_special_value_in_any_lane_or_tail_changes_no_other_element(op, dtype, native):
    # Each row is a block of the kernels, so that a lone special value decides how it is computed.
    lanes, block = 70, 1024
    plain = op.ordinary(dtype, (lanes, block))
    for operands in (plain, [x[0, :lanes] for x in plain]):
        before = dynamic(op, operands)
        for which in range(op.arity):
            for special in special_values(dtype):
                changed = [x.copy() for x in operands]
                spot = (np.arange(lanes),) * 2 if before.ndim == 2 else (slice(-7, None),)
                changed[which][spot] = special
                after, expected = dynamic(op, changed), before.copy()
                op.check(after[spot], [x[spot] for x in changed], "native")
                expected[spot] = after[spot]
                assert_identical(after, expected)


@each_operator
@each_float
def test_a_lone_element_has_the_bits_that_it_has_in_a_block(op, dtype, native):
    operands = special_grid(dtype, op.arity)
    tensors = [tensor(x) for x in operands]
    alone = [numpy(op(*(x[i] for x in tensors))) for i in range(operands[0].size)]
    assert_identical(np.array(alone), dynamic(op, operands), operands)


@each_operator
def test_every_length_of_tail(op, native):
    operands = op.hard("float32", 64)
    for length in [*range(1, 131), 1023, 1024, 1025]:
        part = [x[-length:] for x in operands]
        op.check(dynamic(op, part), part, "native")


@pytest.mark.parametrize("dtype", INTEGERS)
@each_mode
def test_signbit_of_integers(dtype, run, path):
    limits = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = array([*limits, 0, 1, -1], dtype)
    assert_identical(run(pn.signbit, [x]), x < 0)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_every_float8_pair(dtype, native):
    x, y = every_value(dtype)[:, None], every_value(dtype)
    assert_identical(pn.signbit(tensor(y)), np.signbit(y))
    assert_identical(pn.nextafter(tensor(x), tensor(y)), oracles.nextafter(x, y), [x, y])


@pytest.mark.parametrize("dtype", FLOAT8S)
@pytest.mark.parametrize("target", [np.inf, -np.inf, np.nan, -0.0, 1.1])
def test_float8_toward_a_number(dtype, target, native):
    x = every_value(dtype)
    finite = np.clip(target, -448, 448) if dtype == "float8_e4m3fn" else target
    expected = oracles.nextafter(x, array(finite, dtype))
    assert_identical(pn.nextafter(tensor(x), target), expected, [x])
    assert_identical(pn.nextafter(tensor(x), tensor(target, "float32")), expected, [x])
