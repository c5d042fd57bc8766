"""Entropy and KL divergence of distributions in which some logits are masked with -inf."""

import math

import paddle

import paddle_numerics as pn


def probabilities(logits: paddle.Tensor) -> paddle.Tensor:
    # Paddle's CPU softmax clips its input, and so never gives an exact 0.
    weights = paddle.exp(logits - logits.detach().max(-1, keepdim=True))
    return weights / weights.sum(-1, keepdim=True)


logits = paddle.to_tensor([0.0, 1.0, -math.inf], stop_gradient=False)
reference = probabilities(paddle.to_tensor([0.5, 0.5, -math.inf]))
print("Paddle's Categorical entropy:", paddle.distribution.Categorical(logits).entropy().item())

entropy = pn.entr(probabilities(logits)).sum()
divergence = pn.rel_entr(probabilities(logits), reference).sum()
for name, value in [("entropy", entropy), ("KL", divergence)]:
    (gradient,) = paddle.grad(value, logits)
    print(f"{name}: {value.item():.4f}, gradient {gradient.numpy().round(4)}")
    assert gradient.isfinite().all()

assert abs(entropy.item() - 0.5822) < 1e-4
assert abs(divergence.item() - (math.log(2) - 0.5822)) < 1e-4
