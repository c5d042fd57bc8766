"""Gradient hooks that let Ctrl-C through.

Python handles a signal in the next Python code that runs. During a backward pass that is a hook,
and Paddle turns whatever a hook raises into an OSError. So what a signal's handler raises is held
back here, and is raised once the pass has ended, as it would be without our hooks.

A function would meet the signal before its first `try`, but a generator resumes inside one. And
Python looks for signals after every call, so the steps on either side of the generator are all
built-in functions.
"""

import ctypes
import functools
import itertools
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from paddle import Tensor

from . import private

Hook = Callable[[Any], Any]

_SIGNALS_TO_STOP = (signal.SIGINT, signal.SIGTERM)
_NO_ARGUMENTS = itertools.repeat(())
_raise_soon = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


def add_hook(tensor: Tensor, hook: Hook, *, is_repeatable: bool = False) -> None:
    """As `tensor.register_hook(hook)`. It costs less if an interrupted `hook` may start again."""
    arrived: list[Tensor | None] = []
    answers = _answers(_run_repeatable if is_repeatable else _run_undisturbed, hook, arrived)
    next(answers)
    private.add_hook(tensor, arrived.append)
    # An error of the hook's own ends the generator, and the passes after it call the hook plainly.
    plainly = map(hook, itertools.starmap(arrived.pop, _NO_ARGUMENTS))
    private.add_hook(tensor, functools.partial(next, itertools.chain(answers, plainly)))


def _answers(run: Callable[..., None], hook: Hook, arrived: list[Any]) -> Iterator[Tensor | None]:
    answer: list[Tensor | None] = [None]
    held_back: list[BaseException] = []
    while True:
        try:
            while True:
                if arrived:
                    run(hook, arrived, answer)
                last_steps: Iterator[Any] = map(list.pop, [answer])
                if held_back:
                    raising = map(_raise_soon, [threading.get_ident()], [_class_for(held_back[0])])
                    last_steps = itertools.chain(last_steps, raising, map(list.clear, [held_back]))
                yield [*last_steps][0]  # noqa: RUF015  (every step must be taken)
        except BaseException as error:
            if not arrived and not answer:  # The hook has raised it, or the generator is closed.
                raise
            held_back.append(error)


def _class_for(error: BaseException) -> type:
    """A class whose instance is `error`, since only a class can be raised later."""
    return type(type(error).__name__, (type(error),), {"__new__": lambda *_: error})


def _run_repeatable(hook: Hook, arrived: list[Any], answer: list[Any]) -> None:
    try:
        answer[:] = [hook(arrived[0])]
    except Exception:
        del arrived[0]
        raise
    del arrived[0]


def _run_undisturbed(hook: Hook, arrived: list[Any], answer: list[Any]) -> None:
    """This hook must run exactly once, so the handlers of signals wait until it has answered."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: signal.getsignal(n) for n in _SIGNALS_TO_STOP if is_main}
    handlers = {number: each for number, each in handlers.items() if callable(each)}
    postponed: dict[int, FrameType | None] = {}
    try:
        _install(dict.fromkeys(handlers, postponed.__setitem__))
        answer.append(hook(arrived.pop()))
    finally:
        try:
            _install(handlers)
        except BaseException:  # One handler is back and has raised, and the other must follow.
            _install(handlers)
            raise
        for number in postponed:
            signal.raise_signal(number)


def _install(handlers: Mapping[Any, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


def _frame_of_pass() -> FrameType:
    """In a hook: returns the frame of `backward` or `paddle.grad`."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("paddle_numerics."):
        frame = frame.f_back
    return frame


def is_last_backward() -> bool:
    """In a hook: whether the pass that has called it frees the graph."""
    frame = _frame_of_pass()
    # paddle.grad works on a copy of the graph, and so frees nothing.
    if frame.f_code.co_name != "backward":
        return False
    given = frame.f_locals
    return not given.get("retain_graph", True) and not given.get("create_graph")


def notes_of_pass() -> dict[Any, Any]:
    """In a hook: returns a dictionary that lasts as long as the pass, however that ends."""
    notes: dict[Any, Any] = _frame_of_pass().f_locals.setdefault("paddle_numerics_notes", {})
    return notes
