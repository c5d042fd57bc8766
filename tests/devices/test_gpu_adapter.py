"""The adapter's GPU branch, on a CPU build of Paddle with a stand-in for the rest."""

import paddle
import pytest

from paddle_numerics._runtime import cache, cuda_library

from ..stand_in import adapter
from ..support.processes import IMPORTS, run_code

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stand_in")]

NOT_A_CPU_BUILD = "import paddle; paddle.base.core.is_compiled_with_ipu = lambda: True\n"
START = """
import sys, pytest
from tests.stand_in.adapter import StandIn
gpu = StandIn(sys.argv[1], connected=sys.argv[2] == "True")
X, Y, G = np.array([[0, 2], [3, 0.5]]), np.array([0.5, 4]), np.array([[1, 2], [3, 4.0]])

def check(tensor, place, expected, bound=1e-15):
    assert str(tensor.place) == f"Place({place})", tensor.place
    np.testing.assert_allclose(gpu.values(tensor), expected, bound)
"""


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    if paddle.is_compiled_with_cuda():
        pytest.skip("the other tests have the real thing")
    library = tmp_path_factory.mktemp("stand_in") / "gpu.so"
    adapter.compile_into(library)
    return lambda code, connected=True: run_code(
        code, library, connected, imports=NOT_A_CPU_BUILD + IMPORTS + START
    )


def test_a_call_runs_on_the_tensors_device_and_stream_and_never_waits(on_gpu):
    on_gpu("""
    x, y = gpu.tensor(X, "gpu:1"), gpu.tensor(Y, "gpu:1")
    with pn.backend("native"):
        check(pn.xlogy(x, y), "gpu:1", X * np.log(Y))
        assert gpu.diary() == [
            "allocate from the ordinary pool while gpu:1 is current",
            "launch 1 on stream 11 while gpu:1 is current",
        ]
        assert gpu.library.stand_in_current_device() == 0
        check(pn.signbit(x), "gpu:1", X < 0)
        check(pn.entr(gpu.tensor(np.ones((0, 3)), "gpu:1")), "gpu:1", np.ones((0, 3)))
    """)


def test_in_a_capture_results_and_workspace_come_from_the_graphs_pool(on_gpu):
    on_gpu("""
    gpu.library.stand_in_set(True, False)
    inputs = [gpu.tensor(each, "gpu:0") for each in (X, Y, G)]
    toward_x, toward_y = gpu.call("pn_xlogy", 1, inputs, [True, True], 2)
    assert gpu.diary() == [
        *["allocate from the graph's pool while gpu:0 is current"] * 3,
        "launch 2 with a workspace on stream 10 while gpu:0 is current",
    ]
    check(toward_x, "gpu:0", G * np.log(Y))
    check(toward_y, "gpu:0", (G * X / Y).sum(0))
    """)


def test_two_predictors_keep_their_own_streams(on_gpu):
    on_gpu("""
    import threading
    from concurrent.futures import ThreadPoolExecutor
    x, both_made = gpu.tensor(X, "gpu:0"), threading.Barrier(2)

    def serve(stream):
        gpu.library.stand_in_use_streams(stream)
        both_made.wait()
        gpu.call("pn_entr", 0, [x], [], 1)
        return gpu.diary()[-1].split()[4]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(serve, [20, 30])) == ["20", "30"]
    """)


def test_a_graphs_operand_on_the_host_is_copied(on_gpu):
    on_gpu("""
    for places, where, copies, waits in [
        (("cpu", "gpu:1"), "gpu:1", 1, 0),
        (("gpu:1", "pinned"), "gpu:1", 1, 1),
        (("pinned", "cpu"), "gpu:0", 2, 1),
        (("cpu", "cpu"), "cpu", 0, 0),
    ]:
        x, y = (gpu.tensor(*each) for each in zip((X, Y), places))
        check(*gpu.call("pn_xlogy", 0, [x, y], [True, True], 1), where, X * np.log(Y))
        events = [line.split()[0] for line in gpu.diary()]
        assert (events.count("copy"), events.count("wait")) == (copies, waits), events
        slopes = gpu.call("pn_xlogy", 1, [x, y, gpu.tensor(G, "cpu")], [True, True], 2)
        check(slopes[1], where, (G * X / Y).sum(0))
        gpu.diary()
    with pytest.raises(RuntimeError, match="differ in dtype or device"):
        gpu.call("pn_xlogy", 0, [gpu.tensor(X, "gpu:0"), gpu.tensor(Y, "gpu:1")], [True, True], 1)
    """)


