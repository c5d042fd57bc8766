"""`paddle.jit.to_static`. Values and gradients under it are also in the table-driven tests."""

import functools

import mpmath
import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.static import InputSpec

import paddle_numerics as pn

from ..elementwise.table import ROWS, each_differentiable, each_operator
from ..logits.table import each_of_logits
from ..support.arrays import assert_close, assert_identical, numpy, tensor, wide
from ..support.cinn_front_end import BACKEND
from ..support.modes import ast, dynamic, sot

each_compiler = pytest.mark.parametrize("run", [ast, sot])
each_front_end = pytest.mark.parametrize("full_graph", [True, False], ids=["ast", "sot"])


@pytest.fixture(autouse=True)
def _forget_graphs():
    OpcodeExecutorCache().clear()


def compiled(function, full_graph, **options):
    return paddle.jit.to_static(function, full_graph=full_graph, backend=BACKEND[0], **options)


@pytest.fixture
def graphs(monkeypatch):
    """The operators of each graph that to_static runs."""
    layer = paddle.jit.dy2static.pir_partial_program.PartialProgramLayer
    found = []

    def record(name):
        original = getattr(layer, name)

        def call(self, *args, **kwargs):
            found.append([op.name() for op in self._origin_main_program.global_block().ops])
            return original(self, *args, **kwargs)

        monkeypatch.setattr(layer, name, call)

    record("__call__")
    record("sot_call")
    return found


@each_operator
@each_front_end
def test_one_graph_holds_the_native_operator(op, full_graph, graphs, installed):
    function, arity = getattr(pn, op.name), op.arity

    def model(x, y):
        operands = [paddle.exp(x), y][:arity]
        return paddle.sin(function(*operands).astype("float32")) + x.xlogy(2.0)

    operands = ROWS["xlogy"].ordinary("float32", (2, 3), (3,))
    result = compiled(model, full_graph)(*map(tensor, operands))
    (graph,) = graphs
    own = op.name if op.since < "0.5.0" else "unary" if arity == 1 else "binary"
    assert {"pd_op.exp", f"custom_op.pn_{own}", "pd_op.sin", "custom_op.pn_xlogy"} <= set(graph)
    assert_identical(result, dynamic(model, operands))


@each_differentiable
@each_compiler
@pytest.mark.parametrize(
    "shapes", [[()], [(), (3,)], [(3,), ()], [(2, 1), (3,)], [(0, 3), (3,)]], ids=str
)
def test_shapes_forward_and_backward(op, run, shapes, path):
    operands = op.ordinary("float64", *shapes)
    g = np.ones(np.broadcast_shapes(*(x.shape for x in operands)))
    result, *gradients = run(getattr(pn, op.name), operands, g)
    op.check(result, operands, path)
    slopes = op.derivatives(*map(wide, operands))
    for x, gradient, slope in zip(operands, gradients, slopes, strict=False):
        assert gradient.shape == x.shape
        assert gradient.sum() == pytest.approx(float(slope.sum()), 1e-13)


@each_front_end
def test_unknown_extents(full_graph, path):
    def model(x, y):
        return pn.xlogy(x, y)

    specs = [InputSpec([None, None], "float64", stop_gradient=False), InputSpec([None], "float64")]
    function, op = compiled(model, full_graph, input_spec=specs), ROWS["xlogy"]
    for shapes in [[(2, 3), (3,)], [(4, 1), (5,)], [(6, 7), (1,)], [(3, 8), (8,)]]:
        operands = op.ordinary("float64", *shapes)
        shape = np.broadcast_shapes(*shapes)
        result, dx, dy = dynamic(function, operands, np.ones(shape))
        op.check(result, operands, path)
        fx, fy, *_ = op.derivatives(*operands)
        assert (dx.shape, dy.shape) == tuple(shapes)
        np.testing.assert_allclose([dx.sum(), dy.sum()], [fx.sum(), fy.sum()], 1e-13)


@each_front_end
def test_a_number_that_changes_between_calls(full_graph, path):
    def model(x, target):
        return pn.nextafter(x, target)

    function = compiled(model, full_graph)
    for target in [1, -1, 2, -3, 0, 0.5, -0.25, 1e-300]:
        assert_identical(function(tensor([0.0]), target), np.nextafter([0.0], target))


@each_front_end
@pytest.mark.parametrize("wanted", [0, 1])
def test_only_one_operand_needs_a_gradient(full_graph, wanted, path):
    def model(x, y):
        return pn.xlogy(x, y)

    tensors = [tensor([2.0], grad=wanted == 0), tensor([0.5], grad=wanted == 1)]
    compiled(model, full_graph)(*tensors).backward()
    assert_close(tensors[wanted].grad, wide([[np.log(0.5)], [4]][wanted]), 2)
    assert tensors[1 - wanted].grad is None


@each_compiler
def test_no_grad_and_operators_without_gradients(run, path):
    def model(x):
        with paddle.no_grad():
            frozen = pn.xlogy(x, x)
        return x * frozen + pn.nextafter(x, 9) + pn.spacing(x) + pn.signbit(x).astype(x.dtype)

    _, gradient = run(model, [np.array([2.0])], np.ones(1))
    assert_close(gradient, 2 * np.log(wide([2])), 2)


