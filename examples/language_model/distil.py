"""Losses, distillation and RL on a real language model, straight from its hidden states.

Run it with `make demo-language-model`. The student is the teacher with noise in its last states.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np
import paddle
import scipy.special
from gpt2 import last_states

import paddle_numerics as pn

TEXT = (Path(__file__).parents[2] / "docs/recipes.md").read_text()[:4000]
TOKENS, TEMPERATURE = 1024, 0.25

tokens, states, embeddings = last_states(TEXT, TOKENS)
following = paddle.concat([tokens[1:], paddle.to_tensor([-100])])
paddle.seed(0)
student_states = states + 2 * paddle.randn(states.shape)
student_states.stop_gradient = False


def logits_of(hidden: paddle.Tensor) -> pn.LinearLogits:
    return pn.LinearLogits(hidden, embeddings, transpose_y=True)


def mebibytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) >> 10


def loss_and_memory(loss_of: Callable[..., paddle.Tensor], *, is_dense: bool) -> tuple[float, int]:
    """Of one step, forward and backward. Linux notes the most memory that a process has held."""
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that is still resident would be used unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before, made = mebibytes("VmRSS"), pn.LinearLogits.dense if is_dense else lambda x: x
    loss = loss_of(lambda hidden: made(logits_of(hidden))).mean()
    loss.backward()
    student_states.clear_gradient()
    return loss.item(), mebibytes("VmHWM") - before


LOSSES = {
    "cross entropy": lambda of: pn.cross_entropy_from_logits(of(student_states), following),
    "KL": lambda of: pn.kl_from_logits(of(states), of(student_states), temperature=TEMPERATURE),
}
pn.entropy_from_logits(states)  # The first call loads the kernels.
print(f"{len(tokens)} tokens    whole logits          LinearLogits          saved")
for name, loss_of in LOSSES.items():
    (loss, memory), (dense_loss, dense_memory) = (
        loss_and_memory(loss_of, is_dense=each) for each in (False, True)
    )
    print(
        f"{name:14} {dense_loss:9.5f} {dense_memory:4} MiB    {loss:9.5f} {memory:4} MiB    "
        f"{dense_memory - memory:4} MiB"
    )
    np.testing.assert_allclose(loss, dense_loss, 1e-5)
    assert memory < dense_memory / 3

# The training below takes a few tokens, to be quick on a CPU.
teacher, student_states = logits_of(states[:12]), student_states[:12].detach()
student_states.stop_gradient = False
student = logits_of(student_states)
p, q = (
    scipy.special.log_softmax(x.dense().numpy().astype("f8") / TEMPERATURE, 1)
    for x in (teacher, student)
)
truth = (np.exp(p) * (p - q)).sum(1)
np.testing.assert_allclose(
    pn.kl_from_logits(teacher, student, temperature=TEMPERATURE), truth, 1e-3
)

optimiser = paddle.optimizer.Adam(0.05, parameters=[student_states])
for step in range(101):
    # Like a product, a LinearLogits is made again after each step.
    student = logits_of(student_states)
    loss = pn.kl_from_logits(teacher, student, temperature=TEMPERATURE).mean()
    loss.backward()
    optimiser.step()
    optimiser.clear_grad()
    if step % 25 == 0:
        print(f"step {step:3}: KL {loss.item():.4f}")
assert loss.item() < truth.mean() / 20

# REINFORCE with an entropy bonus. It rewards tokens whose number is even.
SAMPLES = 32
optimiser = paddle.optimizer.Adam(0.05, parameters=[student_states])
rewards = []
for step in range(31):
    student = logits_of(student_states)
    with paddle.no_grad():
        sampled = paddle.multinomial(pn.log_softmax(student.dense()).exp(), SAMPLES, True)
    reward = (sampled % 2 == 0).astype("float32")
    log_prob, entropy = pn.log_prob_from_logits(student, sampled, return_entropy=True)
    advantage = reward - reward.mean(1, keepdim=True)
    (-(advantage * log_prob).mean() - 0.01 * entropy.mean()).backward()
    optimiser.step()
    optimiser.clear_grad()
    rewards.append(reward.mean().item())
    if step % 10 == 0:
        print(f"step {step:3}: reward {rewards[-1]:.2f}, entropy {entropy.mean().item():.2f}")
assert rewards[-1] > rewards[0] + 0.2
