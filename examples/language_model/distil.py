"""Top-k distillation at a low temperature, then RL, on a real language model's logits.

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
full = states @ embeddings.T
teacher = paddle.where(full >= full.topk(TOP)[0][:, -1:], full, paddle.full_like(full, -math.inf))

paddle.seed(0)
student_states = states + 2 * paddle.randn(states.shape)
student_states.stop_gradient = False


def student() -> paddle.Tensor:
    return student_states @ embeddings.T


def true_kl(p: paddle.Tensor, q: paddle.Tensor) -> np.ndarray:
    a, b = (scipy.special.log_softmax(z.numpy().astype("float64") / TEMPERATURE, 1) for z in (p, q))
    return (np.exp(a) * (np.where(np.isinf(a), b, a) - b)).sum(1)


logits = student().detach()
truth, ours = (
    true_kl(teacher, logits),
    pn.kl_from_logits(teacher, logits, temperature=TEMPERATURE).numpy(),
)
print(f"{'row':>4} {'true KL':>10} {'ours':>10} {'stock Paddle':>13}")
for row in STOCK_ROWS:
    start = time.perf_counter()
    stock = functional.kl_div(
        functional.log_softmax(logits[row] / TEMPERATURE),
        functional.softmax(teacher[row] / TEMPERATURE),
        "sum",
    )
    seconds = time.perf_counter() - start
    print(f"{row:4} {truth[row]:10.4f} {ours[row]:10.4f} {stock.item():13.4f}  ({seconds:.1f} s)")
np.testing.assert_allclose(ours, truth, 1e-5)

optimiser = paddle.optimizer.Adam(0.05, parameters=[student_states])
for step in range(101):
    loss = pn.kl_from_logits(teacher, student(), temperature=TEMPERATURE).mean()
    loss.backward()
    optimiser.step()
    optimiser.clear_grad()
    if step % 25 == 0:
        print(f"step {step:3}: KL {loss.item():.4f}")
assert loss.item() < truth.mean() / 20

# REINFORCE with an entropy bonus, from bfloat16 logits. It rewards tokens whose number is even.
SAMPLES = 32
optimiser = paddle.optimizer.Adam(0.05, parameters=[student_states])
rewards = []
for step in range(31):
    policy = student().astype("bfloat16")
    tokens = paddle.multinomial(
        pn.log_softmax(policy.detach(), dtype="float32").exp(), SAMPLES, True
    )
    reward = (tokens % 2 == 0).astype("float32")
    log_prob, entropy = pn.log_prob_from_logits(policy, tokens, return_entropy=True)
    advantage = reward - reward.mean(1, keepdim=True)
    (-(advantage * log_prob).mean() - 0.01 * entropy.mean()).backward()
    optimiser.step()
    optimiser.clear_grad()
    rewards.append(reward.mean().item())
    if step % 10 == 0:
        print(f"step {step:3}: reward {rewards[-1]:.2f}, entropy {entropy.mean().item():.2f}")
assert rewards[-1] > rewards[0] + 0.2
