"""Requires that training leaks nothing, and that a loss which is kept holds no operand."""

import paddle

import paddle_numerics as pn

from ..support.peak_memory import resident


def growth(step, count):
    for _ in range(count // 20):
        step()
    before = resident()
    for _ in range(count):
        step()
    return resident() - before


x, weight, large = paddle.rand([100]), paddle.rand([100]), paddle.rand([2**18])
weight.stop_gradient = large.stop_gradient = False
losses = []


def penalise():
    (slope,) = paddle.grad(pn.xlogy(x, weight) ** 2, weight, create_graph=True)
    slope.backward()


def stop_at_the_result():
    result = pn.xlogy(x, weight)
    paddle.grad(result * result, result, create_graph=True)


def keep_loss():
    losses.append((pn.entr(large * 2) ** 2).sum())
    losses[-1].backward()


assert growth(lambda: pn.xlogy(x, x), 50_000) < 2**20
assert growth(lambda: pn.xlogy(x, weight), 10_000) < 2**20
assert growth(lambda: pn.xlogy(x, weight).backward(), 10_000) < 2**20
assert growth(penalise, 10_000) < 2**20
assert growth(stop_at_the_result, 4000) < 2**20
assert growth(keep_loss, 100) < 20 * 2**20
