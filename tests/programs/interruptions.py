"""Signals that arrive at random moments of a backward pass, as Ctrl-C and a scheduler's do."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import paddle

import paddle_numerics as pn

# Another process sends them, since a thread of ours could do so only while it holds the GIL.
SENDER = """
import os, sys, time
for line in sys.stdin:
    number, delay = line.split()
    time.sleep(float(delay))
    os.kill(os.getppid(), int(number))
"""
sender = subprocess.Popen([sys.executable, "-c", SENDER], stdin=subprocess.PIPE, text=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit("save the checkpoint"))


def loss_of(x):
    terms = [pn.xlogy(x, x + i).sum() + pn.kl_from_logits(x, x * i).sum() for i in range(2, 6)]
    return sum(terms)


def interrupted_in_backward(number, shape, seconds, expected):
    """Whether the signal came during the pass, and not before or after it."""
    x = paddle.to_tensor(np.random.default_rng(0).uniform(1, 2, shape), stop_gradient=False)
    loss, has_ended = loss_of(x), False
    try:
        print(int(number), random.uniform(0, seconds), file=sender.stdin, flush=True)
        loss.backward()
        has_ended = True
        time.sleep(10)
        raise AssertionError("the signal is lost")
    except KeyboardInterrupt:
        assert number == signal.SIGINT
    except SystemExit as error:
        assert (number, error.code) == (signal.SIGTERM, "save the checkpoint")  # noqa: PT017
    if x.grad is None:
        return False
    np.testing.assert_array_equal(x.grad.numpy(), expected)
    return not has_ended


# The time goes into our hooks for the first shape, and into the kernels for the second.
for shape in [(2, 3), (30, 2000)]:
    x = paddle.to_tensor(np.random.default_rng(0).uniform(1, 2, shape), stop_gradient=False)
    loss, start = loss_of(x), time.perf_counter()
    loss.backward()
    seconds, hits = time.perf_counter() - start, 0
    for attempt in range(2000):
        number = (signal.SIGINT, signal.SIGTERM)[attempt % 2]
        hits += interrupted_in_backward(number, shape, seconds, x.grad.numpy())
        if hits == (10 if seconds > 0.1 else 40):
            break
    else:
        raise AssertionError("too few signals came during a backward pass")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
sender.communicate()
