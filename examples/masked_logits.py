"""Entropy and KL divergence of a policy in which most actions are masked with -inf."""

import math

import paddle

import paddle_numerics as pn

MASKED = [-math.inf] * 30
logits = paddle.to_tensor([0.0, 1.0, *MASKED], stop_gradient=False)
reference = paddle.to_tensor([0.5, 0.5, *MASKED])
print("Paddle's Categorical entropy:", paddle.distribution.Categorical(logits).entropy().item())

entropy = pn.entropy_from_logits(logits)
divergence = pn.kl_from_logits(logits, reference)
for name, value in [("entropy", entropy), ("KL", divergence)]:
    (gradient,) = paddle.grad(value, logits)
    print(f"{name}: {value.item():.4f}, gradient {gradient.numpy()[:4].round(4)} ...")
    assert not gradient.numpy()[2:].any()

# A reference that rules out an action of the policy is infinitely far from it.
strict = paddle.to_tensor([-math.inf, 0.0, *MASKED])
print("KL to a stricter reference:", pn.kl_from_logits(logits, strict).item())

assert abs(entropy.item() - 0.5822) < 1e-4
assert abs(divergence.item() - (math.log(2) - 0.5822)) < 1e-4
assert pn.kl_from_logits(logits, strict).item() == math.inf
