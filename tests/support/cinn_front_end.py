"""`to_static` as a GPU runs it by default, but for CINN's code generator, which a CPU build lacks.

That leaves prim mode, which breaks operators into simpler ones, and automatic recomputation.
"""

import contextlib

import paddle
from paddle.base import framework
from paddle.jit import api
from paddle.jit.dy2static import pir_partial_program

BACKEND = [None]  # what the tests pass to `to_static`


def turn_on():
    BACKEND[0] = "CINN"
    api.infer_use_cinn_backend = lambda backend, _: backend.is_cinn()
    for name in ("apply_cinn_pass", "reduce_as_sum_pass", "bind_symbolic_constraints"):
        setattr(paddle.base.libpaddle.pir, name, lambda *_: None)
    pir_partial_program.auto_layout_is_enabled = lambda: False

    # A CPU build has no such flag.
    real_guard, uses_cinn = framework.flag_guard, [False]

    @contextlib.contextmanager
    def cinn_guard(value):
        before, uses_cinn[0] = uses_cinn[0], value
        try:
            yield
        finally:
            uses_cinn[0] = before

    framework.flag_guard = lambda name, value: (
        cinn_guard(value) if name == "FLAGS_use_cinn" else real_guard(name, value)
    )
    framework.in_cinn_mode = lambda: uses_cinn[0]
