"""Each library's way to call each function, on operands made from the same NumPy arrays."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import ml_dtypes
import numpy as np
import paddle
import scipy.special
import torch

import paddle_numerics as pn
from paddle_numerics._declarations import ELEMENTWISE
from tests.support import arrays

torch.set_num_threads(1)
paddle.set_device("cpu")

SPECIAL = ("xlogy", "xlog1py", "entr", "rel_entr", "kl_div", "expm1mx")


@dataclasses.dataclass(frozen=True)
class Library:
    name: str
    functions: dict[str, Callable[..., Any]]
    from_numpy: Callable[[np.ndarray], Any]
    to_numpy: Callable[[Any], np.ndarray]

    def bind(self, function: str, operands: list[np.ndarray]) -> Callable[[], Any] | None:
        """The call, ready to be made; None if this library lacks the function or the dtype."""
        if function not in self.functions:
            return None
        call, converted = self.functions[function], [self.from_numpy(x) for x in operands]
        with contextlib.suppress(RuntimeError, TypeError):
            call(*converted)
            return lambda: call(*converted)
        return None


def _to_torch(x: np.ndarray) -> torch.Tensor:
    if x.dtype == ml_dtypes.bfloat16:
        return torch.tensor(x.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(x)


def _from_torch(x: torch.Tensor) -> np.ndarray:
    if x.dtype == torch.bfloat16:
        return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return x.numpy()


def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = jax.jit(function)
    return lambda *operands: compiled(*operands).block_until_ready()


def on_portable(function: Callable[..., Any]) -> Callable[..., Any]:
    return pn.backend("portable")(function)


def _functions(special: Any, main: Any, wrap: Callable[..., Any] = lambda f: f) -> dict[str, Any]:
    found = {name: getattr(special, name) for name in SPECIAL if hasattr(special, name)}
    found |= {"nextafter": main.nextafter, "signbit": main.signbit}
    return {name: wrap(function) for name, function in found.items()}


def _of_binary_logits(functional: Any, log_sigmoid: str) -> dict[str, Any]:
    return {
        "softplus": functional.softplus,
        "log_sigmoid": getattr(functional, log_sigmoid),
        "binary_cross_entropy_from_logits": functools.partial(
            functional.binary_cross_entropy_with_logits, reduction="none"
        ),
    }


_OURS = {name: getattr(pn, name) for name in ELEMENTWISE}
_MORE_OF_JAX = {
    "softplus": jax.nn.softplus,
    "log_sigmoid": jax.nn.log_sigmoid,
    "log1mexp": lambda x: jax.nn.log1mexp(-x),
    "log_beta": jax.scipy.special.betaln,
}
_MORE_OF_SCIPY = {
    "softplus": scipy.special.softplus,
    "log_sigmoid": scipy.special.log_expit,
    "log_beta": scipy.special.betaln,
}

OURS = Library("ours", _OURS, arrays.tensor, arrays.numpy)
PORTABLE = Library(
    "ours, portable",
    {name: on_portable(f) for name, f in _OURS.items()},
    arrays.tensor,
    arrays.numpy,
)
# Paddle has no xlogy. This is what its users write, NaN at (0, 0) and all.
STOCK = Library(
    "stock Paddle",
    {
        "xlogy": lambda x, y: x * paddle.log(y),
        "nextafter": paddle.nextafter,
        "signbit": paddle.signbit,
        "add": paddle.add,
        **_of_binary_logits(paddle.nn.functional, "log_sigmoid"),
    },
    arrays.tensor,
    arrays.numpy,
)
TORCH = Library(
    "PyTorch",
    _functions(torch.special, torch) | _of_binary_logits(torch.nn.functional, "logsigmoid"),
    _to_torch,
    _from_torch,
)
JAX = Library(
    "JAX",
    _functions(jax.scipy.special, jnp, _jitted)
    | {name: _jitted(f) for name, f in _MORE_OF_JAX.items()},
    jnp.asarray,
    np.asarray,
)
SCIPY = Library("NumPy/SciPy", _functions(scipy.special, np) | _MORE_OF_SCIPY, np.array, np.asarray)
PEERS = (TORCH, JAX, SCIPY)