def test_every_kernel_makes_its_zeros_on_a_gpu_that_is_not_the_current_one(on_gpu):
    on_gpu("""
    x, y, g = (gpu.tensor(each, "gpu:1") for each in (X, Y, G))
    missing = paddle.Tensor.__new__(paddle.Tensor)
    _, toward_y, toward_g = gpu.call("pn_xlogy", 2, [x, y, g, missing, y], [False, True], 3)
    check(toward_y, "gpu:1", (-G * X / Y).sum(0))
    check(toward_g, "gpu:1", X)
    check(gpu.call("pn_xlogy", 1, [x, y, missing], [True, False], 2)[0], "gpu:1", 0 * X)
    check(gpu.call("pn_alias1", 0, [x], [], 2)[1], "gpu:1", 0)
    check(gpu.call("pn_alias1", 1, [missing, x], [], 1)[0], "gpu:1", 0)
    assert all(line.endswith("gpu:1 is current") for line in gpu.diary())
    assert gpu.library.stand_in_current_device() == 0
    """)


def test_a_failed_launch_is_an_external_error_and_a_bad_call_is_not(on_gpu):
    on_gpu("""
    gpu.library.stand_in_set(False, True)
    with pytest.raises(OSError, match=r"External.*entr.*too many resources"):
        paddle._C_ops._run_custom_op("pn_entr", gpu.tensor(X, "gpu:1"))
    with pytest.raises(ValueError, match="no kernel for this dtype"):
        paddle._C_ops._run_custom_op("pn_entr", gpu.tensor([1], "gpu:1", "int32"))
    assert gpu.library.stand_in_current_device() == 0
    """)


def test_a_model_on_a_gpu_says_what_is_missing(on_gpu):
    code = """
    with pytest.raises(RuntimeError, match="CUDA kernels of paddle_numerics are not loaded"):
        gpu.call("pn_entr", 0, [gpu.tensor(X, "gpu:0")], [], 1)
    """
    on_gpu(code, connected=False)


@pytest.mark.skipif(paddle.is_compiled_with_cuda(), reason="this Paddle has them")
def test_a_paddle_without_the_gpus_functions_has_no_native_gpu_path():
    with pytest.raises(cache.BuildError, match=r"hides its GPU's stream.*undefined symbol"):
        cuda_library.paddle_functions()


def test_rows_run_on_the_gpu_and_a_bad_label_is_not_waited_for(on_gpu):
    on_gpu("""
    x, label = gpu.tensor(X, "gpu:1"), gpu.tensor(np.array([[1], [7]]), "gpu:1", "int64")
    logs = X / 0.5 - np.log(np.exp(X / 0.5).sum(1, keepdims=True))
    with pn.backend("native"):
        result = pn.log_prob_from_logits(x, label, temperature=0.5)
    *allocations, launch = gpu.diary()
    check(result, "gpu:1", [logs[0, 1:], [np.nan]], 1e-13)
    assert set(allocations) == {"allocate from the ordinary pool while gpu:1 is current"}
    assert launch.endswith("on stream 11 while gpu:1 is current")
    """)


def test_the_operators_of_release_0_2_0_run_on_the_gpu(on_gpu):
    on_gpu("""
    x, g = gpu.tensor(X, "gpu:0"), gpu.tensor(G, "gpu:0")
    p = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    (gradient,) = gpu.call("pn_log_softmax", 1, [x, g], [-1, True], 1)
    assert "launch rows on stream 10 while gpu:0 is current" in gpu.diary()
    check(gradient, "gpu:0", G - p * G.sum(1, keepdims=True), 1e-12)
    """)
