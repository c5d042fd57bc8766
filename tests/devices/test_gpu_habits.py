"""What our functions meet on a GPU: coarse logarithms, mixed precision, and pinned memory."""

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..elementwise.table import each_binary, each_differentiable, each_float, each_operator
from ..logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
from ..logits.table import each_of_logits
from ..support.arrays import FLOAT8S, array, assert_identical, finfo, numpy, tensor, wide
from ..support.gpu_habits import autocast, pretend_place
from ..support.modes import dynamic, dynamic_and_static

each_level = pytest.mark.parametrize("level", ["O1", "O2", "OD"])


@pytest.mark.device
@each_differentiable
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@dynamic_and_static
def test_values_do_not_lean_on_the_cpus_logarithms(op, dtype, run):
    operands = op.hard(dtype, 300)
    paddle.set_device("gpu")
    with pn.backend("portable"):
        assert paddle.log(paddle.ones([1])).item() != 0
        assert paddle.log1p(paddle.to_tensor(1e-20, "float64")).item() == 0
        op.check(run(op, operands), operands, "portable")


def log_prob_and_entropy(x, label):
    picked, entropy = pn.log_prob_from_logits(x, label, return_entropy=True, temperature=0.7)
    return paddle.concat([picked, entropy.unsqueeze(-1)], -1)


@each_differentiable
@each_level
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_autocast_changes_no_value_and_no_derivative(op, level, dtype, path):
    def everything():
        tensors = [tensor(x, grad=True) for x in op.ordinary(dtype, (2, 3), (3,))]
        result = op(*tensors)
        firsts = paddle.grad(result, tensors, create_graph=True)
        return [result, *paddle.grad(result, tensors), *firsts], firsts, tensors

    expected, firsts, tensors = everything()
    expected += paddle.grad(firsts, tensors)
    with autocast(level):
        half, single = paddle.ones([1], "bfloat16"), paddle.ones([1], "float32")
        assert (
            half.sum().dtype != half.dtype or (single @ single).dtype != single.dtype
        )  # It is on.
        found, firsts, tensors = everything()
    for a, b in zip(found + paddle.grad(firsts, tensors), expected, strict=True):
        assert_identical(a, numpy(b))


@each_level
def test_in_place_under_autocast(level, path):
    x = tensor([2.0], "bfloat16", grad=True).clone()
    with autocast(level):
        pn.xlogy_(x, tensor([0.5], "bfloat16", grad=True))
    assert_identical(x, array([2 * np.log(0.5)], "bfloat16"))


@each_operator
def test_a_call_leaves_the_state_of_amp_alone(op, path):
    state = paddle.amp.auto_cast.__globals__["amp_global_state"]
    with autocast("O1"):
        before = dict(vars(state()))
        op(*[tensor([2.0], "float32", grad=True), 0.5][: op.arity])
        assert paddle.amp.is_autocast_enabled()
    assert vars(state()) == before
    assert before["amp_dtype"] == "bfloat16"


@pytest.mark.slow
@each_operator
@each_float
def test_finite_input_with_a_finite_result_is_quiet(op, dtype, path, checking_nan_and_inf):
    zeros = [array([0, 0, 0, 0.5], dtype), array([0, -2, 0.5, 0.5], dtype)]
    operands = [np.concatenate(pair) for pair in zip(op.hard(dtype, 300), zeros, strict=False)]
    with np.errstate(all="ignore"):
        truth = [wide(x) for x in operands]
        sizes = [*truth, op.oracle(*truth) if op.bounds else wide(op.oracle(*operands))]
        finite = (
            np.abs(sizes[: None if op.name != "ulp_distance" else -1]) <= float(finfo(dtype).max)
        ).all(0)
        if op.derivatives:
            slopes = np.abs(op.derivatives(*truth)[: op.arity])
            smooth = finite & (slopes < float(finfo(dtype).max) / 2).all(0)
    assert finite.sum() > 1000
    checking_nan_and_inf(True)
    with pytest.raises(RuntimeError, match="NAN or INF"):
        paddle.ones([1]) / paddle.zeros([1])
    op(*(tensor(x[finite], grad=True) for x in operands))
    if op.derivatives:
        dynamic(op, [x[smooth] for x in operands], array(np.ones(smooth.sum()), dtype))


