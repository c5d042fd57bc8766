import pytest

from .problems import small_tiles


@pytest.fixture(autouse=True)
def _small_tiles():
    with small_tiles():
        yield
