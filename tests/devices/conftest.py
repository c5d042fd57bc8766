import pytest

from ..stand_in.machines import Machine


@pytest.fixture
def source(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def wheel(source):
    source.install_wheel()
    return source
