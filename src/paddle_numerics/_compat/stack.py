"""What only the Python stack tells about autograd. If a name is gone, the answers are safe."""

import inspect
import sys
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import Any

from paddle.autograd import PyLayerContext

_RECOMPUTE = "paddle.distributed.fleet.recompute.recompute"


def _is_recompute_run(frame: FrameType) -> bool:
    is_paddles = frame.f_globals.get("__name__") == _RECOMPUTE
    return is_paddles and hasattr(frame.f_locals.get("storage"), "__dict__")


def recompute_runs() -> Iterator[FrameType]:
    """The runs and repeats of a non-reentrant `recompute` around this call, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if _is_recompute_run(frame):
            yield frame
        frame = frame.f_back


def as_first_computed(choice: str, opened_in: FrameType | None, default: str) -> str:
    """`choice`; but where `recompute` repeats a call, the choice that the call had at first.

    The repeat must save the very tensors that the first run did. A `backend` block inside the
    function is opened again, but one around it may have ended by the time of the backward pass.
    So each run notes the choice that it got from outside. A run from before the process's first
    block has no note, and had the `default`.
    """
    first_runs = []
    for run in recompute_runs():
        if run is opened_in:
            break
        notes = vars(run.f_locals["storage"])
        if run.f_code.co_name == "unpack":
            choice = notes.get("paddle_numerics_backend", default)
            break
        first_runs.append(notes)
    for notes in first_runs:
        notes["paddle_numerics_backend"] = choice
    return choice


def _repeatable_runs() -> Iterator[tuple[Any, bool, FrameType]]:
    """Yields the state of each `recompute` around this call, whether it repeats, and its frame.

    The innermost comes first. The reentrant kind is a PyLayer, as are the copies of it that
    training libraries have.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:
        name, (first_argument, *_) = frame.f_code.co_name, (*frame.f_code.co_varnames, "self")
        # Reading a Layer's variables would keep their tensors alive until it returns.
        if name in ("forward", "backward") and first_argument != "self":
            context = frame.f_locals.get(first_argument)
            if isinstance(context, PyLayerContext):
                yield context, name == "backward", frame
        elif _is_recompute_run(frame):
            yield frame.f_locals["storage"], name == "unpack", frame
        frame = frame.f_back


def _mark_of(state: Any) -> object:
    """Stands for a run without keeping its tensors alive."""
    return vars(state).setdefault("paddle_numerics_mark", object())


def innermost_run() -> tuple[object, bool] | None:
    return next(((_mark_of(state), repeats) for state, repeats, _ in _repeatable_runs()), None)


def first_run_mark() -> object:
    """Returns a mark of the innermost PyLayer whose forward pass is around this call, or None."""
    contexts = (each for each, repeats, _ in _repeatable_runs() if not repeats)
    return next((_mark_of(each) for each in contexts if isinstance(each, PyLayerContext)), None)


def is_inside(mark: object) -> bool:
    return any(_mark_of(state) is mark for state, _, _ in _repeatable_runs())


def _holds(nest: Any, wanted: object) -> bool:
    if nest is wanted or not isinstance(nest, (tuple, list, dict)):
        return nest is wanted
    return any(_holds(each, wanted) for each in (nest.values() if isinstance(nest, dict) else nest))


def is_argument_of_pylayer(wanted: object) -> bool:
    for state, repeats, frame in _repeatable_runs():
        if isinstance(state, PyLayerContext) and not repeats:
            names, more, keywords, given = inspect.getargvalues(frame)
            if _holds([given.get(str(each)) for each in (*names, more, keywords)], wanted):
                return True
    return False


def as_first_run(topic: Hashable, value: int) -> int:
    """`value`; but where `recompute` repeats a function, the first that its first run noted."""
    for state, repeats, _ in _repeatable_runs():
        notes = vars(state).setdefault("paddle_numerics_notes", {})
        if repeats:
            return int(notes.get(topic, value))
        notes.setdefault(topic, value)
    return value
