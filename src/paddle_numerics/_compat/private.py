"""Every private Paddle API that we use, with the reason. Any of them may be missing (None)."""

import importlib
import operator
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

# paddle.assign(x, output). In a graph of Paddle 3.2 that returns `output` as it was before, so the
# predictor drops the assignment as unused.
assign_into = _find("paddle._C_ops", "assign_out_", for_native=False) or paddle.assign

# Makes a graph's tensor, as a Python object, stand for another from here on.
rebind = _find("paddle.pir", "Value.value_assign", for_native=False)

# Tensor.register_hook, less a wrapper that costs as much again.
add_hook = (
    _find("paddle", "Tensor._register_grad_hook", for_native=False) or paddle.Tensor.register_hook
)

# A distributed tensor's own shard, and back. The public local_map takes all shards to be equally
# large, and fails on an empty one.
local_value = _find("paddle", "Tensor._local_value", for_native=False)
local_shape = operator.attrgetter("_local_shape")
from_local = _find("paddle.distributed.auto_parallel.api", "dtensor_from_local", for_native=False)
share_contents = _find("paddle", "Tensor._share_underline_tensor_to", for_native=False)
set_shape = _find("paddle.base.core", "DenseTensor._set_dims", for_native=False)

# The dtypes as older Paddle code names them, and as some private functions still want them.
VAR_TYPES = _find("paddle.base.framework", "paddle_type_to_proto_type", for_native=False) or {}

# The public ProcessMesh takes a serial number, from which distributed dropout makes its seeds.
# A mesh that only some ranks made would change the seeds of later meshes on those ranks alone.
unlisted_mesh = _find("paddle.base.core", "ProcessMesh", for_native=False)

# The operators that auto_cast runs in a half type, and those that it runs in float32.
autocast_lists = _find("paddle.base.core", "_get_amp_op_list", for_native=False)

# Whether a tensor still has its memory, which sharding frees.
has_memory = _find("paddle", "Tensor._is_initialized", for_native=False)

# Paddle 3.2 has no public way to ask whether a CUDA graph is being captured.
is_capturing = _find("paddle.base.core", "is_cuda_graph_capturing")

# Tells a graph of to_static, which runs here, from a static program, which may run anywhere.
in_to_static = _find("paddle.base.dygraph.base", "in_to_static_mode")

# What Paddle's own operators do with a dynamic tensor that reaches a graph of to_static.
into_value = _find("paddle.pir.core", "_convert_into_value", for_native=False)

# Together these stop jit.save from reusing a graph that was traced with the native operators.
before_save = _find("paddle.jit.api", "_register_save_pre_hook")
TracedFunction = _find("paddle.jit.dy2static.program_translator", "ASTStaticFunction")
_find(
    "paddle.jit.dy2static.program_translator",
    "ASTStaticFunction.concrete_program_specify_input_spec",
)

# After a graph break SOT would rewrite the bytecode of our internals, and it gets that wrong.
# This sets the hook by which it does so, and returns the previous one.
set_frame_hook = _find("paddle.base.core", "set_eval_frame", for_native=False) or (lambda _: None)

_unified = _find("paddle.jit.marker", "unified", for_native=False)
_force_dynamic = _find("paddle.jit.marker", "force_dynamic", for_native=False)
_SotExtraInfo = _find("paddle.jit.sot.utils.exceptions", "SotExtraInfo", for_native=False)


def set_dtype(x: paddle.Tensor, typed_place: Any, dtype: Any) -> None:
    """Keeps the bytes, if the dtype is as wide as that of `x`."""
    x.get_tensor()._mutable_data(typed_place, VAR_TYPES[dtype])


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


def leaving_sot_graph(error: Exception) -> Exception:
    """On meeting `error`, SOT leaves its graph and makes the call in dynamic mode."""
    if _SotExtraInfo:
        _SotExtraInfo(need_breakgraph=True).attach(error)
    return error
