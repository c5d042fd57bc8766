"""A GPU user's first call, as written: the plug-in device plays the GPU."""

import json
import re

import pytest

from ..support.processes import finish

pytestmark = pytest.mark.slow

STEP = """
from scipy import special
rng = np.random.default_rng(0)
arrays = [rng.integers(-4, 5, shape) / 4 for shape in ((6, 3), (3, 700))]
hidden, weight = (paddle.to_tensor(x, "float32", stop_gradient=False) for x in arrays)
labels = np.array([0, 699, -100, 5, 5, 17])
with paddle.amp.auto_cast(dtype="bfloat16"):
    loss = pn.cross_entropy_from_logits(pn.LinearLogits(hidden, weight), paddle.to_tensor(labels))
loss.sum().backward()
logs, counts = special.log_softmax(arrays[0] @ arrays[1], -1), labels >= 0
slope = (np.exp(logs) - (labels[:, None] == np.arange(700))) * counts[:, None]
np.testing.assert_allclose(loss.numpy(), -logs[range(6), labels] * counts, 1e-5)
np.testing.assert_allclose(weight.grad.numpy(), arrays[0].T @ slope, 0, 2**-7)
print(weight.grad.place, path())
"""


def test_a_training_step_is_native_after_one_check(wheel):
    assert wheel.use("pn.entr(paddle.ones([1], device='cpu'))") == ([], [], 0)
    assert wheel.use(STEP, FLAGS_check_nan_inf=1) == (["Place(gpu:0)", "native"], [], 1)
    assert wheel.use(STEP) == (["Place(gpu:0)", "native"], [], 0)
    assert re.search(r"gpu:0: +native \(the wheel's kernels.*passed", wheel.command("info").stdout)
    assert wheel.take_events() == ["self-check"]


def test_the_check_refuses_each_planted_fault(wheel):
    printed = finish(wheel.start("-m", "tests.stand_in.planted")).stdout
    report = json.loads(printed.splitlines()[-1])
    assert len(report) >= 30
    assert [title for title, complaints in report.items() if not complaints] == []
