import pytest

from .problems import noting_products, small_tiles


@pytest.fixture(autouse=True)
def _small_tiles():
    with small_tiles():
        yield


@pytest.fixture(params=[1200, 1 << 30], ids=["whole rows", "one tile"])
def keeping(request):
    """Tiles are kept: those of a few whole rows, or all of them."""
    with small_tiles(kept=request.param):
        yield


@pytest.fixture
def products():
    with noting_products() as shapes:
        yield shapes
