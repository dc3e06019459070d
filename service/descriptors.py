"""The limit on open files."""

import resource
from contextlib import suppress


def allow_many_open_files() -> None:
    """Each client and each mapped blob takes one, and the usual soft limit is only 1024."""
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Some systems have a ceiling that no process may reach.
        resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
