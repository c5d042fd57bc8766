import threading

import numpy as np
import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics._compat import private
from paddle_numerics._compat.mode import DYNAMIC
from paddle_numerics._core import backend
from paddle_numerics._elementwise import direct
from paddle_numerics._runtime import cuda_library, libraries

from ..elementwise.table import each_operator
from ..support.modes import ast, dynamic, sot, static


@pytest.fixture
def native_calls(monkeypatch):
    calls, run, value = [], private.run_operator, direct.value

    def directly(name, *operands):
        result = value(name, *operands)
        calls.extend([f"pn_{name}"] * (result is not None))
        return result

    def by_paddle(name, *arguments):
        calls.append(f"pn_{arguments[-1]}" if name in ("pn_unary", "pn_binary") else name)
        return run(name, *arguments)

    monkeypatch.setattr(direct, "value", directly)
    monkeypatch.setattr(private, "run_operator", by_paddle)
    return calls


@each_operator
def test_each_path_is_the_one_asked_for(op, path, native_calls):
    dynamic(op, op.ordinary("float32", (3,)))
    if op.has_kernel or path == "portable":
        assert native_calls == [f"pn_{op.name}"] * (path == "native")
    else:
        assert "pn_poisson_log_density" in native_calls


@pytest.mark.parametrize(
    ("run", "native"), [(dynamic, True), (ast, True), (sot, True), (static, False)]
)
def test_what_auto_chooses(run, native, native_calls):
    with pn.backend("auto"):
        run(pn.xlogy, [np.ones(2), np.ones(2)])
    assert bool(native_calls) == native


def test_other_devices_are_portable_unless_asked():
    assert not backend.is_native(DYNAMIC, "xpu")
    with pn.backend("native"), pytest.raises(RuntimeError, match="no kernels for xpu"):
        backend.is_native(DYNAMIC, "xpu")


def test_native_cuda_needs_a_cuda_paddle(native, monkeypatch):
    monkeypatch.setattr(paddle.base.core, "is_compiled_with_cuda", lambda: False)
    monkeypatch.setattr(cuda_library, "library", libraries.Library(cuda_library._load))
    with pytest.raises(RuntimeError, match="built without CUDA"):
        backend.is_native(DYNAMIC, "gpu:0")


def test_blocks_nest_and_end_with_an_exception(native_calls):
    x = paddle.ones([1])
    with pn.backend("portable"):
        with pytest.raises(TypeError), pn.backend("native"):
            pn.xlogy(pn.entr(x), None)
        pn.signbit(x)
    pn.spacing(x)
    assert native_calls == ["pn_entr", "pn_spacing"]


def test_a_block_is_for_its_own_thread(native_calls):
    with pn.backend("portable"):
        thread = threading.Thread(target=pn.entr, args=[paddle.ones([1])])
        thread.start()
        thread.join()
    assert native_calls == ["pn_entr"]


def test_an_unknown_name():
    with pytest.raises(ValueError, match=r"'fast'.*auto, native, portable"), pn.backend("fast"):
        pass
