"""What a call is part of. It is worked out once for each call, and passed down."""

import enum
import inspect
import sys
import traceback
from typing import Any

import paddle

from . import private


class Mode(enum.Enum):
    DYNAMIC = enum.auto()
    TO_STATIC = enum.auto()  # a graph that runs in this process
    PROGRAM = enum.auto()  # a static program, which may be saved later
    SAVE = enum.auto()
    ONNX = enum.auto()

    @property
    def may_run_elsewhere(self) -> bool:
        """Whether a graph is being built that may be loaded where this package is absent."""
        return self not in (Mode.DYNAMIC, Mode.TO_STATIC)

    def records(self, x: paddle.Tensor) -> bool:
        """Whether a gradient may be asked for `x`."""
        if self is Mode.SAVE:  # a saved graph may be trained with other flags than it has now
            return True
        return self is not Mode.ONNX and not x.stop_gradient and paddle.is_grad_enabled()


DYNAMIC = Mode.DYNAMIC


def current_mode() -> Mode:
    if paddle.in_dynamic_mode():
        return DYNAMIC
    # Paddle keeps no flag for what a trace is for. The stack cannot be left set by an exception.
    # Saving is known by the code of the public function, so that no renaming can hide it.
    save = getattr(inspect.unwrap(paddle.jit.save), "__code__", None)
    modules, saving = set(), save is None
    frame: Any = sys._getframe()
    while frame:
        modules.add(frame.f_globals.get("__name__"))
        saving |= frame.f_code is save
        frame = frame.f_back
    if "paddle2onnx.convert" in modules or "paddle.onnx.export" in modules:
        return Mode.ONNX
    if saving or "paddle.jit.api" in modules:
        return Mode.SAVE
    # SOT first traces each call alone, to learn the shape of its result.
    if (private.in_to_static and private.in_to_static()) or "paddle.jit.sot.infer_meta" in modules:
        return Mode.TO_STATIC
    return Mode.PROGRAM


def is_traced_by_sot() -> bool:
    """The default to_static first traces each call alone, and can then still leave its graph."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(each.f_globals.get("__name__") == "paddle.jit.sot.infer_meta" for each in frames)


def captured(operand: Any) -> Any:
    """Under to_static, a dynamic tensor as a value of the graph. Anything else as it is."""
    tracing = private.in_to_static and private.in_to_static()
    return private.into_value(operand) if tracing and private.into_value else operand
