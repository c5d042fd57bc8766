"""Top-k distillation at a low temperature, on a real language model's logits.

Run it with `make demo-language-model`. The student is the teacher with noise in its last states.
"""

import math
import time

import numpy as np
import paddle
import scipy.special
from gpt2 import last_states
from paddle.nn import functional

import paddle_numerics as pn

TEXT = "The cat sat on the mat, and the United States of America"
TEMPERATURE, TOP = 0.25, 50
# Stock log_softmax takes seconds for each row of this vocabulary.
STOCK_ROWS = [0, 5, -1]

states, embeddings = last_states(TEXT)
full = states @ embeddings.T / TEMPERATURE
teacher = paddle.where(full >= full.topk(TOP)[0][:, -1:], full, paddle.full_like(full, -math.inf))

paddle.seed(0)
student_states = states + 2 * paddle.randn(states.shape)
student_states.stop_gradient = False


def student() -> paddle.Tensor:
    return student_states @ embeddings.T / TEMPERATURE


def true_kl(p: paddle.Tensor, q: paddle.Tensor) -> np.ndarray:
    a, b = (scipy.special.log_softmax(z.numpy().astype("float64"), 1) for z in (p, q))
    return (np.exp(a) * (np.where(np.isinf(a), b, a) - b)).sum(1)


logits = student().detach()
truth, ours = true_kl(teacher, logits), pn.kl_from_logits(teacher, logits).numpy()
print(f"{'row':>4} {'true KL':>10} {'ours':>10} {'stock Paddle':>13}")
for row in STOCK_ROWS:
    start = time.perf_counter()
    stock = functional.kl_div(
        functional.log_softmax(logits[row]), functional.softmax(teacher[row]), "sum"
    )
    seconds = time.perf_counter() - start
    print(f"{row:4} {truth[row]:10.4f} {ours[row]:10.4f} {stock.item():13.4f}  ({seconds:.1f} s)")
np.testing.assert_allclose(ours, truth, 1e-5)

optimiser = paddle.optimizer.Adam(0.05, parameters=[student_states])
for step in range(101):
    loss = pn.kl_from_logits(teacher, student()).mean()
    loss.backward()
    optimiser.step()
    optimiser.clear_grad()
    if step % 25 == 0:
        print(f"step {step:3}: KL {loss.item():.4f}")
assert loss.item() < truth.mean() / 20
