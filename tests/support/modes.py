"""Runs a function of tensors on arrays, in each way that Paddle has."""

import numpy as np
import paddle
import pytest

from .arrays import from_storage, numpy, storage, tensor
from .cinn_front_end import BACKEND


def dynamic(function, operands, gradient=None, wanted=None):
    """The result; given a `gradient` to send back, also those of the first `wanted` operands."""
    tensors = [tensor(x, grad=gradient is not None) for x in operands]
    result = function(*tensors)
    if gradient is None:
        return numpy(result)
    result.backward(tensor(gradient))
    return numpy(result), *(numpy(x.grad) for x in tensors[:wanted])


def static(function, operands, gradient=None, wanted=None):
    arrays = list(operands) + [gradient] * (gradient is not None)
    feed = {f"input{i}": storage(np.array(x)) for i, x in enumerate(arrays)}
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            inputs = [
                paddle.static.data(name, [None if n > 1 else n for n in x.shape], x.dtype.name)
                for name, x in zip(feed, operands, strict=False)
            ]
            for x in inputs:
                x.stop_gradient = gradient is None
            results = [function(*inputs)]
            if gradient is not None:
                # Paddle 3.2 wants the same extents to be unknown as in the result.
                g = paddle.static.data([*feed][-1], results[0].shape, gradient.dtype.name)
                results += paddle.static.gradients(results, inputs[:wanted], [g])
            fetched = paddle.static.Executor().run(feed=feed, fetch_list=results)
    finally:
        paddle.disable_static()
    fetched = tuple(map(from_storage, fetched))
    return fetched[0] if gradient is None else fetched


def _compiled(function, full_graph):
    # Functions of their own, as to_static wants a fixed signature.
    def unary(x):
        return function(x)

    def binary(x, y):
        return function(x, y)

    def call(*tensors):
        chosen = unary if len(tensors) == 1 else binary
        return paddle.jit.to_static(chosen, full_graph=full_graph, backend=BACKEND[0])(*tensors)

    return call


def ast(function, operands, gradient=None, wanted=None):
    return dynamic(_compiled(function, True), operands, gradient, wanted)


def sot(function, operands, gradient=None, wanted=None):
    # SOT caches by code object, and would reuse a graph that another test traced on another path.
    paddle.jit.sot.opcode_translator.executor.executor_cache.OpcodeExecutorCache().clear()
    return dynamic(_compiled(function, False), operands, gradient, wanted)


each_mode = pytest.mark.parametrize("run", [dynamic, static, ast, sot])
dynamic_and_static = pytest.mark.parametrize("run", [dynamic, static])
