"""Fits a negative binomial regression to real counts, and compares it with statsmodels' own.

The counts are visits to a doctor in the RAND Health Insurance Experiment, which statsmodels ships.
"""

import numpy as np
import paddle
import statsmodels.api as sm

import paddle_numerics as pn

data = sm.datasets.randhie.load_pandas()
features, visits = sm.add_constant(data.exog), data.endog
theirs = sm.NegativeBinomial(visits, features).fit(method="newton", disp=False)

# L-BFGS needs far fewer steps if the features have one scale.
scales = np.sqrt((features**2).mean()).to_numpy()
x, counts = paddle.to_tensor(features.to_numpy() / scales), paddle.to_tensor(visits.to_numpy())
weights = paddle.create_parameter([x.shape[1]], "float64", is_bias=True)
log_dispersion = paddle.create_parameter([], "float64", is_bias=True)
optimizer = paddle.optimizer.LBFGS(
    max_iter=200,
    tolerance_change=1e-14,
    line_search_fn="strong_wolfe",
    parameters=[weights, log_dispersion],
)


def log_likelihood():
    # The variance is mean + dispersion * mean^2.
    model = pn.distribution.NegativeBinomial((-log_dispersion).exp(), mean=(x @ weights).exp())
    return model.log_prob(counts).sum()


def closure():
    optimizer.clear_grad()
    loss = -log_likelihood() / len(counts)
    loss.backward()
    return loss


optimizer.step(closure)
ours = [*weights.numpy() / scales, log_dispersion.exp().item()]
print(f"{'':16}{'ours':>14}{'statsmodels':>14}")
for (name, other), own in zip(theirs.params.items(), ours, strict=True):
    print(f"{name:16}{own:14.5f}{other:14.5f}")
print(f"{'log-likelihood':16}{log_likelihood().item():14.5f}{theirs.llf:14.5f}")
np.testing.assert_allclose(ours, theirs.params, atol=1e-4)
