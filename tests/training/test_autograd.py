"""Ordinary training code. What could crash runs in a process of its own."""

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn
from paddle_numerics._compat import hooks

from ..elementwise.table import each_differentiable
from ..logits.losses import LOGITS_AND_LOSSES
from ..support.arrays import assert_close, tensor, wide
from ..support.modes import dynamic, dynamic_and_static
from ..support.peak_memory import held_bytes
from ..support.processes import run, run_code

each_backend = pytest.mark.parametrize("backend", ["native", "portable"])


@each_backend
@pytest.mark.parametrize(
    "seeds", [(300, 0), pytest.param((700, 300), marks=pytest.mark.exhaustive)]
)
def test_random_sequences_agree_with_stock_operators(backend, seeds):
    run("-m", "tests.programs.autograd_sequences", *seeds, PADDLE_NUMERICS_BACKEND=backend)


@pytest.mark.parametrize("backend", ["native", pytest.param("portable", marks=pytest.mark.slow)])
def test_what_used_to_end_the_process(backend):
    run("-m", "tests.programs.training", PADDLE_NUMERICS_BACKEND=backend)


@each_backend
@pytest.mark.slow
def test_memory_stays_flat(backend):
    run("-m", "tests.programs.memory", PADDLE_NUMERICS_BACKEND=backend)


def test_a_native_call_exposes_no_symbols_for_other_libraries_to_trip_on():
    run_code("""
    import ctypes
    with pn.backend("native"):
        pn.entr(paddle.ones([1]))
    for symbol in ("pn_set_cuda_entry", "pn_cpu_run", "_ZNK6paddle6Tensor5dtypeEv"):
        assert not hasattr(ctypes.CDLL(None), symbol), symbol
    """)


@pytest.mark.peers
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_another_framework_is_imported_after_a_native_call(library):
    run_code(f"""
    with pn.backend("native"):
        pn.entr(paddle.ones([1]))
        import {library} as other
        assert float(other.ones(2).sum()) == 2
        assert pn.entr(paddle.ones([1])).item() == 0
    """)


def packed(function, *operands):
    with paddle.autograd.saved_tensors_hooks(lambda x: x.numpy(), paddle.to_tensor):
        return function(*operands)


def recomputed(function, *operands):
    return recompute(function, *operands, use_reentrant=False, preserve_rng_state=False)


@each_differentiable
@pytest.mark.parametrize("call", [packed, recomputed])
def test_second_order_where_saved_tensors_are_put_away(op, call, path):
    operands = op.ordinary("float64", (3,))
    *constants, y = [tensor(x, grad=x is operands[-1]) for x in operands]
    (first,) = paddle.grad(call(lambda y: op(*constants, y), y), y, create_graph=True)
    curvature = op.derivatives(*map(wide, operands))[2 * op.arity]
    assert_close(paddle.grad(first, y)[0], curvature, 8)


@each_differentiable
@pytest.mark.parametrize(("forward", "backward"), [("portable", "auto"), ("auto", "portable")])
def test_recompute_keeps_the_backend_of_the_first_call(op, forward, backward):
    operands = op.ordinary("float64", (3,))
    tensors = [tensor(x, grad=True) for x in operands]

    def block(*tensors):
        with pn.backend(backward):
            inner = op(*tensors)
        return op(*tensors) * inner

    with pn.backend(forward):
        loss = recomputed(block, *tensors).sum()
    with pn.backend(backward):
        loss.backward(retain_graph=True)
        loss.backward()
    truth = [wide(x) for x in operands]
    expected = 4 * op.oracle(*truth) * op.derivatives(*truth)[0]
    np.testing.assert_allclose(tensors[0].grad.numpy(), expected.astype(float), 1e-12)


@each_differentiable
def test_a_penalty_after_the_main_backward(op, path):
    operands = op.ordinary("float64", (3,))
    tensors = [tensor(x, grad=True) for x in operands]
    loss = op(*tensors).sum()
    penalties = [paddle.grad(loss, tensors[-1], create_graph=True)[0].sum() for _ in range(2)]
    loss.backward()
    for penalty in penalties:
        penalty.backward()
    derivatives = op.derivatives(*map(wide, operands))
    expected = derivatives[op.arity - 1] + 2 * derivatives[2 * op.arity]
    np.testing.assert_allclose(tensors[-1].grad.numpy(), expected.astype(float), 1e-12)


@each_differentiable
def test_a_change_before_create_graph_is_an_error(op, path):
    leaves = [tensor(x, grad=True) for x in op.ordinary("float16", (3,))]
    tensors = [x.clone() for x in leaves]
    result = op(*tensors)
    paddle.assign(paddle.ones([3], "float16"), tensors[0].detach())
    with pytest.raises((RuntimeError, OSError), match="inplace"):
        paddle.grad(result, leaves, create_graph=True)