def test_a_block_argument_is_no_reference_into_its_block():
    """Without support/block_arguments.py, any test of a graph could crash."""
    program = paddle.static.Program()
    block = program.global_block()
    block.add_kwarg("gradient", paddle.pir.fake_value().type())
    assert block.kwargs()["gradient"] is not block.kwargs()["gradient"]


@each_front_end
def test_a_branch_on_a_tensor(full_graph, path):
    def model(x):
        if x.sum() > 1:
            return pn.xlogy(x, 2.0)
        return pn.entr(x)

    function = compiled(model, full_graph)
    for x, value, slope in [(3.0, 3 * np.log(2), np.log(2)), (0.5, np.log(2) / 2, np.log(2) - 1)]:
        results = dynamic(function, [np.array([x])], np.ones(1))
        np.testing.assert_allclose(results, [[value], [slope]], 1e-14)


@each_front_end
def test_a_loop_on_a_tensor(full_graph, path):
    def model(x):
        count, total = paddle.zeros([], "int32"), x
        while count < 2:
            total = pn.xlog1py(total, x)
            count = count + 1
        return total

    function, x, log = compiled(model, full_graph), np.array([3.0]), np.log(4)
    np.testing.assert_allclose(dynamic(function, [x]), [3 * log**2], 1e-14)
    if not full_graph:  # AST cannot differentiate this loop, even with Paddle's own operators in it
        np.testing.assert_allclose(
            dynamic(function, [x], np.ones(1))[1], [log**2 + 1.5 * log], 1e-14
        )


@pytest.mark.parametrize("run", [dynamic, ast, sot])
@pytest.mark.parametrize("reentrant", [True, False])
def test_recompute(run, reentrant, path):
    def block(x, y):
        return pn.xlogy(x * x, y) * x

    def model(x, y):
        return recompute(block, x, y, use_reentrant=reentrant, preserve_rng_state=False)

    x, y = np.array([0.0, 2]), np.array([0.0, 0.5])
    expected = [[0, 8 * np.log(0.5)], [0, 12 * np.log(0.5)], [0, 16]]
    np.testing.assert_allclose(run(model, [x, y], np.ones(2)), expected, 1e-14)


def test_a_call_from_code_that_sot_has_given_up_on(path):
    @paddle.jit.marker.force_dynamic
    def untraced(x):
        return next(pn.kl_div(z, 0.5) for z in [x])

    def model(x):
        return untraced(x.clone()).clone()

    x = np.array([0, 0.25], "f2")
    ROWS["kl_div"].check(sot(model, [x]), [x, np.float16(0.5)], path)


@each_differentiable
def test_second_order_inside_a_graph_is_right_or_raises(op, path):
    function = getattr(pn, op.name)

    def slope(y, weight):
        operands = op.into_domain(*[y * 2, y][: op.arity])
        return paddle.grad(function(*operands) * y * weight, y, create_graph=True)[0]

    run = functools.partial(ast, slope, [np.array([0.7]), np.array([2.0])], np.ones(1), wanted=1)
    if path == "native" or not BACKEND[0]:
        with pytest.raises(ValueError, match="has no grad op"):
            run()
        return

    def exact(y):
        return 2 * y * op.formula(mpmath, *op.into_domain(*[2 * y, y][: op.arity]))

    assert run()[1].item() == pytest.approx(float(mpmath.diff(exact, 0.7, 2)), 1e-12, 1e-12)


@each_of_logits
def test_second_order_of_logits_inside_a_graph_raises(op, path):
    function = getattr(pn, op.name)

    def slope(y, weight):
        operands = [y * y, y][: op.arity]
        return paddle.grad(function(*operands) * y * weight, y, create_graph=True)[0]

    with pytest.raises(ValueError, match="has no grad op"):
        ast(slope, [np.array([0.7, 0.1]), np.array([2.0, 1])], np.ones(2), wanted=0)


def test_the_compiler_breaks_operators_up_if_it_is_cinn():
    def model(x):
        return paddle.nn.functional.gelu(x)

    function, x = compiled(model, True), tensor([1.0], grad=True)
    function(x)
    program = function.get_concrete_program(x)[1].train_program.forward_program
    names = [op.name() for op in program.global_block().ops]
    assert ("pd_op.gelu" in names) == (BACKEND[0] is None), names


@each_front_end
def test_a_dynamic_tensor_from_outside_the_graph(full_graph, path):
    outside = [tensor([2.0], grad=True)]

    def model(y):
        return pn.xlogy(*outside, y)

    compiled(model, full_graph)(tensor([0.5])).backward()
    assert_close(outside[0].grad, np.log(wide([0.5])), 2)


def test_the_default_compiler_settings(path):
    def model(x, y):
        return pn.rel_entr(x, y)

    operands = [np.array([0.0, 0.3]), np.array([0.0, 0.31])]
    ROWS["rel_entr"].check(
        numpy(paddle.jit.to_static(model)(*map(tensor, operands))), operands, path
    )


def test_a_call_for_which_sot_leaves_its_graph_keeps_its_gradients(path):
    def model(x, y):
        x = x * 1
        pn.xlogy_(x, y)
        return x * 1

    x, y = np.array([0.0, 2]), np.array([0.0, 0.5])
    expected = [[0, 2 * np.log(0.5)], [0, np.log(0.5)], [0, 4]]
    np.testing.assert_allclose(sot(model, [x, y], np.ones(2)), expected, 1e-14)
