"""What every public function does with its arguments: check, choose a path, compute, deliver."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import paddle
from paddle import Tensor

from . import _backend, _libraries, _native, _paddle, _saving
from ._dtypes import COMPLEXES, FLOAT8S, FLOATS, NAMES, dtype_of
from ._operands import check_tensor, is_tensor, prepare
from ._portable.primitives import without_autocast

_Parameters = ParamSpec("_Parameters")

# Hashing a dtype and reading a place are each a good part of the cost of a small call.
_PLAIN_DTYPES = {dtype for dtype, name in NAMES.items() if name in FLOATS}
_ONLY_CPU = not (
    paddle.is_compiled_with_cuda()
    or paddle.is_compiled_with_xpu()
    or paddle.is_compiled_with_ipu()
    or paddle.device.get_all_custom_device_type()
)


def entry_point(
    **aliases: str,
) -> Callable[[Callable[_Parameters, Tensor]], Callable[_Parameters, Tensor]]:
    """Mark a public function, which then takes each `alias="parameter"` as a keyword too."""

    def decorate(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
        positions = function.__code__.co_varnames

        @functools.wraps(function)
        def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Tensor:
            for alias in kwargs.keys() & aliases.keys() if kwargs else ():
                parameter = aliases[alias]
                if parameter in kwargs or parameter in positions[: len(args)]:
                    raise TypeError(
                        f"{function.__name__}() got both '{parameter}' and its alias '{alias}'"
                    )
                kwargs[parameter] = kwargs.pop(alias)
            hook = _paddle.set_frame_hook(None)
            try:
                return function(*args, **kwargs)
            finally:
                _paddle.set_frame_hook(hook)

        return wrapper

    return decorate


def _is_recording(operands: list[Tensor]) -> bool:
    return bool(paddle.is_grad_enabled()) and not all(x.stop_gradient for x in operands)


def _overwrite(target: Tensor, result: Tensor) -> Tensor:
    # Not `target[...] = result`, which fails on float8, on rank 0 and on ranks above 6.
    paddle.assign(result, target)
    stale = paddle.in_dynamic_mode() and result.stop_gradient and not target.is_leaf
    if stale and paddle.is_grad_enabled():  # or gradients would flow to the old value's sources
        target.detach_()
    return target


class Operator:
    """One operator: its registered name without the prefix, and its portable form."""

    def __init__(
        self,
        name: str,
        parameters: tuple[str, ...],
        dtypes: tuple[str, ...],
        portable: Callable[..., Tensor],
        *,
        differentiable: bool = False,
    ) -> None:
        self.name = name
        self._parameters = parameters
        self._dtypes = dtypes
        self._portable = portable
        self._differentiable = differentiable
        self._registered_name = f"pn_{name}"
        self._no_gradients = (False, False) if differentiable and len(parameters) == 2 else ()

    def __call__(self, *operands: Any, out: Tensor | None = None) -> Tensor:
        if out is None and self._is_plain(operands[0], operands[-1]):
            return _paddle.run_operator(self._registered_name, *operands, *self._no_gradients)[0]
        return self.deliver(self.compute, self.prepare(*operands), out)

    def _is_plain(self, x: Any, y: Any) -> bool:
        """Whether the general route would call the native operator on `x` and `y` as they are.

        That route costs several times as much as the call itself does on small tensors. The
        operator checks the shapes itself.
        """
        return bool(
            isinstance(x, Tensor)
            and isinstance(y, Tensor)
            and x.stop_gradient
            and y.stop_gradient
            and _libraries.adapter.loaded
            and _backend.choice.get() in ("auto", "native")
            and paddle.in_dynamic_mode()
            and x.is_dense()
            and y.is_dense()
            and ((dtype := x.dtype) is paddle.float32 or dtype in _PLAIN_DTYPES)
            and ((other := y.dtype) is dtype or other == dtype)
            and (_ONLY_CPU or (x.place.is_cpu_place() and y.place.is_cpu_place()))
        )

    def prepare(self, *operands: Any, function: str = "") -> list[Tensor]:
        named = dict(zip(self._parameters, map(_paddle.captured, operands), strict=True))
        promotes = self._differentiable or len(operands) == 2
        return prepare(function or self.name, named, self._dtypes, promotes=promotes)

    def compute(self, *operands: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            _saving.watch_saves()
        dtype = dtype_of(operands[0])
        if dtype not in COMPLEXES and _backend.is_native(_backend.device_of(operands[0])):
            return _native.call(self.name, list(operands), differentiable=self._differentiable)
        if dtype in FLOAT8S:
            raise TypeError(
                f"{self.name}(): the portable path does not take {dtype}, only "
                f"{', '.join(FLOATS)}. Call it under backend('native')"
            )
        with without_autocast():
            return self._portable(*operands)

    def deliver(
        self, compute: Callable[..., Tensor], operands: list[Tensor], out: Tensor | None
    ) -> Tensor:
        """Compute the result, and hand it over in `out` if there is one."""
        if out is None:
            return compute(*operands)
        if not is_tensor(out):
            raise TypeError(f"{self.name}(): 'out' must be a Tensor, not {type(out).__name__}")
        check_tensor(self.name, "out", out)
        if _is_recording(operands):  # `out` may be an operand, which the gradient needs intact
            operands = [x.clone() for x in operands]
        return _overwrite(out, compute(*operands))

    def in_place(self, x: Any, y: Any) -> Tensor:
        function = f"{self.name}_"
        if not is_tensor(x):
            raise TypeError(f"{function}(): 'x' must be a Tensor, not {type(x).__name__}")
        if not paddle.in_dynamic_mode():
            raise RuntimeError(f"{function}() works in dynamic mode only; use {self.name}()")
        operands = self.prepare(x, y, function=function)
        if x.is_leaf and _is_recording([x]):
            raise ValueError(f"{function}(): 'x' is a leaf that needs a gradient")
        if operands[0].dtype != x.dtype:
            raise TypeError(
                f"{function}(): the result has dtype {dtype_of(operands[0])}, "
                f"but 'x' has {dtype_of(x)}"
            )
        if _is_recording(operands):  # the gradient needs them as they were
            operands = [operand.clone() for operand in operands]
        result = self.compute(*operands)
        if result.shape != x.shape:
            raise ValueError(
                f"{function}(): the result has shape {list(result.shape)}, "
                f"but 'x' has {list(x.shape)}"
            )
        return _overwrite(x, result)