def test_rounding_a_0d_tensor_is_quiet(path, checking_nan_and_inf):
    checking_nan_and_inf(True)
    for value in (0.1, 0.5):
        assert pn.nextafter(tensor([0.0], "bfloat16"), tensor(value, "float64")).item() > 0


@pytest.fixture
def forbid_traffic(monkeypatch):
    def forbid():
        def fail(*_, **__):
            raise AssertionError("a copy between the host and the device")

        for name in ("item", "numpy", "tolist", "__bool__", "__float__", "__int__", "__index__"):
            monkeypatch.setattr(paddle.Tensor, name, fail)
        for name in ("to_tensor", "tensor"):
            monkeypatch.setattr(paddle, name, fail, raising=False)

    return forbid


@each_operator
@each_float
def test_nothing_is_copied_to_or_from_the_host(op, dtype, path, forbid_traffic):
    x = tensor([0.5, 2], dtype, grad=True)
    others = [tensor([1, 3], dtype, grad=True), 0.3, tensor(0.3, "float64")]
    forbid_traffic()
    for other in others:
        result = op(*[x, other][: op.arity])
        assert result.stop_gradient == (not op.bounds)
        if op.bounds:
            paddle.grad(result, x, create_graph=True)


@each_of_logits
@each_float
@pytest.mark.parametrize("shape", [(2, 3), (70, 600)], ids=["whole", "in pieces"])
def test_nor_for_logits(op, dtype, shape, path, forbid_traffic):
    tensors = [tensor(x, grad=True) for x in op.ordinary(dtype, shape)]
    forbid_traffic()
    for options in ({}, {"temperature": 0.7, "dtype": "float64"}):
        for create_graph in (False, True):
            gradients = paddle.grad(op(*tensors, **options), tensors, create_graph=create_graph)
            assert all(each.shape == list(shape) for each in gradients)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_nor_for_float8(dtype, native, forbid_traffic):
    x, others = tensor([0.5, 2], dtype), [np.inf, np.nan, tensor(0.3, "float64")]
    forbid_traffic()
    assert all(pn.nextafter(x, other).dtype == x.dtype for other in others)


@pytest.mark.device
@each_binary
@pytest.mark.parametrize("which", [0, 1])
def test_a_batch_in_pinned_memory_is_taken(op, which, path, monkeypatch):
    operands = op.ordinary("float32", (3,))
    tensors = [tensor(x, grad=True) for x in operands]
    pretend_place(monkeypatch, tensors[which], "Place(gpu_pinned)")
    result = op(*tensors)
    op.check(result, operands, path)
    if op.derivatives:
        assert paddle.grad(result, tensors[which])[0].shape == [3]


@pytest.mark.device
@each_of_logits
@pytest.mark.parametrize("which", [0, -1])
def test_logits_in_pinned_memory_are_taken(op, which, path, monkeypatch):
    operands = op.ordinary("float32", (2, 3))
    tensors, g = [tensor(x, grad=True) for x in operands], op.incoming(operands)
    pretend_place(monkeypatch, tensors[which], "Place(gpu_pinned)")
    result = op(*tensors)
    op.check([result, *paddle.grad(result, tensors, tensor(g))], operands, g, path)


@pytest.mark.device
@pytest.mark.parametrize("which", [0, 1], ids=["logits", "labels"])
def test_logits_or_labels_in_pinned_memory_are_taken(which, path, monkeypatch):
    (x,) = LOG_SOFTMAX.ordinary("float32", (4, 5))
    labels = some_labels(x, 2)
    tensors, g = [tensor(x, grad=True), paddle.to_tensor(labels)], incoming_for(x, labels, True)
    pretend_place(monkeypatch, tensors[which], "Place(gpu_pinned)")
    result = log_prob_and_entropy(*tensors)
    results = [result, *paddle.grad(result, tensors[0], tensor(g))]
    check_log_probs(list(map(numpy, results)), x, labels, g, path, 0.7)
