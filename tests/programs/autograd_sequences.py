"""Random sequences of autograd actions, on our functions and on their formulas in stock operators.

Its arguments are the backend and the number of seeds. It prints each case before it runs it, so
that a crash names its cause.
"""

import dataclasses
import functools
import random
import sys

import numpy as np
import paddle
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn
from tests.logit_table import LOGIT_TABLE
from tests.table import TABLE

FUNCTIONS = [row for row in (*TABLE, *LOGIT_TABLE) if row.formula]


@dataclasses.dataclass(eq=False)
class Loss:
    value: paddle.Tensor
    order: int = 0
    # Reentrant recompute is a PyLayer, which bears one plain backward whatever is inside it.
    single_use: bool = False
    # The other kind fails after a pass that has visited only some of the nodes inside it.
    whole_passes: bool = False
    operand: paddle.Tensor | None = None  # one that every formula saves, if it is no leaf


class Session:
    """Draws the same actions from a seed, whichever function it is given."""

    def __init__(self, function, arity, seed, *, always_retain=False):
        self.function, self.arity, self.always_retain = function, arity, always_retain
        self.random = random.Random(seed)
        values = np.random.default_rng(seed)
        shapes = self.random.choice([[(2, 3)] * 2, [(2, 3), (3,)], [(1, 3), (2, 3)]])
        needs = self.random.choice([[True, True], [True, False], [False, True]])
        needs[0] |= arity == 1
        self.operands = [
            paddle.to_tensor(values.uniform(0.5, 2, shape), stop_gradient=not need)
            for shape, need in zip(shapes[:arity], needs, strict=False)
        ]
        self.weight = paddle.to_tensor(values.uniform(0.5, 2), "float64", stop_gradient=False)
        self.leaves = [x for x in (*self.operands, self.weight) if not x.stop_gradient]
        self.losses = []

    def call(self, way, operands):
        if way == "no_grad":
            with paddle.no_grad():
                return self.function(*operands)
        if way == "packed":
            with paddle.autograd.saved_tensors_hooks(lambda x: x.numpy(), paddle.to_tensor):
                return self.function(*operands)
        if way in ("reentrant", "recompute"):
            options = {"use_reentrant": way == "reentrant", "preserve_rng_state": False}
            return recompute(lambda *z: self.function(*z) * z[-1].mean(), *operands, **options)
        return self.function(*operands)

    def forward(self):
        pick = self.random.choice
        way = pick(["plain"] * 4 + ["no_grad", "packed", "reentrant", "recompute"])
        operands = [pick([x, x * 1.5]) for x in self.operands]
        inner = [x for x in operands if not x.is_leaf]
        if inner and pick([True, False]):
            inner[0].register_hook(lambda g: g * 3)
        result = self.call(way, operands)
        if not result.stop_gradient and pick([True, False, False]):
            result.register_hook(lambda g: None if g is None else g * 2)
        use = pick(["as it is", "square", "square", "in place", "discard", "unused", "twice"])
        if use == "square":
            result = result * result
        elif use == "in place" and way != "reentrant":
            result = result.scale_(0.5)
        elif use == "discard":
            result = paddle.where(result > result.mean(), result, paddle.zeros_like(result))
        elif use == "twice" and way != "reentrant":
            result = result + self.call("plain", [x * paddle.exp(-result.mean()) for x in operands])
        elif use == "unused":  # the result is in the graph, but gets no gradient
            result = recompute(
                lambda h, w: w * (h > -99).astype(w.dtype),
                *(result, self.weight * 1),
                preserve_rng_state=False,
            )
        loss = Loss((result * self.weight).sum(), single_use=way == "reentrant" or use == "unused")
        if way == "plain" and use != "unused" and not operands[0].is_leaf:
            loss.operand = operands[0]
        loss.whole_passes = way == "recompute"
        self.losses.append(loss)
        return [loss.value]

    def backward(self, loss, retain):
        if loss.single_use:
            self.losses.remove(loss)
        loss.value.backward(retain_graph=not loss.single_use and (retain or self.always_retain))
        return [paddle.zeros_like(x) if x.grad is None else x.grad for x in self.leaves]

    def grad(self, loss, create_graph):
        inputs = self.random.sample(self.leaves, self.random.randint(1, len(self.leaves)))
        inputs = self.leaves if loss.whole_passes else inputs
        found = paddle.grad(loss.value, inputs, create_graph=create_graph, allow_unused=True)
        found = [x * 0 if g is None else g for x, g in zip(inputs, found, strict=True)]
        if create_graph and loss.order == 0:
            penalty = sum((g * g).sum() for g in found) * self.weight
            self.losses.append(Loss(penalty, order=1, single_use=loss.whole_passes))
            if loss.whole_passes:
                self.losses.remove(loss)
        return found

    def step(self):
        """The action's name, the order of the loss that it is on, and the action."""
        action = self.random.choice(["forward", "backward", "backward", "grad", "grad", "change"])
        if action == "forward" or not self.losses:
            return "forward", 0, self.forward
        loss, flag = self.random.choice(self.losses), self.random.random() < 0.6
        if action == "change" and loss.operand is not None:
            loss.operand.scale_(2.0)
            flag, self.losses = False, [loss]
        elif action == "grad" and not loss.single_use:
            return f"grad({flag=})", loss.order, functools.partial(self.grad, loss, flag)
        return f"{action}({flag=})", loss.order, functools.partial(self.backward, loss, flag)

    def trace(self):
        for _ in range(12):
            name, order, action = self.step()
            try:
                yield name, order, [x.numpy() for x in action()]
            except Exception as error:
                paddle.set_grad_enabled(True).__enter__()  # Paddle may leave it off
                yield name, order, f"raised: {error}"
                return


def compare(op, seed):
    def formula(*operands):
        # As one operator does, this keeps its operand. And it ends in a subtraction, which unlike
        # some stock operators does not crash where the result gets no gradient.
        zero = (operands[0] * paddle.zeros([], "float64")).sum()
        return op.formula(paddle, *operands) - zero

    sessions = [
        Session(op, op.arity, seed),
        Session(formula, op.arity, seed),
        Session(formula, op.arity, seed, always_retain=True),
    ]
    traces = [list(session.trace()) for session in sessions]
    for (name, order, ours), (*_, stock), (*_, retained) in zip(*traces, strict=False):
        story = f"{op}, seed {seed}, {name} in {[step[0] for step in traces[0]]}: {ours}, {stock}"
        if isinstance(stock, str) and not isinstance(ours, str):
            # A penalty may need a freed inner node of a formula, where one operator has none.
            assert order == 1, story
            stock = retained
            if isinstance(stock, str):
                return
        assert isinstance(ours, str) == isinstance(stock, str), story
        if not isinstance(ours, str):
            for a, b in zip(ours, stock, strict=True):
                np.testing.assert_allclose(a, b, 1e-9, 1e-11, err_msg=story)


if __name__ == "__main__":
    paddle.set_device("cpu")
    with pn.backend(sys.argv[1]):
        for seed in range(int(sys.argv[2])):
            op = FUNCTIONS[seed % len(FUNCTIONS)]
            print(op, seed, flush=True)
            compare(op, seed)
