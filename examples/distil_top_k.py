"""Distils a small digits classifier from a teacher's top three logits.

The other seven are stored as -inf, which `kl_from_logits` takes as a probability of exactly 0.
"""

import math

import paddle
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import paddle_numerics as pn

pixels, labels = load_digits(return_X_y=True)
train, test, train_labels, test_labels = train_test_split(pixels / 16, labels, random_state=0)
teacher = LogisticRegression(max_iter=500).fit(train, train_labels)

logits = paddle.to_tensor(teacher.decision_function(train), "float32")
third_highest = logits.topk(3)[0][:, -1:]
targets = paddle.where(logits >= third_highest, logits, paddle.full_like(logits, -math.inf))

paddle.seed(0)
student = paddle.nn.Sequential(paddle.nn.Linear(64, 12), paddle.nn.Tanh(), paddle.nn.Linear(12, 10))
optimiser = paddle.optimizer.Adam(0.02, parameters=student.parameters())
inputs = paddle.to_tensor(train, "float32")
for step in range(301):
    loss = pn.kl_from_logits(targets, student(inputs)).mean()
    loss.backward()
    optimiser.step()
    optimiser.clear_grad()
    if step % 100 == 0:
        print(f"step {step:3}: KL {loss.item():.4f}")

accuracy = (student(paddle.to_tensor(test, "float32")).argmax(1).numpy() == test_labels).mean()
print(f"held-out accuracy: teacher {teacher.score(test, test_labels):.1%}, student {accuracy:.1%}")
assert accuracy > 0.93
