"""Checks that the CUDA kernels follow Paddle to a second stream, and into a CUDA graph."""

from collections.abc import Iterator

import paddle
from paddle.device.cuda.graphs import CUDAGraph

from .like_the_cpu import everyday, numbers_of, results_of
from .report import OF_STREAMS
from .tensors import tensor_of

_SLOW_STEPS = 100  # Each moves 128 MiB, which takes a GPU longer than Python takes to queue it.


def _inputs(seed: int, dtype: str) -> list[paddle.Tensor]:
    """y is broadcast, so that its gradient needs a workspace."""
    x, y, g = everyday(seed)
    return [tensor_of(each, dtype).detach() for each in (x, y[0], g)]


def _results(x: paddle.Tensor, y: paddle.Tensor, g: paddle.Tensor) -> list[paddle.Tensor]:
    operands = [x.detach(), y.detach()]
    for operand in operands:
        operand.stop_gradient = False
    return results_of("xlogy", operands, g)


def _numbers(tensors: list[paddle.Tensor]) -> list[bytes]:
    paddle.device.synchronize()
    return list(map(numbers_of, tensors))


def _overwrite(targets: list[paddle.Tensor], sources: list[paddle.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        paddle.assign(source, target)


def on_a_second_stream(dtype: str) -> Iterator[str]:
    inputs, later = _inputs(0, dtype), _inputs(1, dtype)
    expected = _numbers(_results(*later))
    with paddle.device.stream_guard(paddle.device.Stream()):
        # The inputs arrive behind slow work, so a kernel on any other stream reads the old ones.
        # That work is no matmul, which would stay on the first stream.
        slow = paddle.ones([2**24])
        for _ in range(_SLOW_STEPS):
            slow.add_(slow)
        _overwrite(inputs, later)
        results = _results(*inputs)
    # Reading bfloat16 takes a cast, and Tensor.numpy() waits only for the first stream.
    if _numbers(results) != expected:
        yield "the results differ from those on the first stream"


def in_a_graph(dtype: str) -> Iterator[str]:
    inputs, later = _inputs(0, dtype), _inputs(1, dtype)
    expected = _numbers(_results(*later))
    graph = CUDAGraph()
    graph.capture_begin()
    _results(*inputs)  # freed at once, and still written by each replay
    results = _results(*inputs)
    graph.capture_end()

    # They take any memory that the capture has given back to the ordinary pool.
    bystanders = [paddle.ones([2**size], "int32") for size in range(4, 17) for _ in range(8)]
    _overwrite(inputs, later)
    graph.replay()
    if _numbers(results) != expected:
        yield "a replay gives other results than a call"
    if any((each.numpy() != 1).any() for each in bystanders):
        yield "a replay writes into other tensors"
    graph.reset()


CHECKS = dict(zip(OF_STREAMS, (on_a_second_stream, in_a_graph), strict=True))
