"""Runs random training programs twice: with `paddle.matmul`, and with LinearLogits in its place.

Where the first run is right, the second must agree with it or raise an error that names
LinearLogits. Usage: python -m tests.programs.random_training FIRST_SEED LAST_SEED
"""

import collections
import contextlib
import random
import sys

import numpy as np
import paddle
from paddle.distributed.fleet.utils import recompute

import paddle_numerics as pn

from ..linear_logits.problems import CLASSES, FEATURES, ROWS, small_tiles
from ..support import block_arguments
from ..support.arrays import numpy, tensor
from ..support.gpu_habits import autocast


def product(hidden, weight):
    """A CPU has no product in a half type, so under auto_cast this rounds as one would."""
    if not paddle.amp.is_autocast_enabled() or paddle.get_device() != "cpu":
        return paddle.matmul(hidden, weight)
    with paddle.amp.auto_cast(False, dtype="bfloat16"):
        rounded = [x.astype("bfloat16").astype("float32") for x in (hidden, weight)]
        return paddle.matmul(*rounded).astype("bfloat16")


def cross_entropy(x, labels):
    return pn.cross_entropy_from_logits(x, labels)


def kl(x, other, mask):
    return pn.kl_from_logits(x, other, row_mask=mask, dtype="float32")


# What Paddle first traces under no_grad never gets a gradient again, with matmul too. So each grad
# mode has its own full graph. SOT's cache is for the whole process, so SOT never meets no_grad.
GRAPHS = {
    (function, full, has_grad): paddle.jit.to_static(function, full_graph=full, backend=None)
    for function in (cross_entropy, kl)
    for full, has_grad in ((False, True), (True, True), (True, False))
}


class Program:
    def __init__(self, seed, make_logits):
        self.random, self.make_logits = random.Random(seed), make_logits
        self.numbers = np.random.default_rng(seed)
        self.hiddens = [self.leaf(ROWS, FEATURES) for _ in range(2)]
        self.weights = [self.leaf(FEATURES, CLASSES) for _ in range(2)]
        self.logits, self.losses, self.seen, self.steps = [], [], [], []

    def leaf(self, *shape):
        return tensor(self.numbers.integers(-6, 7, shape) / 4, "float32", grad=True)

    def chance(self, share):
        return self.random.random() < share

    def note(self, *step):
        self.steps.append(step)
        return step[-1]

    def grad_mode(self):
        return paddle.set_grad_enabled(self.note("grad", self.chance(0.8)))

    def make(self):
        hidden, weight = self.random.choice(self.hiddens), self.random.choice(self.weights)
        precision = (
            autocast("O1") if self.note("amp", self.chance(0.2)) else contextlib.nullcontext()
        )
        with self.grad_mode():
            hidden = hidden * 1 if self.chance(0.5) else hidden
            with precision:
                self.logits.append(self.make_logits(hidden, weight))

    def call(self):
        x, other = self.random.choices(self.logits, k=2)
        is_real = self.numbers.random(ROWS) < self.random.choice([0, 0.6, 0.6, 1])
        labels = tensor(np.where(is_real, self.numbers.integers(CLASSES, size=ROWS), -100))
        function, arguments = self.random.choice(
            [
                (cross_entropy, (x, labels)),
                (kl, (x, other, tensor(is_real))),
                (lambda x: pn.topk_from_logits(x, 3, temperature=2)[0], (x,)),
                (lambda x, y: pn.logsumexp(x, -1, exclude=y, dtype="float32"), (x, labels)),
            ]
        )
        way = self.note(
            function.__name__, self.random.choice([*["plain"] * 6, "graph", "recompute"])
        )
        kind, scale = self.chance(0.5), self.leaf()
        with self.grad_mode():
            graph = GRAPHS.get((function, kind, paddle.is_grad_enabled()))
            if way == "graph" and graph and paddle.get_device() == "cpu":
                result = graph(*arguments)
            elif way == "recompute":
                scale.stop_gradient = self.chance(0.3)
                scaled = lambda scale, *given: function(*given) * scale  # noqa: E731
                result = recompute(scaled, scale, *arguments, use_reentrant=kind)
            else:
                result = function(*arguments)
            self.seen.append(numpy(result))
            self.losses.append((result * self.leaf(*result.shape).detach()).sum())

    def change(self):
        x = self.random.choice(self.hiddens + self.weights)
        how = self.note(
            "change", self.random.choice(["freeze", "freeze", "set", "swap", "inplace"])
        )
        if how == "freeze":
            x.stop_gradient = not x.stop_gradient
        elif how == "inplace":
            x.detach().scale_(0.5)
        else:
            before = numpy(x)
            x.set_value(before + 1)
            if how == "swap":  # as for an average of the weights
                self.make()
                x.set_value(before)
        # Paddle's own product does not notice these changes, and then has a wrong gradient.
        self.is_stale = self.is_stale or how != "freeze"

    def run(self):
        self.is_stale = False
        self.make()
        for _ in range(self.random.randint(2, 7)):
            self.random.choices([self.make, self.call, self.change], [3, 6, 1])[0]()
        chosen = [x for x in self.losses if self.chance(0.8) and not x.stop_gradient]
        if chosen:
            sum(chosen).backward()
        leaves = self.hiddens + self.weights
        return self.seen, [np.zeros(x.shape) if x.grad is None else numpy(x.grad) for x in leaves]


def outcome(seed):
    dense = Program(seed, product)
    try:
        values, gradients = dense.run()
    except (OSError, RuntimeError, ValueError, SystemError):
        return "wrong with matmul too"
    linear = Program(seed, pn.LinearLogits)
    try:
        with small_tiles(kept=[0, 600, 1 << 30][seed % 3]):
            own_values, own_gradients = linear.run()
    except (OSError, RuntimeError) as error:
        is_expected = linear.is_stale or "recompute" in str(error)
        assert "LinearLogits" in str(error) and is_expected, (seed, linear.steps, error)  # noqa: PT017, PT018
        return "refused"
    has_amp = ("amp", True) in dense.steps
    compared = zip(values + gradients, own_values + own_gradients, strict=True)
    for true, found in list(compared)[: len(values) if dense.is_stale else None]:
        bound = (2**-6 if has_amp else 1e-5) * max(abs(true).max(), 1)
        assert (abs(found - true) <= bound).all(), (seed, linear.steps, true, found)
    return "agreed"


if __name__ == "__main__":
    block_arguments.return_copies()
    seeds = range(*map(int, sys.argv[1:]))
    outcomes = collections.Counter(map(outcome, seeds))
    print(outcomes)
    assert outcomes["agreed"] > len(seeds) / 2
    assert outcomes["refused"] > 0
