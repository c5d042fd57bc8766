"""Puts our functions into Paddle's namespaces, and takes them out again."""

import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import paddle

from ._elementwise.logarithmic import entr, kl_div, rel_entr, xlog1py, xlogy, xlogy_
from ._elementwise.representation import nextafter, nextafter_, signbit

_ABSENT = object()

_lock = threading.Lock()
_replaced: dict[tuple[Any, str], object] = {}


def _patches() -> Iterator[tuple[Any, Callable[..., Any]]]:
    modules = map(importlib.import_module, ("paddle", "paddle.tensor", "paddle.tensor.math"))
    for owner in (*modules, paddle.Tensor, paddle.pir.Value):
        for function in (xlogy, xlogy_, signbit, nextafter, nextafter_):
            yield owner, function
    for special in (xlogy, xlog1py, entr, rel_entr, kl_div):
        yield importlib.import_module("paddle.special"), special


def install() -> None:
    """Make these functions Paddle's own. A second call changes nothing.

    `xlogy`, `signbit`, `nextafter` and the in-place forms go into `paddle`, `paddle.tensor` and
    `paddle.tensor.math`, and become methods of dynamic and static tensors. `xlogy`, `xlog1py`,
    `entr`, `rel_entr` and `kl_div` go into `paddle.special`.

    >>> pn.install()
    >>> paddle.zeros([1]).xlogy(0.0).tolist()
    [0.0]
    >>> pn.uninstall()
    """
    with _lock:
        for owner, function in _patches():
            name = function.__name__
            _replaced.setdefault((owner, name), vars(owner).get(name, _ABSENT))
            setattr(owner, name, function)


def uninstall() -> None:
    """Restore all that `install` changed. Without an `install`, it does nothing."""
    with _lock:
        while _replaced:
            (owner, name), original = _replaced.popitem()
            if original is not _ABSENT:
                setattr(owner, name, original)
            elif name in vars(owner):
                delattr(owner, name)
