import zipfile

import pytest

from .processes import ROOT, run, run_code


@pytest.mark.wheel
def test_a_wheel_built_from_the_sdist_runs_the_native_path_outside_the_checkout(tmp_path):
    run("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert (tmp_path / "site/paddle_numerics/py.typed").exists()
    code = """
    import importlib.metadata, sys
    assert pn.__file__.startswith(sys.argv[1]), pn.__file__
    assert pn.__version__ == importlib.metadata.version("paddle-numerics")
    with pn.backend("native"):
        assert pn.xlogy(paddle.zeros([1]), 0).item() == 0
    """
    site, cache = tmp_path / "site", tmp_path / "cache"
    run_code(code, site, cwd=tmp_path, PYTHONPATH=site, PADDLE_NUMERICS_CACHE=cache)
