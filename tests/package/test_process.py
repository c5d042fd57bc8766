"""What takes a process of its own: the import, the command line, threads, forks and memory."""

import paddle
import pytest

from ..support.processes import run, run_code


@pytest.mark.parametrize(
    ("module", "message"),
    [("None", "needs PaddlePaddle."), ("types.SimpleNamespace(__version__='3.1.1')", "not 3.1.1")],
)
def test_a_missing_or_old_paddle(module, message):
    code = f"import sys, types; sys.modules['paddle'] = {module}; import paddle_numerics"
    error = run("-c", code, status=1).stderr.splitlines()[-1]
    assert error.startswith("ImportError")
    assert message in error
    assert "pip install" in error


def test_the_import_changes_nothing_and_builds_nothing(tmp_path):
    code = """
    import paddle
    owners = [paddle, paddle.tensor, paddle.tensor.math, paddle.special]
    owners += [paddle.Tensor, paddle.pir.Value]
    before = [dict(vars(owner)) for owner in owners]
    import paddle_numerics
    assert [dict(vars(owner)) for owner in owners] == before
    assert not paddle.jit.api._save_pre_hooks
    """
    run_code(code, imports="", PADDLE_NUMERICS_CACHE=tmp_path)
    assert not list(tmp_path.iterdir())


def command(*arguments, **options):
    return run("-m", "paddle_numerics", *arguments, **options)


@pytest.mark.slow
def test_info_and_build(tmp_path):
    bare = {"PADDLE_NUMERICS_CACHE": tmp_path, "CXX": "/nowhere/g++"}
    assert "portable (CXX is '/nowhere/g++'" in command("info", **bare).stdout
    assert "the build failed: CXX is" in command("build", status=1, **bare).stderr
    built = command("build", PADDLE_NUMERICS_CACHE=tmp_path).stdout.strip()
    assert [built] == [str(file) for file in tmp_path.glob("*.so")]
    info = dict(line.split(":", 1) for line in command("info", **bare).stdout.splitlines())
    assert info["path on CPU"].split()[0] == "native"
    assert info["cache folder"].strip() == str(tmp_path)
    assert info["instruction set"].strip() in ("AVX-512", "AVX2", "SSE2", "NEON")


def test_the_default_backend_comes_from_the_environment():
    code = "pn.entr(paddle.ones([1])); assert not pn._runtime.libraries.adapter.loaded"
    run_code(code, PADDLE_NUMERICS_BACKEND="portable")
    failed = run_code(code, PADDLE_NUMERICS_BACKEND="fast", status=1)
    assert "ValueError: PADDLE_NUMERICS_BACKEND is 'fast'" in failed.stderr


@pytest.mark.skipif(paddle.__version__.startswith("3.2."), reason="Paddle 3.2 has no torch proxy")
def test_the_torch_proxy_finds_the_installed_functions():
    run_code("""
    pn.install()
    paddle.compat.enable_torch_proxy()
    import torch
    zero = paddle.zeros([1])
    assert torch.xlogy(zero, zero).item() == 0
    assert torch.special.xlogy(input=zero, other=zero).item() == 0
    """)


def test_threads_from_the_first_call_on():
    run_code(
        """
    from concurrent.futures import ThreadPoolExecutor
    from scipy.special import xlogy

    def work(seed):
        x, y = np.random.default_rng(seed).uniform(0.5, 2, (2, 200_000))
        for _ in range(10):
            with pn.backend("portable" if seed == 7 else "auto"):
                result = pn.xlogy(paddle.to_tensor(x), paddle.to_tensor(y))
            np.testing.assert_allclose(result.numpy(), xlogy(x, y), 1e-15)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    """,
        OMP_NUM_THREADS=2,
    )


def test_forked_workers_after_threads_and_the_same_bits_on_any_number():
    run_code("""
    x, y = np.random.default_rng(0).uniform(0.5, 2, (2, 300, 1000))

    def compute():
        a, b = paddle.to_tensor(x), paddle.to_tensor(y[0], stop_gradient=False)
        result = pn.xlogy(a, b)
        return np.append(result.numpy(), paddle.grad(result, b)[0].numpy())

    expected = compute()
    for threads in (2, 3):
        paddle.base.core.set_num_threads(threads)
        assert compute().tobytes() == expected.tobytes()

    class Samples(paddle.io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return np.array(compute().tobytes() == expected.tobytes())

    loader = paddle.io.DataLoader(Samples(), num_workers=2, timeout=60, use_shared_memory=False)
    assert [batch.item() for batch in loader] == [True] * 4
    """)


MEASURING = """
    def peak():
        with open("/proc/self/status") as file:
            return int(file.read().split("VmHWM:")[1].split()[0]) * 1024
"""


