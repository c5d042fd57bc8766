"""The decorator of the public functions."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from paddle import Tensor

from .._compat import private

_Parameters = ParamSpec("_Parameters")


def entry_point(
    *, in_place: bool = False, **aliases: str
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
            hook = private.set_frame_hook(None)
            try:
                return function(*args, **kwargs)
            finally:
                private.set_frame_hook(hook)

        return private.dynamic_only(wrapper) if in_place else private.traceable(wrapper)

    return decorate
