"""The parts of the service, put together, started and stopped."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, get_args

from prometheus_client import Gauge, generate_latest
from sqlalchemy import select

from schemas.farm import DeviceState, WorkerState
from service.compiles import Compiles
from service.errors import CannotStart, Unavailable
from service.farm.catalog import Catalog
from service.farm.devices import DevicePool
from service.farm.executor import Executor
from service.farm.jobs import Jobs
from service.farm.machine import Machine
from service.farm.progress import Progress
from service.farm.runs import Runs
from service.farm.workers import Workers
from service.logs import logger
from service.metrics import Metrics
from service.model_files import ModelFiles
from service.ops import Ops
from service.outlines import Outlines
from service.settings import Settings, is_loopback
from service.store.blobs import Blobs
from service.store.database import Database, sole_use
from service.store.files import BlobFiles
from service.store.jobs import remove_jobs
from service.store.models import Models
from service.store.tokens import Gate

_LONGEST_SWEEP_PAUSE_S = 60


class Service:
    def __init__(
        self, settings: Settings, database: Database, executor: Executor, token: str | None
    ) -> None:
        self.settings = settings
        self.database = database
        self.executor = executor
        self.gate = Gate(database, token, public=not is_loopback(settings.host))
        self.metrics = metrics = Metrics()
        self.catalog = catalog = Catalog(settings)
        self.blobs = blobs = Blobs(database, BlobFiles(settings), settings)
        self.ops = Ops(database, blobs, catalog, settings)
        self.models = models = Models(database, settings)
        self.workers = workers = Workers(executor, blobs, catalog, settings, metrics)
        self._reading = Machine(
            settings.model_copy(update={"workers": settings.readers, "devices": 0})
        )
        self.readers = Workers(self._reading, blobs, catalog, settings, metrics)
        """For work on built models, which so waits for no compile, and for no farm."""
        self.jobs = Jobs(database, blobs, workers, catalog, settings, metrics)
        self.progress = Progress(database, self.jobs)
        outlines = Outlines(blobs.files, settings)
        self.compiles = Compiles(blobs, models, outlines, self.jobs, catalog, metrics)
        self.model_files = ModelFiles(blobs, models, self.readers, self.ops)
        self.devices = DevicePool(executor, database, settings)
        self.runs = Runs(executor, self.devices, blobs, catalog, settings, metrics)
        self._stop_by: float | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self.blobs.files.check_at_start()
            if not self.settings.store:
                self.blobs.files.remove_drafts(older_than_s=0)
            stack.push_async_callback(self.executor.close)
            await self.executor.start(self._refresh)
            stack.push_async_callback(self._reading.close)
            await self._reading.start(self.readers.slots.refresh)
            stack.push_async_callback(self.ops.close)
            await self.ops.start()
            await self.devices.restore()
            stack.push_async_callback(self.runs.close)
            stack.push_async_callback(self._drain)
            await self.jobs.resume()
            for chore in self._keep_house, self.devices.keep_record:
                stack.callback(asyncio.create_task(chore()).cancel)
            yield

    def begin_to_stop(self) -> None:
        """Requests in flight, and compiles that have begun, get the drain timeout to finish."""
        timeout = self.settings.drain_timeout
        self._stop_by = time.monotonic() + timeout
        self.progress.close()
        asyncio.get_running_loop().call_later(timeout, self.jobs.turn_waiters_away)

    async def check_ready(self) -> None:
        if self._stop_by is not None:
            raise Unavailable.of("shutting_down", "The service is stopping.")
        await self.database.read(lambda connection: connection.scalar(select(1)))
        await asyncio.to_thread(self.blobs.files.check)
        if not any(worker.state in ("idle", "busy") for worker in self.workers.slots.describe()):
            raise Unavailable.of("no_worker", "No compile worker is ready. See /workers.")

    def report_metrics(self) -> bytes:
        metrics, workers, devices = self.metrics, self.workers.slots, self.devices
        _count(metrics.jobs, ["queued", "running"], self.jobs.flight_of.values())
        _count(metrics.workers, get_args(WorkerState), workers.describe())
        _count(metrics.devices, get_args(DeviceState), devices.describe())
        return generate_latest(metrics.registry)

    def _refresh(self) -> None:
        self.workers.slots.refresh()
        self.devices.refresh()

    async def _drain(self) -> None:
        await self.jobs.drain(max(0, (self._stop_by or 0) - time.monotonic()))

    async def _keep_house(self) -> None:
        settings = self.settings
        lifetimes = settings.upload_ttl, settings.job_ttl, settings.model_ttl or settings.job_ttl
        while True:
            try:
                await self.database.write(remove_jobs, time.time() - settings.job_ttl)
                await self.models.sweep()
                await self.blobs.sweep()
            except Exception:
                logger.exception("what has expired could not be removed")
            await asyncio.sleep(min(_LONGEST_SWEEP_PAUSE_S, min(lifetimes) / 2))


def _count(gauge: Gauge, states: Iterable[str], things: Iterable[Any]) -> None:
    counts = Counter(thing.state for thing in things)
    for state in states:
        gauge.labels(state).set(counts[state])


@asynccontextmanager
async def open_service(settings: Settings, token: str | None) -> AsyncIterator[Service]:
    async with AsyncExitStack() as stack:
        executor = _make_executor(settings)
        settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        stack.enter_context(sole_use(settings.data_dir / "server.lock", settings.data_dir))
        database = Database(settings, exclusive=True)
        stack.callback(database.close)
        service = Service(settings, database, executor, token)
        await stack.enter_async_context(service.running())
        yield service


def _make_executor(settings: Settings) -> Executor:
    if not settings.scheduler:
        if not settings.workers:
            raise CannotStart("--workers must be at least 1, unless there is a --scheduler.")
        return Machine(settings)
    from service.farm.cluster import Cluster

    return Cluster(settings)
