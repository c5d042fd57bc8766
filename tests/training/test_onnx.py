"""Exports run in another process, because paddle2onnx aborts on an operator that it lacks."""

import numpy as np
import onnxruntime
import pytest

from ..elementwise.table import ROWS, each_differentiable
from ..logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from ..logits.losses import check_one_of_all_losses, inputs_of_all_losses
from ..logits.table import each_of_logits, hard_pairs, stacked
from ..support.arrays import assert_identical, special_grid
from ..support.processes import run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("onnx")]

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    run("-m", "tests.programs.export", folder)
    return folder


def infer(file, operands):
    session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
    return session.run(None, dict(zip("xy", operands, strict=False)))[0]


@each_differentiable
@each_dtype
@pytest.mark.parametrize("route", ["direct", "saved"])
def test_values(op, dtype, route, folder):
    for operands in (special_grid(dtype, op.arity), op.hard(dtype, 500)):
        op.check(infer(folder / f"{route}-{op}-{dtype}.onnx", operands), operands, "portable")


@each_of_logits
@pytest.mark.parametrize(
    ("route", "dtype"), [("direct", "float32"), ("direct", "float64"), ("saved", "float32")]
)
def test_logits(op, route, dtype, folder):
    for pair in hard_pairs(dtype, 10).values():
        operands = pair[: op.arity]
        result = infer(folder / f"{route}-{op}-{dtype}.onnx", operands)
        op.check([result.reshape(-1)], operands, op.incoming(operands), "portable")


@pytest.mark.parametrize("route", ["direct", "saved"])
def test_labels_and_a_temperature(route, folder):
    (x,) = stacked(LOG_SOFTMAX, "float32", 10)
    labels = some_labels(x, 3)
    result = infer(folder / f"{route}-labels.onnx", [x, labels])
    check_log_probs([result], x, labels, incoming_for(x, labels, True), "portable", 0.7)


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("route", ["direct", "saved"])
def test_losses_and_a_row_mask(index, route, folder):
    result = infer(folder / f"{route}-losses.onnx", inputs_of_all_losses())
    check_one_of_all_losses(index, [result[:, [index]]], "portable")


@each_dtype
def test_numbers_and_broadcasting(dtype, folder):
    x = np.array([0, -0.0, 1, 3], dtype)
    result = infer(folder / f"direct-number-{dtype}.onnx", [x])
    ROWS["xlogy"].check(result, [x, np.array(0.1, dtype)], "portable")
    result = infer(folder / f"direct-outer-{dtype}.onnx", [x])
    ROWS["xlogy"].check(result, [x[:, None], x], "portable")


@each_dtype
def test_signbit_but_for_the_sign_of_a_nan(dtype, folder):
    (x,) = special_grid(dtype, 1)
    assert_identical(
        infer(folder / f"direct-signbit-{dtype}.onnx", [x]), np.signbit(x) & ~np.isnan(x)
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nextafter", "nextafter() cannot be exported to ONNX"),
        ("spacing", "spacing() cannot be exported to ONNX"),
        ("ulp_distance", "ulp_distance() has no portable form"),
        ("native", "cannot be exported to ONNX"),
    ],
)
def test_what_cannot_be_exported_is_refused(name, message, folder):
    assert message in (folder / f"{name}.error").read_text()
    assert not (folder / f"{name}.onnx").exists()
