"""A real service for any test that wants one."""

from contextlib import ExitStack

import pytest

from tests.servers import Service


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One service without tokens, shared by all tests. So leave its processes and ops alone."""
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="session")
def client(service):
    with service.client() as connected:
        yield connected


@pytest.fixture(scope="session")
def http(service):
    """An httpx client of the shared service."""
    with service.http() as connected:
        yield connected


@pytest.fixture
def start_service(tmp_path):
    """`start_service(*flags, **variables)` gives a test a service of its own."""
    with ExitStack() as stack:
        yield lambda *flags, **variables: stack.enter_context(
            Service(tmp_path / "service", *flags, **variables)
        )
