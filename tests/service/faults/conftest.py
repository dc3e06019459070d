"""Every test here runs on both set-ups."""

import pytest

from tests import farms


@pytest.fixture(scope="session", params=["one_machine", "several_machines"])
def any_farm(request, tmp_path_factory):
    if request.param == "several_machines":
        farms.require_servers()
    with getattr(farms, request.param)(tmp_path_factory.mktemp(request.param)) as farm:
        yield farm


@pytest.fixture
def farm(any_farm):
    any_farm.await_health()
    return any_farm
