"""Every private Paddle API that we use, with the reason. Any of them may be missing (None)."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import paddle

_Function = TypeVar("_Function", bound=Callable[..., Any])

_missing: list[str] = []


def _find(module: str, attribute: str, *, for_native: bool = True) -> Any:
    try:
        found: Any = importlib.import_module(module)
        for name in attribute.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        if for_native:
            _missing.append(f"{module}.{attribute}")
        return None
    return found


# The public loader, cpp_extension.load, drives setuptools, takes ten times as long, and has
# neither a lock nor a check of what it finds in its cache.
register_operators = _find("paddle.base.core", "load_op_meta_info_and_register_op")
run_operator = _find("paddle._C_ops", "_run_custom_op")

# Tells a graph of to_static, which runs here, from a static program, which may run anywhere.
_in_to_static = _find("paddle.base.dygraph.base", "in_to_static_mode")

# What Paddle's own operators do with a dynamic tensor that reaches a graph of to_static.
_into_value = _find("paddle.pir.core", "_convert_into_value", for_native=False)

# The only moment at which a hook can let go of a tensor without making a reference cycle.
after_backward = _find("paddle.base.core", "eager._add_backward_final_hook")

# Together these stop jit.save from reusing a graph that was traced with the native operators.
before_save = _find("paddle.jit.api", "_register_save_pre_hook")
TracedFunction = _find("paddle.jit.dy2static.program_translator", "ASTStaticFunction")

# After a graph break SOT would rewrite the bytecode of our internals, and it gets that wrong.
# This sets the hook by which it does so, and returns the previous one.
set_frame_hook = _find("paddle.base.core", "set_eval_frame", for_native=False) or (lambda _: None)

_unified = _find("paddle.jit.marker", "unified", for_native=False)
_force_dynamic = _find("paddle.jit.marker", "force_dynamic", for_native=False)


def missing_for_native() -> list[str]:
    return list(_missing)


def traceable(function: _Function) -> _Function:
    """Make to_static call `function` as it does Paddle's own: as it is, with no graph break."""
    if _unified:
        _unified(function)
    return function


def dynamic_only(function: _Function) -> _Function:
    """Make SOT leave its graph to call `function`."""
    if _unified:
        _unified(function, for_sot=False)
    if _force_dynamic:
        _force_dynamic(function)
    return function


def captured(operand: Any) -> Any:
    """Under to_static, a dynamic tensor as a value of the graph. Anything else as it is."""
    tracing = not paddle.in_dynamic_mode() and _in_to_static and _in_to_static()
    return _into_value(operand) if tracing and _into_value else operand


def _called_from(module: str, function: str) -> bool:
    # Paddle keeps no flag for what a trace is for. The stack cannot be left set by an exception.
    frame: Any = sys._getframe()
    while frame:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") == module:
            return True
        frame = frame.f_back
    return False


def tracing_to_save() -> bool:
    return _called_from("paddle.jit.api", "save")


def tracing_for_elsewhere() -> bool:
    """Whether a graph is being built that may be loaded where this package is absent."""
    if paddle.in_dynamic_mode():
        return False
    for_here = _in_to_static and _in_to_static()
    # SOT first traces each call alone, to learn the shape of its result.
    return tracing_to_save() or not (
        for_here or _called_from("paddle.jit.sot.infer_meta", "infer_meta")
    )


def tracing_for_onnx() -> bool:
    return not paddle.in_dynamic_mode() and _called_from("paddle2onnx.convert", "dygraph2onnx")


def trace_afresh_once(function: Any) -> None:
    """Make the next request for this TracedFunction's program bypass its cache."""

    def request(*args: Any, **kwargs: Any) -> Any:
        del function.concrete_program_specify_input_spec
        kwargs["is_prim_infer"] = True
        return function.concrete_program_specify_input_spec(*args, **kwargs)

    function.concrete_program_specify_input_spec = request
