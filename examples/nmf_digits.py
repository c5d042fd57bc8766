"""Non-negative matrix factorisation of scikit-learn's digits under the KL divergence.

About half of the pixels are exactly zero, and some are zero in every image. The fit learns to
predict exactly zero there, which is where `x * log(y)` is NaN.
"""

from collections.abc import Callable

import numpy as np
import paddle
import scipy.special
from sklearn.datasets import load_digits

import paddle_numerics as pn

RANK, STEPS = 16, 200

pn.install()
pixels = load_digits().data
images = paddle.to_tensor(pixels, "float32")


def plain_xlogy(x: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
    return x * paddle.log(y)


def factorise(xlogy: Callable[..., paddle.Tensor]) -> tuple[list[float], np.ndarray]:
    """The loss after each step, and the last reconstruction."""
    rng = np.random.default_rng(0)
    shapes = [(len(pixels), RANK), (RANK, pixels.shape[1])]
    weights, parts = (
        paddle.to_tensor(rng.uniform(0.1, 1, shape), "float32", stop_gradient=False)
        for shape in shapes
    )
    constant = paddle.xlogy(images, images) - images
    losses = []
    for _ in range(STEPS):
        # Lee and Seung's multiplicative update: the ratio of the gradient's two halves.
        for factor in (weights, parts):
            fit = weights @ parts
            (pull,) = paddle.grad(xlogy(images, fit).sum(), factor, retain_graph=True)
            (push,) = paddle.grad(fit.sum(), factor)
            factor.set_value((factor * pull / push).detach())
        fit = weights @ parts
        losses.append((constant + fit - xlogy(images, fit)).sum().item())
    return losses, fit.numpy()


print(f"{(pixels == 0).mean():.0%} of the {pixels.size} pixels are exactly zero.")
plain, _ = factorise(plain_xlogy)
ours, fit = factorise(paddle.xlogy)
print(f"{'step':>5} {'x * log(y)':>12} {'paddle.xlogy':>14}")
for step in (1, 10, 50, 100, STEPS):
    print(f"{step:5} {plain[step - 1]:12.1f} {ours[step - 1]:14.1f}")
reference = scipy.special.kl_div(pixels, fit.astype(np.float64)).sum()
print(f"SciPy's loss on the same factors: {reference:.1f}")

assert np.isnan(plain[-1])
assert ours[-1] < ours[0] / 3
assert abs(ours[-1] / ours[-2] - 1) < 1e-3
assert abs(ours[-1] / reference - 1) < 1e-5
