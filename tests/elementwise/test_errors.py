"""Bad input gets a clear error."""

import inspect

import numpy as np
import paddle
import pytest

import paddle_numerics as pn

from ..support.arrays import FLOAT8S, INTEGERS, array, assert_identical, tensor
from ..support.modes import dynamic_and_static, static
from .table import each_binary, each_operator

NOT_OPERANDS = {
    "None": lambda: None,
    "str": lambda: "1",
    "list": lambda: [1.0, 2.0],
    "ndarray": lambda: np.ones(2, "f4"),
    "0-D ndarray": lambda: np.array(1.0),
    "NumPy str": lambda: np.str_("1"),
    "timedelta": lambda: np.timedelta64(1, "s"),
    "COO": lambda: paddle.ones([2, 2]).to_sparse_coo(2),
    "CSR": lambda: paddle.ones([2, 2]).to_sparse_csr(),
}


@each_operator
@pytest.mark.parametrize("kind", NOT_OPERANDS)
def test_what_is_no_operand(op, kind, path):
    for name in op.parameters:
        operands = [
            NOT_OPERANDS[kind]() if p == name else paddle.ones([2, 2]) for p in op.parameters
        ]
        with pytest.raises(TypeError, match=rf"{op.name}\(\): '{name}' must be a"):
            op(*operands)


@each_operator
def test_no_tensor_at_all(op):
    with pytest.raises(TypeError, match=rf"{op.name}\(\): '{op.parameters[0]}'.* must be a Tensor"):
        op(*[1.0] * op.arity)


@each_operator
def test_a_missing_operand(op):
    with pytest.raises(TypeError, match=rf"{op.name}\(\) missing .*'{op.parameters[-1]}'"):
        op(*[paddle.ones([1])] * (op.arity - 1))


@each_operator
def test_a_name_together_with_its_alias(op):
    x = paddle.ones([1])
    message = rf"{op.name}\(\) got both '{op.parameters[0]}' and its alias 'input'"
    with pytest.raises(TypeError, match=message):
        op(*[x] * op.arity, input=x)
    with pytest.raises(TypeError, match=message):
        op(**dict.fromkeys(op.parameters, x), input=x)


@each_operator
def test_dtypes_that_are_not_taken(op, path):
    taken = op.other_dtypes
    for dtype in {*INTEGERS, *FLOAT8S, "complex64", "complex128"} - set(taken):
        with pytest.raises(TypeError, match=rf"{op.name}\(\): '[xa]' has dtype {dtype};.*float64"):
            op(*[tensor([1], dtype)] * op.arity)


@each_operator
def test_uint16_is_not_taken_for_bfloat16(op, path):
    try:
        x = paddle.from_dlpack(np.ones(2, np.uint16))
    except NotImplementedError:  # Paddle 3.2 has no such import
        x = paddle.ones([2], "int16").view(paddle.base.core.DataType.UINT16)
    with pytest.raises(TypeError, match=r"'[xa]' has dtype uint16"):
        op(*[x] * op.arity)


def test_a_foreign_tensor_is_named_with_its_library():
    foreign = type("Tensor", (), {"__module__": "torch._tensor"})()
    with pytest.raises(TypeError, match=r"must be a Tensor or a number, not torch\.Tensor"):
        pn.xlogy(paddle.ones([1]), foreign)


@pytest.mark.parametrize("function", [pn.nextafter, pn.rel_entr])
def test_a_complex_number(function):
    with pytest.raises(TypeError, match="'y' is complex"):
        function(paddle.ones([1]), 1j)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_where_float8_is_not_taken(dtype):
    x = tensor([1], dtype)
    with pn.backend("portable"), pytest.raises(TypeError, match=rf"{dtype}.*backend\('native'\)"):
        pn.signbit(x)
    with pytest.raises(TypeError, match=f"'y' must be a {dtype} Tensor"):
        static(lambda x: pn.nextafter(x.astype(dtype), 1.0), [np.ones(1, "f4")])


@each_binary
def test_shapes_that_do_not_broadcast(op, path):
    x, y = paddle.ones([2, 3]), paddle.ones([4])
    with pytest.raises(ValueError, match=rf"{op.name}\(\): shapes \[2, 3\] and \[4\]"):
        op(x, y)
    with pytest.raises(ValueError, match=r"\[0\] and \[4\]"):
        op(paddle.ones([0]), y)


@each_binary
@dynamic_and_static
def test_shapes_that_turn_out_not_to_broadcast(op, run, path):
    if path == "portable" and not op.portable_in_graphs:
        op = pn.nextafter
    with pytest.raises(ValueError, match=r"(?s)\[2, 3\].*\[4\]"):
        run(op, [np.ones((2, 3), "f4"), np.ones(4, "f4")])


@pytest.mark.device
@each_binary
def test_operands_on_two_devices(op):
    x, y = paddle.ones([1]), paddle.ones([1], device="gpu")
    first, second, *_ = inspect.signature(getattr(pn, op.name)).parameters
    message = rf"'{first}' is on Place\(cpu\) and '{second}' is on Place\(gpu:0\)"
    with pytest.raises(ValueError, match=message):
        op(x, y)


@each_operator
def test_a_tensor_of_the_other_mode(op):
    outside = paddle.ones([1])
    with pytest.raises(TypeError, match=r"'[xa]' is a dynamic tensor"):
        static(lambda x: op(*[outside] * op.arity), [np.ones(1, "f4")])


@each_operator
def test_a_tensor_that_has_lost_its_data(op, path):
    x = paddle.ones([3])
    x._clear_data()
    with pytest.raises(RuntimeError, match=r"not initialized|holds no memory"):
        op(*[x] * op.arity)


@each_operator
def test_a_failed_call_leaves_out_alone(op, path):
    out = paddle.zeros([2])
    with pytest.raises(TypeError):
        op(*[None] * op.arity, out=out)
    assert_identical(out, array([0, 0], "float32"))
    with pytest.raises(TypeError, match=r"'out' must be a Tensor, not numpy\.ndarray"):
        op(*[out] * op.arity, out=np.zeros(2))
