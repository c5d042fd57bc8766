"""Counts the ULPs between float32 implementations of softplus and a float64 one."""

import paddle

import paddle_numerics as pn

x = paddle.linspace(-20, 20, 100_001)
truth = paddle.log1p(paddle.exp(x.astype("float64"))).astype("float32")

worst = {}
for name, result in [
    ("log(1 + exp(x))", paddle.log(1 + paddle.exp(x))),
    ("log1p(exp(x))", paddle.log1p(paddle.exp(x))),
]:
    distance = pn.ulp_distance(result, truth)
    worst[name] = distance.max().item()
    print(f"{name:16} at most {worst[name]} ULP off, at x = {x[distance.argmax()].item():.2f}")

assert worst["log1p(exp(x))"] <= 4 < worst["log(1 + exp(x))"]
