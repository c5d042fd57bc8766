"""Makes `paddle.jit.save` trace anew, so that the path is the one chosen for saving."""

import functools
from typing import Any

import paddle

from . import private


def _trace_afresh_once(function: Any) -> None:
    """Make the next request for this TracedFunction's program bypass its cache."""

    def request(*args: Any, **kwargs: Any) -> Any:
        del function.concrete_program_specify_input_spec
        kwargs["is_prim_infer"] = True
        return function.concrete_program_specify_input_spec(*args, **kwargs)

    function.concrete_program_specify_input_spec = request


def _bypass_cached_graphs(saved: Any, *_: Any) -> None:
    if isinstance(saved, paddle.DataParallel):
        (saved,) = saved.children()
    functions = [saved]
    if isinstance(saved, paddle.nn.Layer):
        functions = [getattr(saved, name, None) for name in dir(saved)]
    for function in functions:
        if isinstance(function, private.TracedFunction):
            _trace_afresh_once(function)


@functools.cache
def watch_saves() -> None:
    """Called when one of our operators first enters a graph; an import changes nothing."""
    if not private.missing_for_native():  # otherwise every graph is portable
        private.before_save(_bypass_cached_graphs)
