"""Mixed precision on a CPU, and a place that the plug-in device cannot give a tensor."""

import contextlib

import paddle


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
    place = property(lambda t: Elsewhere() if t is tensor else real.__get__(t))
    monkeypatch.setattr(paddle.Tensor, "place", place)
