import gc
import os
import sys
import zlib

import paddle
import pytest
from hypothesis import HealthCheck, settings

import paddle_numerics as pn
from paddle_numerics._declarations import FUNCTIONS

from .support import block_arguments, cinn_front_end, gpu_habits

# Otherwise SOT runs a graph of fewer than ten operators in dynamic mode.
os.environ["MIN_GRAPH_SIZE"] = "0"
# FLAGS_check_nan_inf starts a dozen threads, which would spin on the cores of other tests.
os.environ["KMP_BLOCKTIME"] = "0"
block_arguments.return_copies()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

_PATHS = ("native", "portable") if sys.platform == "linux" else ("portable",)
_HAS_GPU = paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() > 0
_PLACES = [(path, device) for device in ["cpu"] + ["gpu"] * _HAS_GPU for path in _PATHS]
_QUICK_GRAPHS = [{"mode": "static"}, {"dtype": "float32", "path": "native"}]
_RARE_GRAPHS = [
    {"dtype": "float16"},
    {"dtype": "float64"},
    {"dtype": "bfloat16", "path": "portable", "mode": "sot"},
]


def pytest_addoption(parser):
    parser.addoption(
        "--amp", choices=["O1", "O2", "OD"], help="run inside mixed precision at this level"
    )
    parser.addoption("--cinn", action="store_true", help="run to_static with CINN's front end")
    parser.addoption(
        "--each-value",
        action="store_true",
        help="for a repeated run: try each value of a parameter on each path, not each combination",
    )


def _is_on_a_gpu(item, case):
    """On the plug-in device: its own tests, and the GPU's quick cases in dynamic mode."""
    if item.get_closest_marker("device"):
        return case["device"] != "cpu"
    is_slow = item.get_closest_marker("slow") or item.get_closest_marker("exhaustive")
    uses_the_cpu_predictor = "predictor" in item.name
    is_left_out = is_slow or uses_the_cpu_predictor
    return case["device"] == "gpu" and case["mode"] == "dynamic" and not is_left_out


def pytest_configure(config):
    if config.getoption("cinn"):
        cinn_front_end.turn_on()
    if config.getoption("each_value"):
        config.pluginmanager.register(_EachValue())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A graph takes long to trace, so most cases with one are slow, and the rarest exhaustive."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        case = {
            "mode": getattr(given.get("run"), "__name__", "dynamic"),
            "dtype": given.get("dtype", "float32"),
            "path": given.get("path", ["native"])[0],
            "device": given.get("path", [None, None])[1],
        }
        if _is_on_a_gpu(item, case):
            item.add_marker(pytest.mark.on_a_gpu)
        marker = item.get_closest_marker("quick_graphs")
        quick = [marker.kwargs] if marker else _QUICK_GRAPHS
        if case["mode"] == "dynamic" or any(each.items() <= case.items() for each in quick):
            continue
        item.add_marker(pytest.mark.slow)
        if any(each.items() <= case.items() for each in _RARE_GRAPHS):
            item.add_marker(pytest.mark.exhaustive)


class _EachValue:
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        """The cases are taken in a fixed shuffle, so that the values meet in varied ways."""
        seen, kept = set(), set()
        for item in sorted(items, key=lambda each: zlib.crc32(each.nodeid.encode())):
            given = item.callspec.params if hasattr(item, "callspec") else {}
            test = (item.nodeid.partition("[")[0], given.get("path"))
            values = {test, *((test, name, _name_of(value)) for name, value in given.items())}
            if values - seen:
                kept.add(item)
            seen |= values
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def _name_of(value):
    return value if isinstance(value, (str, int, float)) else id(value)


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """SOT collects garbage at each trace. To walk pytest's own objects would take it a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _start_on_the_cpu():
    paddle.set_device("cpu")


@pytest.fixture(autouse=True)
def _mixed_precision(request, monkeypatch):
    if level := request.config.getoption("amp"):
        # Around our calls and the backward passes, but not the tests' own arithmetic.
        calls = [(pn, name) for name in FUNCTIONS] + [(paddle.Tensor, "backward")]
        for owner, name in calls:
            wrapped = gpu_habits.autocast(level)(getattr(owner, name))
            monkeypatch.setattr(owner, name, paddle.jit.not_to_static(wrapped))


@pytest.fixture(params=_PLACES, ids="-".join)
def path(request):
    """Each path on each device. A native path that cannot be had is an error, not a skip."""
    name, device = request.param
    paddle.set_device(device)
    with pn.backend(name):
        yield name


@pytest.fixture
def checking_nan_and_inf(monkeypatch):
    """Gives a switch for Paddle's flag. Under it, each operator would format the whole stack."""
    monkeypatch.setattr(sys, "tracebacklimit", 0, raising=False)

    def check(on):
        paddle.set_flags({"FLAGS_check_nan_inf": on})

    yield check
    check(False)


@pytest.fixture
def native():
    with pn.backend("native"):
        yield


@pytest.fixture
def installed():
    pn.install()
    yield
    pn.uninstall()
