"""Random sequences of autograd actions, on our functions and on their formulas in stock operators.

Its arguments are the number of seeds, and perhaps the first. The backend is that of the
environment, so that a sequence can open the process's first block. It prints each case before it
runs it, so that a crash names its cause.
"""

import dataclasses
import functools
import gc
import random
import sys

import numpy as np
import paddle
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn
from paddle_numerics._core import backend
from tests.elementwise.table import TABLE
from tests.logits.losses import LOGITS_AND_LOSSES, LOGSUMEXP, SMOOTHED
from tests.logits.table import LOGIT_TABLE
from tests.support.peak_memory import held_bytes

FUNCTIONS = [row for row in (*TABLE, *LOGIT_TABLE, LOGSUMEXP, SMOOTHED) if row.formula]
SHAPES = [
    *[[(2, 3)] * 2, [(2, 3), (3,)], [(1, 3), (2, 3)]] * 3,
    [(0, 3)] * 2,
    [(2, 0, 3), (3,)],
    [(2, 1, 1, 1, 1, 1, 3)] * 2,
    [(1, 2, 1, 1, 1, 1, 1, 1, 3), (1, 3)],
]


def on_matrices(formula):
    """Many stock operators stop at rank 6. Their classes are last."""

    def call(*operands):
        if max(x.ndim for x in operands) <= 6:
            return formula(*operands)
        rows = np.broadcast_shapes(*(x.shape[:-1] for x in operands))
        return formula(*(x.reshape([-1, 3]) for x in operands)).reshape([*rows, -1])

    return call


def variant(name, pick):
    """A function with some options, its formula, and how many operands they take."""
    options = pick([{}, {"temperature": 0.7}, {"temperature": 2, "dtype": "float64"}])
    scale = paddle.full([], 1 / options.get("temperature", 1), "float64")
    if name == "log_prob_from_logits":
        with_entropy = pick([True, False])

        def ours(x):
            label = paddle.full([*x.shape[:-1], 1], 2, "int64")
            found = pn.log_prob_from_logits(x, label, return_entropy=with_entropy, **options)
            return found[0] + found[1].reshape(found[0].shape) if with_entropy else found

        def formula(x):
            logs, entropy = (op.formula(paddle, x * scale) for op in LOGIT_TABLE[:2])
            picked = (logs * paddle.to_tensor([0, 0, 1], "float64")).sum(-1, keepdim=True)
            return picked + entropy if with_entropy else picked

        return ours, formula, 1
    op = next(op for op in FUNCTIONS if op.name == name)
    if op not in LOGITS_AND_LOSSES:
        return (
            lambda *operands: op(*op.into_domain(*operands)),
            lambda *operands: op.formula(paddle, *op.into_domain(*operands)),
            op.arity,
        )
    weight = {"weight": pick([0.5, 0.1])} if "js" in name else {}

    def formula(*operands):
        return op.formula(paddle, *(x * scale for x in operands), **weight)

    return functools.partial(op, **options, **weight), formula, op.arity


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
        shapes = self.random.choice(SHAPES)
        needs = self.random.choice([[True, True], [True, False], [False, True]])
        needs[0] |= arity == 1
        self.operands = [
            paddle.to_tensor(values.uniform(0.5, 2, shape), stop_gradient=not need)
            for shape, need in zip(shapes[:arity], needs, strict=False)
        ]
        self.weight = paddle.to_tensor(values.uniform(0.5, 2), "float64", stop_gradient=False)
        self.leaves = [x for x in (*self.operands, self.weight) if not x.stop_gradient]
        self.losses, self.inner = [], []

    def call(self, way, operands):
        if way == "no_grad":
            with paddle.no_grad():
                return self.function(*operands)
        if way == "packed":
            with paddle.autograd.saved_tensors_hooks(lambda x: x.numpy(), paddle.to_tensor):
                return self.function(*operands)
        if way in ("reentrant", "recompute"):
            options = {"use_reentrant": way == "reentrant", "preserve_rng_state": False}
            return recompute(lambda *z: self.function(*z) * z[-1].sum(), *operands, **options)
        if way == "block":

            def with_a_block(*z):
                before = self.function(*z)
                with pn.backend(name):
                    return before * self.function(*z)

            name, options = (
                self.random.choice(["native", "portable"]),
                {"preserve_rng_state": False},
            )
            return recompute(with_a_block, *operands, use_reentrant=False, **options)
        return self.function(*operands)

    def forward(self):
        pick = self.random.choice
        way = pick(["plain"] * 4 + ["no_grad", "packed", "reentrant", "recompute", "block"])
        operands = [pick([x, x * 1.5]) for x in self.operands]
        inner = [x for x in operands if not x.is_leaf]
        if inner and pick([True, False]):
            inner[0].register_hook(lambda g: g * 3)
        result = self.call(way, operands)
        if way not in ("reentrant", "recompute", "block"):  # which would repeat it without history
            self.inner += inner
        if not result.stop_gradient and pick([True, False, False]):
            result.register_hook(lambda g: None if g is None else g * 2)
        use = pick(
            ["as it is", "square", "square", "in place", "discard", "unused", "twice", "back"]
        )
        if use == "square":
            result = result * result
        elif use == "in place" and way != "reentrant":
            result = result.scale_(0.5)
        elif use == "discard":
            result = paddle.where(result > 0.1, result, paddle.zeros_like(result))
        elif use == "twice" and way != "reentrant":
            result = result + self.call(
                "plain", [x * paddle.exp(-0.1 * result.sum().tanh()) for x in operands]
            )
        elif use == "back" and way == "plain" and not operands[0].is_leaf:
            # The gradient would need the operand as it was, so this one is only dropped.
            operands[0].add_(result.sum())
            return [operands[0]]
        elif use == "unused":  # the result is in the graph, but gets no gradient
            result = recompute(
                lambda h, w: w * (h > -99).astype(w.dtype),
                *(result, self.weight * 1),
                preserve_rng_state=False,
            )
        loss = Loss((result * self.weight).sum(), single_use=way == "reentrant" or use == "unused")
        if way == "plain" and use != "unused" and not operands[0].is_leaf:
            loss.operand = operands[0]
        loss.whole_passes = way in ("recompute", "block")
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
        frozen = [x for x in self.leaves if all(x is not each for each in inputs)]
        frozen = frozen if self.random.random() < 0.5 else []
        for x in frozen:
            x.stop_gradient = True
        found = paddle.grad(loss.value, inputs, create_graph=create_graph, allow_unused=True)
        for x in frozen:
            x.stop_gradient = False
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
        if self.inner and self.random.random() < 0.15:
            cut = self.inner.pop(self.random.randrange(len(self.inner)))
            for each in self.losses:
                each.operand = None if each.operand is cut else each.operand
            return "detach_", 0, lambda: [cut.detach_()]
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


