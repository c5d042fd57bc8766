"""An operator, and the route that a call of it takes."""

from collections.abc import Callable
from typing import Any

from paddle import Tensor

from .._compat.autocast import without_autocast
from .._compat.dtypes import COMPLEXES, FLOAT8S, FLOATS, INTEGERS, dtype_of
from .._compat.mode import DYNAMIC, Mode, current_mode
from .._compat.saving import watch_saves
from .._core import backend, shards
from .._core.operands import (
    check_tensor,
    checked,
    common_dtype,
    describe_type,
    is_tensor,
    plain_device,
    promoted,
)
from .._declarations import ELEMENTWISE, LOG_DENSITIES
from .native import Registered
from .overwrite import on_copies, overwrite


class Operator:
    """One elementwise operator. `portable` takes the mode, then tensors of one dtype."""

    def __init__(self, name: str, portable: Callable[..., Tensor]) -> None:
        declared = (ELEMENTWISE | LOG_DENSITIES)[name]
        self.name = name
        self._parameters = declared.parameters
        self._dtypes = (
            FLOATS
            + FLOAT8S * declared.takes_float8
            + COMPLEXES * declared.takes_complex
            + INTEGERS * declared.takes_integers
        )
        self._portable = portable
        self._differentiable = declared.bounds is not None
        self._native = Registered(name, declared)

    def __call__(self, *operands: Any, out: Tensor | None = None) -> Tensor:
        if len(operands) != len(self._parameters):  # The short route would drop one in silence.
            raise TypeError(
                f"{self.name}() takes {len(self._parameters)} operands, not {len(operands)}"
            )
        mode = current_mode()
        # The short route. The general one costs several times as much as a small call does.
        device = out is None and mode is DYNAMIC and plain_device(operands[0], operands[-1])
        if device and backend.is_native(mode, device, operands):
            return self._native.on_dense(operands)
        return self.run(mode, operands, out, self._on_portable if device else self.compute)

    def run(
        self,
        mode: Mode,
        operands: tuple[Any, ...],
        out: Tensor | None,
        compute: Callable[..., Tensor],
        dtype: str | None = None,
    ) -> Tensor:
        """The general route: check and promote, `compute`, and hand the result over."""
        with without_autocast():
            values = self._checked(mode, self.name, operands)
            if out is None:
                return self._result(mode, self.name, values, compute, dtype)
            if not is_tensor(out):
                raise TypeError(f"{self.name}(): 'out' must be a Tensor, not {describe_type(out)}")
            check_tensor(self.name, "out", out)
            result = self._result(mode, self.name, values, on_copies(compute), dtype)
            return overwrite(mode, self.name, out, result)

    def _checked(self, mode: Mode, function: str, operands: tuple[Any, ...]) -> list[Any]:
        named = dict(zip(self._parameters, operands, strict=True))
        return list(checked(mode, function, named, self._dtypes).values())

    def _result(
        self,
        mode: Mode,
        function: str,
        operands: list[Any],
        compute: Callable[..., Tensor],
        dtype: str | None = None,
    ) -> Tensor:
        def of_dense(*operands: Any) -> Tensor:
            if not self._differentiable and len(operands) == 1:  # it takes each dtype as it is
                return compute(mode, *operands)
            named = dict(zip(self._parameters, operands, strict=True))
            return compute(mode, *promoted(mode, function, named, dtype))

        if shards.any_is_distributed(operands):
            return shards.elementwise(function, operands, of_dense)
        return of_dense(*operands)

    def compute(self, mode: Mode, *operands: Tensor) -> Tensor:
        if mode is not DYNAMIC:
            watch_saves()
        if backend.is_native_for(mode, operands):
            return self._native(mode, operands)
        return self._on_portable(mode, *operands)

    def _on_portable(self, mode: Mode, *operands: Tensor) -> Tensor:
        if (dtype := dtype_of(operands[0])) in FLOAT8S:
            raise TypeError(
                f"{self.name}(): the portable path does not take {dtype}, only "
                f"{', '.join(FLOATS)}. Call it under backend('native')"
            )
        return self._portable(mode, *operands)

    def in_place(self, x: Any, y: Any) -> Tensor:
        function, mode = f"{self.name}_", current_mode()
        if not is_tensor(x):
            raise TypeError(f"{function}(): 'x' must be a Tensor, not {describe_type(x)}")
        if mode is not DYNAMIC:
            raise RuntimeError(f"{function}() works in dynamic mode only; use {self.name}()")
        with without_autocast():
            operands = self._checked(mode, function, (x, y))
            if x.is_leaf and mode.records(x):
                raise ValueError(f"{function}(): 'x' is a leaf that needs a gradient")
            if (dtype := common_dtype(operands)) != dtype_of(x):
                raise TypeError(
                    f"{function}(): the result has dtype {dtype}, but 'x' has {dtype_of(x)}"
                )
            result = self._result(mode, function, operands, on_copies(self.compute))
            if result.shape != x.shape:
                raise ValueError(
                    f"{function}(): the result has shape {list(result.shape)}, "
                    f"but 'x' has {list(x.shape)}"
                )
            return overwrite(mode, function, x, result)


class Composed(Operator):
    """A function without a kernel. It is made of other operators, which choose their own path."""

    def __call__(self, *operands: Any, out: Tensor | None = None) -> Tensor:
        return self.run(current_mode(), operands, out, self.compute)

    def compute(self, mode: Mode, *operands: Tensor) -> Tensor:
        return self._portable(mode, *operands)
