"""An object of ours that holds tensors, and that DataParallel and to_static can look into."""

import collections
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from paddle.static import InputSpec

from .entry import untraced

_Method = TypeVar("_Method", bound=Callable[..., None])


class Container(dict[str, Any]):
    """DataParallel looks for tensors only in lists and dictionaries, so this is a dictionary.

    Paddle takes one apart, and makes another of its class from a generator of the new items.
    """

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # type: ignore[assignment]

    @untraced
    def __new__(cls, *args: Any, **_: Any) -> Any:
        if not _are_items(args):
            return dict.__new__(cls)
        return cls.of_items(dict(args[0]))

    @classmethod
    def of_items(cls, items: dict[str, Any]) -> Any:
        if any(isinstance(each, InputSpec) for each in items.values()):
            return _specs_of(cls, tuple(sorted(items)))([items[key] for key in sorted(items)])
        made = dict.__new__(cls)
        made.take_items(items)
        return made

    def take_items(self, items: dict[str, Any]) -> None:
        self.update(items)


def _are_items(args: Sequence[Any]) -> bool:
    return len(args) == 1 and isinstance(args[0], types.GeneratorType)


def unless_from_items(init: _Method) -> _Method:
    """Marks the `__init__` of a Container, which Python also calls on one that Paddle has made."""

    @functools.wraps(init)
    def wrapper(self: Container, *args: Any, **kwargs: Any) -> None:
        if not _are_items(args):
            init(self, *args, **kwargs)

    return cast("_Method", wrapper)


@functools.cache
def _specs_of(container: type[Container], keys: tuple[str, ...]) -> type:
    """to_static would make a plain dictionary of a Container of InputSpecs, but not of this."""

    class Specs(collections.UserList[Any]):
        def __new__(cls, values: list[Any]) -> Any:
            if any(isinstance(each, InputSpec) for each in values):
                return super().__new__(cls)
            return container.of_items(dict(zip(keys, values, strict=True)))

        def __hash__(self) -> int:  # type: ignore[override]
            return hash(tuple(self))

    return Specs
