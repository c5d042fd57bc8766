"""Makes `paddle.jit.save` trace anew, so that the path is the one chosen for saving."""

import functools
from typing import Any

import paddle

from . import _paddle


def _bypass_cached_graphs(saved: Any, *_: Any) -> None:
    if isinstance(saved, paddle.DataParallel):
        (saved,) = saved.children()
    functions = [saved]
    if isinstance(saved, paddle.nn.Layer):
        functions = [getattr(saved, name, None) for name in dir(saved)]
    for function in functions:
        if isinstance(function, _paddle.TracedFunction):
            _paddle.trace_afresh_once(function)


@functools.cache
def watch_saves() -> None:
    """Called when one of our operators first enters a graph; an import changes nothing."""
    if _paddle.before_save and _paddle.TracedFunction:
        _paddle.before_save(_bypass_cached_graphs)