@dynamic_and_static
@pytest.mark.parametrize(
    ("name", "x", "y", "g", "expected"),
    [
        ("xlogy", 0.5, 0, 0, 0),
        ("xlogy", 1e34, 1e34, 65536, 65536),
        ("xlogy", 1, 2**-140, 2**-20, 2**120),
        ("kl_div", 1, 1e34, 65536, 65536),
        ("rel_entr", 1e34, 1e34, 65536, -65536),
        ("rel_entr", 1e-37, 1e-37, 1e-7, -1e-7),
    ],
)
def test_a_gradient_in_range_is_right(name, x, y, g, expected, run, path):
    x, y, g = np.float32([[x], [y], [g]])
    assert_close(run(getattr(pn, name), [x, y], g)[2], wide([expected]), 2)


def test_a_second_derivative_in_range_is_right(path):
    def slope(z):
        return paddle.grad(pn.xlogy(1, paddle.exp(z)), z, create_graph=True)[0]

    assert abs(dynamic(slope, [np.float32([-45])], np.float32([1]))[1]) < 1e-6


def test_a_penalty_on_empty_operands(path):
    run_code(f"""
    from tests.logits.table import LOGIT_TABLE
    from tests.elementwise.table import TABLE

    for op in (each for each in (*TABLE, *LOGIT_TABLE) if each.formula):
        for shapes in [([0, 4], [0, 4]), ([4], [0, 4]), ([2, 0, 4], [1, 4])]:
            operands = [paddle.ones(shape) for shape in shapes[: op.arity]]
            if all(x.size for x in operands):
                continue
            for x in operands:
                x.stop_gradient = False
            with pn.backend("{path}"):
                result = op(*operands)
            firsts = paddle.grad((result * result).sum(), operands, create_graph=True)
            sum((g * g).sum() for g in firsts).backward()
            for x, first in zip(operands, firsts):
                assert first.shape == x.shape and not first.numpy().any(), (op, shapes)
                assert x.grad.shape == x.shape and not x.grad.numpy().any(), (op, shapes)
    """)


@pytest.mark.parametrize("change", ["freeze", "freeze an inner one", "detach_"])
def test_the_history_of_the_forward_pass_counts(change, path):
    x, leaf = (tensor(np.float64([each]), grad=True) for each in (2, 4))
    y = leaf if change == "freeze" else leaf * 1
    result = pn.xlogy(x, y)
    if change == "detach_":
        y.detach_()
    else:
        y.stop_gradient = True
    (first,) = paddle.grad(result, x, create_graph=True)
    assert y.stop_gradient
    y.stop_gradient = change == "detach_"
    first.backward()
    assert leaf.grad.tolist() == [0.25]


def at_a_label(x):
    return pn.log_prob_from_logits(x, paddle.zeros([1], "int64"))


@pytest.mark.parametrize(
    "function",
    [pn.entr, at_a_label, *LOGITS_AND_LOSSES],
    ids=lambda f: getattr(f, "__name__", str(f)),
)
def test_a_result_added_to_its_operand_is_freed(function, path):
    x = tensor(np.ones(1000), grad=True)

    def step():
        h = x * 2
        h.add_(function(*[h] * getattr(function, "arity", 1)))

    step()
    before = held_bytes()
    step()
    assert held_bytes() == before


@pytest.mark.parametrize(("default", "other"), [("auto", "portable"), ("portable", "native")])
def test_the_first_block_of_a_process_is_inside_recompute(default, other):
    code = f"""
    from paddle.distributed.fleet.utils import recompute

    def function(x):
        before = pn.xlogy(x, x)
        with pn.backend("{other}"):
            return before + 3 * pn.entr(x)

    x = paddle.to_tensor([2.0], "float64", stop_gradient=False)
    loss = recompute(function, x, use_reentrant=False, preserve_rng_state=False)
    with pn.backend("{other}"):
        loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), -2 * (np.log(2) + 1), 1e-14)
    """
    run_code(code, PADDLE_NUMERICS_BACKEND=default)


def test_the_gradient_of_a_jvp_is_a_third_pass(path):
    x, g = (tensor(np.float64([each]), grad=True) for each in (2, 1))
    (vjp,) = paddle.grad(pn.entr(x), x, g, create_graph=True)
    (jvp,) = paddle.grad(vjp, g, create_graph=True)
    assert_close(jvp, -1 - np.log(wide([2])), 4)
    if path == "portable":
        assert paddle.grad(jvp, x)[0].tolist() == [-0.5]
    else:
        with pytest.raises(NotImplementedError, match="allow two backward passes"):
            paddle.grad(jvp, x)


def test_create_graph_keeps_the_graph():
    """Paddle's `backward` takes it from the release after 3.3 on."""

    def backward(retain_graph=False, create_graph=False):
        return hooks.is_last_backward()

    assert [backward(), backward(True), backward(False, True)] == [True, False, False]


@each_backend
def test_a_signal_during_backward_arrives_and_spoils_no_gradient(backend):
    run("-m", "tests.programs.interruptions", PADDLE_NUMERICS_BACKEND=backend)


def test_a_hook_still_answers_after_an_error_of_its_own():
    x, answers = tensor([1.0], grad=True), iter([None, tensor([3.0])])
    result = x.clone()
    hooks.add_hook(result, lambda _: next(answers) + 0)
    with pytest.raises(OSError, match="NoneType"):
        result.backward(retain_graph=True)
    result.backward()
    assert x.grad.tolist() == [3]
