"""`npuforge scheduler`: Dask's scheduler, with safe settings."""

import asyncio
from collections.abc import Callable

from distributed import Scheduler

from service.errors import CannotStart
from service.farm.dask_setup import (
    NO_DASHBOARD,
    configure_dask,
    on_stop_signal,
    protocol_for,
    security_for,
)
from service.logs import start_logging
from service.settings import SchedulerSettings
from service.version import farm_version


def run_scheduler(settings: SchedulerSettings, announce: Callable[[str], None]) -> None:
    start_logging(settings.log_level)
    configure_dask()
    asyncio.run(_run(settings, announce))


async def _run(settings: SchedulerSettings, announce: Callable[[str], None]) -> None:
    stop = on_stop_signal()
    scheduler = Scheduler(
        host=settings.host,
        port=settings.port,
        protocol=protocol_for(settings.tls_dir),
        security=security_for(settings.tls_dir, settings.host),
        dashboard=False,
        dashboard_address=NO_DASHBOARD,
        # We use none, and `spans` would keep a record of every order for good.
        extensions={},
    )
    version = farm_version()
    scheduler.handlers["npuforge_version"] = lambda: version
    try:
        await scheduler
    except RuntimeError as error:
        raise CannotStart(f"The scheduler cannot start: {error.__cause__ or error}") from None
    announce(scheduler.address)
    await stop.wait()
    await scheduler.close()
