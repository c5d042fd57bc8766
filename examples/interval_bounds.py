"""Interval arithmetic: stepping each rounded bound outward keeps the exact value inside.

One step is enough only after an operation that is less than one step off. Paddle's `+`, `-`, `*`
and `/` of two tensors are, and so are our native `xlogy`, `xlog1py`, `entr` and `rel_entr`.
Paddle's `sqrt` and `tanh` are not: on a CPU they can be several steps off.
Nor is a sum of many terms.
"""

import math
from fractions import Fraction

import paddle

import paddle_numerics as pn

Interval = tuple[paddle.Tensor, paddle.Tensor]


def outward(low: paddle.Tensor, high: paddle.Tensor) -> Interval:
    return pn.nextafter(low, -math.inf), pn.nextafter(high, math.inf)


def add(a: Interval, b: Interval) -> Interval:
    return outward(a[0] + b[0], a[1] + b[1])


def multiply(a: Interval, b: Interval) -> Interval:
    corners = paddle.stack([p * q for p in a for q in b])
    return outward(corners.min(0), corners.max(0))


# (x - 1)^3, multiplied out, near x = 1, where rounding leaves few of its digits right.
COEFFICIENTS = (1, -3, 3, -1)
x = paddle.to_tensor([0.9, 0.999, 1.003, 1.1])
bounds = (paddle.zeros_like(x),) * 2
for coefficient in COEFFICIENTS:
    bounds = add(multiply(bounds, (x, x)), (paddle.full_like(x, coefficient),) * 2)

for point, low, high in zip(x.tolist(), *(bound.tolist() for bound in bounds), strict=True):
    exact = (Fraction(point) - 1) ** 3
    print(f"x = {point:.3f}: {low:+.4e} <= {float(exact):+.4e} <= {high:+.4e}")
    assert low <= exact <= high
