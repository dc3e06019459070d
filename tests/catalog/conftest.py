import pytest

from tests.catalog.workbench import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "plugins")
