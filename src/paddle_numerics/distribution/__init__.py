"""Distributions whose densities are right on the boundary, and keep their digits at any count.

Their meanings and shapes are those of `torch.distributions`.

>>> round(pn.distribution.Poisson(1e7).log_prob(10**7).item(), 4)
-8.978
"""

from ._bernoulli import Bernoulli
from ._beta import Beta
from ._binomial import Binomial
from ._categorical import Categorical
from ._dirichlet import Dirichlet
from ._gamma import Gamma
from ._multinomial import Multinomial
from ._negative_binomial import NegativeBinomial
from ._poisson import Poisson

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Dirichlet",
    "Gamma",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
]