def test_a_forward_call_allocates_only_its_output():
    run_code(
        MEASURING
        + """
    size = 2**25
    x, row = paddle.full([size // 64, 64], 2.0, "float16"), paddle.full([64], 3.0, "float16")
    pn.xlogy(row, row), pn.xlogy(row, 3)
    before = peak()
    for y in (x, row, 3):
        pn.xlogy(x, y)
    assert size < peak() - before < 1.2 * 2 * size, peak() - before
    """
    )


def test_a_summed_gradient_needs_no_scratch_of_its_own_size():
    run_code(
        MEASURING
        + """
    x, y = paddle.full([2, 2**23], 2.0), paddle.full([2**23], 4.0)
    y.stop_gradient = False
    result = pn.xlogy(x, y)
    before = peak()
    gradient = paddle.grad(result, y, x)[0]
    # Paddle copies the incoming gradient, which is twice the size of y.
    assert peak() - before < 3.3 * 4 * y.size, peak() - before
    assert (gradient.numpy() == 2).all()
    """
    )


def test_a_native_kl_allocates_only_its_gradients():
    run_code(
        MEASURING
        + """
    p, q = paddle.full([2, 2**23], 2.0), paddle.full([2, 2**23], 4.0)
    p.stop_gradient = q.stop_gradient = False
    pn.entr(paddle.ones([1]))
    before = peak()
    result = pn.kl_from_logits(p, q)
    assert peak() - before < 0.1 * 4 * p.size, peak() - before
    paddle.grad(result, [p, q])
    assert peak() - before < 2.2 * 4 * p.size, peak() - before
    """
    )


@pytest.mark.parametrize(
    "call",
    [
        "pn.kl_from_logits(p, q, temperature=0.7, dtype='float32')",
        "sum(pn.log_prob_from_logits(q, label, temperature=0.7, return_entropy=True))",
    ],
    ids=["KL", "label"],
)
def test_one_gradient_of_half_type_logits_takes_little_more_than_itself(call):
    run_code(
        MEASURING
        + f"""
    p, q = (paddle.full([256, 2**17], each, "bfloat16") for each in (2.0, 4.0))
    q.stop_gradient, label = False, paddle.zeros([256], "int64")
    pn.entr(paddle.ones([1]))
    before = peak()
    paddle.grad({call}, q)
    assert peak() - before < 1.25 * 2 * q.size, peak() - before
    """
    )


def test_running_out_of_memory_is_a_memory_error():
    run_code("""
    import pytest, resource
    column, row = paddle.ones([2**17, 1]), paddle.ones([2**17])
    pn.xlogy(row, row)
    resource.setrlimit(resource.RLIMIT_AS, (2**35, 2**35))
    with pytest.raises(MemoryError):
        pn.xlogy(column, row)
    """)


@pytest.mark.parametrize("backend", ["native", "portable"])
def test_a_call_on_logits_warns_of_nothing(backend):
    code = """
    import warnings
    warnings.simplefilter("error")
    x = paddle.to_tensor([[1.0, 2.0]], stop_gradient=False)
    results = pn.log_prob_from_logits(x, paddle.to_tensor([0]), return_entropy=True)
    sum([*results, pn.kl_from_logits(x, -x), pn.js_from_logits(x, -x)]).backward()
    """
    run_code(code, PADDLE_NUMERICS_BACKEND=backend)


def test_off_linux_the_path_is_portable_with_no_warning():
    code = """
    import platform, warnings
    platform.machine = lambda: "riscv64"
    import paddle, paddle_numerics as pn, paddle_numerics.__main__ as command
    warnings.simplefilter("error")
    assert pn.entr(paddle.ones([1])).item() == 0
    command._info()
    """
    assert (
        "portable (the native operators exist only for Linux" in run_code(code, imports="").stdout
    )


@pytest.mark.huge
def test_more_elements_than_an_int32_counts():
    run_code("""
    columns = 2**30 + 3
    x = paddle.full([2, columns], 2.0, "float16")
    x[1, -1] = -4.0
    y = paddle.to_tensor([[1.0], [0.5]], "float16", stop_gradient=False)

    def ends(result):
        return [result[0, 0].item(), result[1, -2].item(), result[1, -1].item()]

    assert ends(pn.signbit(x)) == [False, False, True]
    assert ends(pn.nextafter(x, y)) == [2 - 2**-10, 2 - 2**-10, -4 + 2**-9]
    result = pn.xlogy(x, y)
    assert ends(result) == np.float16([0, 2 * np.log(0.5), -4 * np.log(0.5)]).tolist()
    g = paddle.zeros_like(x)
    g[1, -2:] = 1.0
    assert paddle.grad(result, y, g)[0].tolist() == [[0], [(2 - 4) / 0.5]]
    """)
