"""The CUDA library's C interface, with its threads run on the CPU. make builds that library."""

import pytest

from ..support.processes import ROOT, run, run_code

LIBRARY = ROOT / "build/release/libpn_simulated_cuda.so"


@pytest.mark.peers
def test_the_gpu_benchmark_runs_without_paddle(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['paddle'] = None")
    command = ["-m", "benchmarks.cuda", LIBRARY, "--device=cpu", "--side=32", "--rounds=1"]
    rows = run(
        *command, "--no-compile", "--only=bfloat16", python_path=tmp_path
    ).stdout.splitlines()
    assert len(rows) == 2 + 47
    (row,) = (each for each in rows if each.startswith("xlogy bfloat16 y a row backward"))
    assert row.count("%") == 4
    compiled = run(*command, "--only=xlogy float32 plain back", python_path=tmp_path).stdout
    assert compiled.count("%") == 5


@pytest.mark.peers
def test_the_gpu_benchmark_of_rows_runs():
    options = ["--device=cpu", "--shape", "3", "700", "--rounds=1", "--no-compile"]
    rows = run(
        "-m", "benchmarks.cuda_rows", LIBRARY, *options, "--only=bfloat16"
    ).stdout.splitlines()
    assert [row.count("%") for row in rows] == [0, 4, 4, 4, 3, 3, 3, 3]


@pytest.mark.huge
def test_more_positions_than_an_int32_counts():
    code = """
    import sys
    from benchmarks.c_interface import GRAD_X, GRAD_Y, VALUE, Library, memory_of_array as memory

    library = Library(sys.argv[1], lambda size: memory(np.empty(size, np.uint8)))

    def call(name, inputs, outputs):
        outputs = {part: memory(x) for part, x in outputs.items()}
        library.bind(name, [*map(memory, inputs)], outputs)(0)

    rows, columns = 46_349, 46_351
    assert rows * columns > 2**31
    column = (1 + np.arange(rows) % 1000 / 1024).astype("f2")[:, None]
    row = (1 + np.arange(columns) % 997 / 1024).astype("f2")
    result = np.zeros((rows, columns), "f2")
    call("nextafter", [column, row], {VALUE: result})
    for i in range(1000):
        assert (result[i::1000].view("u2") == np.nextafter(column[i], row).view("u2")).all()

    # The sum over the outermost axis cannot be split, and the other can.
    g, toward_x, toward_y = np.full(1, 2.0**-10, "f2"), np.zeros_like(column), np.zeros_like(row)
    call("xlogy", [column, row, g], {GRAD_X: toward_x, GRAD_Y: toward_y})
    x, y = column.astype("f8"), row.astype("f8")
    np.testing.assert_allclose(toward_x, np.log(y).sum() / 1024, 2**-11)
    np.testing.assert_allclose(toward_y, x.sum() / y / 1024, 2**-11 * 1.001)
    """
    run_code(code, LIBRARY, imports="import numpy as np\n")