def trace_and_leak(*arguments, **options):
    before = held_bytes()
    trace = list(Session(*arguments, **options).trace())
    # After a `grad` that has raised, Paddle keeps its graph until the next one.
    x = paddle.to_tensor(1.0, stop_gradient=False)
    paddle.grad(x * x, x)
    del x
    return trace, held_bytes() - before


def compare(name, seed):
    function, plain, arity = variant(name, random.Random(seed).choice)
    backend._any_block_entered = False
    into_domain = next((op.into_domain for op in TABLE if op.name == name), lambda *each: each)

    def formula(*operands):
        # As one operator does, this keeps its operand. And it ends in a subtraction, which unlike
        # some stock operators does not crash where the result gets no gradient.
        zero = (into_domain(*operands)[0] * paddle.zeros([], "float64")).sum()
        return on_matrices(plain)(*operands) - zero

    traces, leaks = zip(
        trace_and_leak(function, arity, seed),
        trace_and_leak(formula, arity, seed),
        trace_and_leak(formula, arity, seed, always_retain=True),
        strict=True,
    )
    # Some actions leak whatever the operators are.
    assert leaks[0] <= 0 or leaks[1] > 0, f"{name}, seed {seed}: {leaks[0]} bytes were kept"
    for (step, order, ours), (*_, stock), (*_, retained) in zip(*traces, strict=False):
        story = f"{name}, seed {seed}, {step} in {[each[0] for each in traces[0]]}: {ours}, {stock}"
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
    names = [*(op.name for op in FUNCTIONS), "log_prob_from_logits"]
    count, first = int(sys.argv[1]), int([*sys.argv, 0][2])
    gc.freeze()  # or each collection would visit all of Paddle
    for seed in range(first, first + count):
        print(names[seed % len(names)], seed, flush=True)
        compare(names[seed % len(names)], seed)
