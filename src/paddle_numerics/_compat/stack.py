"""What only the Python stack tells about autograd. If a name is gone, the answers are safe."""

import collections
import sys
from typing import Any

_RECOMPUTE = "paddle.distributed.fleet.recompute.recompute"


def is_last_backward() -> bool:
    """Whether the pass that called this function's caller, a hook, frees the graph."""
    # paddle.grad works on a copy of the graph, and so frees nothing.
    frame = sys._getframe(2)
    return frame.f_code.co_name == "backward" and not frame.f_locals.get("retain_graph", True)


def as_first_computed(choice: str) -> str:
    """`choice`; but where `recompute` repeats a call, the choice that the call had at first.

    With `use_reentrant=False` the repeat must save the very tensors that the first call did,
    though it runs in backward, when the `backend` block around the first may have ended.
    """
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != _RECOMPUTE:
        frame = frame.f_back
    storage = frame.f_locals.get("storage") if frame else None
    if not hasattr(storage, "__dict__"):
        return choice
    choices = vars(storage).setdefault("paddle_numerics_backends", collections.deque())
    if frame.f_code.co_name == "unpack" and choices:
        choice = choices.popleft()
    choices.append(choice)
    return choice
