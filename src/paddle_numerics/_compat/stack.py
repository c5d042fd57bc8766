"""What only the Python stack tells about autograd. If a name is gone, the answers are safe."""

import sys
from collections.abc import Iterator
from types import FrameType

_RECOMPUTE = "paddle.distributed.fleet.recompute.recompute"


def is_last_backward() -> bool:
    """Whether the pass that called this function's caller, a hook, frees the graph."""
    # paddle.grad works on a copy of the graph, and so frees nothing.
    frame = sys._getframe(2)
    if frame.f_code.co_name != "backward":
        return False
    given = frame.f_locals
    return not given.get("retain_graph", True) and not given.get("create_graph")


def recompute_runs() -> Iterator[FrameType]:
    """The runs and repeats of a non-reentrant `recompute` around this call, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        is_paddles = frame.f_globals.get("__name__") == _RECOMPUTE
        if is_paddles and hasattr(frame.f_locals.get("storage"), "__dict__"):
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
