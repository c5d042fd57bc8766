"""The decorators of the public functions."""

import functools
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._compat import private
from .._compat.dtypes import NAMES, name_of
from .operands import describe_type, is_tensor

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _is_dtype(value: Any) -> bool:
    return (
        not is_tensor(value)
        and not isinstance(value, np.ndarray)
        and name_of(value) in NAMES.values()
    )


def _not_a_name(function: str, value: Any, keywords: Collection[str]) -> TypeError:
    """Most likely it is a keyword-only argument, given by position."""
    if is_tensor(value):
        likely = ["out"]
    elif isinstance(value, (bool, np.bool_)):
        likely = ["straight_through", "return_entropy"]
    elif _is_dtype(value):
        likely = ["dtype"]
    else:
        is_share = isinstance(value, (float, np.floating)) and 0 < value < 1
        likely = (
            ["ignore_index"] * isinstance(value, int)
            + ["weight"] * bool(is_share)
            + ["temperature"]
        )
    meant = next((each for each in (*likely, *keywords) if each in keywords), None)
    shown = (
        "..."
        if is_tensor(value)
        else f"paddle.{name_of(value)}"
        if _is_dtype(value)
        else repr(value)
    )
    return TypeError(
        f"{function}(): 'name' must be a string or None, not {describe_type(value)}"
        + (f". Did you mean {meant}={shown}?" if meant else "")
    )


def untraced(method: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Mark a public method. A full graph runs it as it is, and SOT leaves its graph to do so."""

    @functools.wraps(method)
    def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        hook = private.set_frame_hook(None)
        try:
            return method(*args, **kwargs)
        finally:
            private.set_frame_hook(hook)

    return private.dynamic_only(wrapper)


def entry_point(
    *, in_place: bool = False, **aliases: str
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """Mark a public function, which then takes each `alias="parameter"` as a keyword too."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        positions = function.__code__.co_varnames
        place_of_name = positions.index("name")

        @functools.wraps(function)
        def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            hook = private.set_frame_hook(None)
            try:
                if kwargs or len(args) > place_of_name:
                    tidy(args, kwargs)
                return function(*args, **kwargs)
            finally:
                private.set_frame_hook(hook)

        def tidy(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            for alias in kwargs.keys() & aliases.keys():
                parameter = aliases[alias]
                if parameter in kwargs or parameter in positions[: len(args)]:
                    raise TypeError(
                        f"{function.__name__}() got both '{parameter}' and its alias '{alias}'"
                    )
                kwargs[parameter] = kwargs.pop(alias)
            name = args[place_of_name] if len(args) > place_of_name else kwargs.get("name")
            if name is not None and not isinstance(name, str):
                raise _not_a_name(function.__name__, name, function.__kwdefaults__ or ())

        private.traceable(tidy)
        return private.dynamic_only(wrapper) if in_place else private.traceable(wrapper)

    return decorate
