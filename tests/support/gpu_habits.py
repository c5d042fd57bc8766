"""What Paddle does on a GPU and not on a CPU, put on the CPU. docs/cuda.md has the sources."""

import contextlib

import paddle
import pytest

import paddle_numerics as pn


@contextlib.contextmanager
def gpu_arithmetic():
    log = paddle.log

    def coarse_log(x, name=None):
        # The error of Paddle 3.2's __logf near 1 is absolute.
        return log(x) + 2.0**-22 if x.dtype == paddle.float32 else log(x)

    with pytest.MonkeyPatch.context() as patch:
        for owner in (paddle, paddle.Tensor, paddle.pir.Value):
            patch.setattr(owner, "log", coarse_log)
            patch.setattr(owner, "log1p", lambda x, name=None: coarse_log(1 + x))
        yield


@contextlib.contextmanager
def autocast(level, dtype="bfloat16"):
    """Paddle's own block stays off on a CPU."""
    with paddle.amp.auto_cast(level=level, dtype=dtype):
        state = paddle.base.core._get_amp_attrs()
        state._amp_level, state._amp_dtype = getattr(paddle.base.core.AmpLevel, level), dtype
        lists = paddle.amp.auto_cast.__globals__["_update_list"](None, None, level, dtype)
        paddle.base.core._set_amp_op_list(*lists)
        yield


def pretend_place(monkeypatch, tensor, name):
    """Makes one tensor say that it is somewhere other than on the CPU."""

    class Elsewhere:
        def is_cpu_place(self):
            return False

        def is_gpu_place(self):
            return False

        def __str__(self):
            return name

    real = paddle.Tensor.place
    monkeypatch.setattr(pn._compat.private, "IS_CPU_BUILD", False)
    place = property(lambda t: Elsewhere() if t is tensor else real.__get__(t))
    monkeypatch.setattr(paddle.Tensor, "place", place)
