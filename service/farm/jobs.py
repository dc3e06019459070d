"""A job's life: committed, queued, tried, and ended with its outcome on disk."""

import asyncio
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection

from schemas.jobs import JobState
from schemas.problems import Refusal
from service.errors import Conflict, StorageFull, Unavailable, internal_error
from service.farm.catalog import Catalog
from service.farm.executor import Interrupted, ProcessDied
from service.farm.flight import Flight, LiveJob
from service.farm.slots import Ticket
from service.farm.workers import MAX_ATTEMPTS, Allowance, Workers, killed_its_workers
from service.logs import log, logger
from service.metrics import Metrics
from service.settings import Settings
from service.spec import BuildRecord, BuiltModel, CompileSpec, digest_of
from service.store.blobs import Blobs, require_readable
from service.store.database import Database
from service.store.jobs import add_job, count_attempts, end_job, read_job, unfinished_jobs
from service.store.models import claim_model, find_build, save_build, save_model
from service.store.tokens import OPERATOR, Caller
from service.work.compiling import run_job
from service.work.workshop import Order

_OUTAGE_PAUSE_S = 1.0


class Jobs:
    def __init__(
        self,
        database: Database,
        blobs: Blobs,
        workers: Workers,
        catalog: Catalog,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self.flight_of: dict[str, Flight] = {}
        """By the id of each unfinished job."""
        self.is_stopping = False
        """A signal to stop may reach the workers too, so their deaths then count for nothing."""
        self._flights: dict[str, Flight] = {}
        self._database = database
        self._blobs = blobs
        self._workers = workers
        self._catalog = catalog
        self._metrics = metrics
        self._allowance = Allowance("jobs", settings.max_queued)

    async def resume(self) -> None:
        for row in await self._database.read(unfinished_jobs):
            job = LiveJob(row.id, row.owner, CompileSpec.restore(row.spec), row.created_at)
            self._board(job, row.attempts)

    async def submit(self, spec: CompileSpec, caller: Caller) -> LiveJob:
        """Accept a job. From here on it ends whatever becomes of its client, or of this server."""
        job = LiveJob(secrets.token_hex(16), caller.name, spec, time.time())

        def accept(connection: Connection) -> None:
            # A blob may have gone since the request was read. From here on it is held.
            require_readable(connection, caller, spec.blobs)
            add_job(connection, job.id, job.owner, spec, job.created_at)

        with self._allowance.one_more(caller.name), self._blobs.holding(spec.blobs):
            await self._blobs.check_quota(caller)
            await self._database.write(accept)
        self._board(job)
        return job

    async def reuse(
        self, spec: CompileSpec, caller: Caller, job_id: str | None = None
    ) -> BuildRecord | None:
        """Give the caller an earlier build, if there is one. `job_id` records that as a job."""
        build = await self._find_build(spec)

        def claim(connection: Connection, build: BuildRecord) -> bool:
            if not claim_model(connection, caller.name, build.model_id, (spec, build)):
                return False
            if job_id:
                add_job(connection, job_id, caller.name, spec, time.time())
                end_job(connection, job_id, "succeeded", queued_s=0, **_result(build, cached=True))
            return True

        if build is None or not await self._database.write(claim, build):
            return None
        self._metrics.cache_hits.inc()
        return build

    async def cancel(self, job_id: str, caller: Caller) -> None:
        """The compile stops only if no other job waits for it."""

        def cancel(connection: Connection) -> None:
            state = read_job(connection, job_id, caller).state
            if not end_job(connection, job_id, "cancelled") and state != "cancelled":
                raise Conflict.of("job_ended", f"The job has already {state}.")

        await self._database.write(cancel)
        if flight := self.flight_of.get(job_id):
            self._end(flight.jobs[job_id], "cancelled", _cancelled())
            if not flight.jobs and flight.task:
                self._retire(flight)
                flight.task.cancel()

    def turn_waiters_away(self) -> None:
        """The server is stopping. The jobs stay committed, for its next start."""
        for job_id, flight in self.flight_of.items():
            message = f"The service is stopping. Job {job_id} goes on when it is back."
            _settle(flight.jobs[job_id], Unavailable.of("shutting_down", message))

    async def drain(self, timeout_s: float) -> None:
        """Let the compiles that have begun finish, and begin no more."""
        self._workers.slots.close()
        tasks = {flight.task: flight for flight in self._flights.values() if flight.task}
        if running := [task for task, flight in tasks.items() if flight.state == "running"]:
            await asyncio.wait(running, timeout=timeout_s)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _board(self, job: LiveJob, attempts: int = 0) -> None:
        spec = job.spec
        # Jobs share a compile only if each may read all that it will read.
        others = " ".join(sorted(set(spec.blobs) - {spec.source.digest}))
        key = digest_of(spec.key, others, spec.catalog.index or "") if spec.use_cache else job.id
        if key not in self._flights:
            self._flights[key] = flight = Flight(key, spec, attempts)
            flight.task = asyncio.create_task(self._fly(flight))
        flight = self.flight_of[job.id] = self._flights[key]
        if flight.ticket:
            self._workers.slots.enqueue(flight.ticket, job.owner)
        flight.jobs[job.id] = job
        self._allowance.counts[job.owner] += 1
        self._blobs.hold(spec.blobs)

    async def _fly(self, flight: Flight) -> None:
        try:
            with self._blobs.holding(flight.spec.blobs):
                await self._compile(flight)
        except Refusal as refusal:
            await self._fail(flight, refusal)
        except Exception:
            logger.exception("a compile failed", extra={"fields": {"jobs": list(flight.jobs)}})
            await self._fail(flight, internal_error())
        finally:
            self._retire(flight)

    async def _compile(self, flight: Flight) -> None:
        while flight.jobs:
            try:
                await self._try_once(flight)
            except ProcessDied as death:
                if self.is_stopping:
                    continue
                flight.attempts += 1
                if flight.attempts >= MAX_ATTEMPTS:
                    raise killed_its_workers(death) from None
                await self._persist(count_attempts, list(flight.jobs), flight.attempts)
            except Interrupted:
                pass
            except Unavailable:
                await asyncio.sleep(_OUTAGE_PAUSE_S)

    async def _try_once(self, flight: Flight) -> None:
        spec, slots = flight.spec, self._workers.slots
        is_retry = flight.state == "running"
        if is_retry:
            flight.started_at = None
            flight.step("queued")
        flight.ticket = Ticket()
        for owner in {job.owner for job in flight.jobs.values()}:
            slots.enqueue(flight.ticket, owner, first=is_retry)

        model, stages_s = None, {}
        async with slots.redeem(flight.ticket) as slot:
            flight.started_at = time.time()
            flight.step("running")
            # The same build may have been finished while this one waited.
            if (build := await self._find_build(spec)) is None:
                self._metrics.compiles.inc()
                work = partial(run_job, spec=spec, compiler=self._catalog.compiler)
                order = Order(work, frozenset(spec.blobs), self._catalog.environment(spec.catalog))
                reply = await self._workers.fulfil(slot, order, partial(flight.step, "running"))
                (model, build), stages_s = reply.value, reply.stages_s
                self._metrics.compile_time.observe(time.time() - flight.started_at)
                for stage, seconds in stages_s.items():
                    self._metrics.stages.labels(stage).observe(seconds)
        await self._succeed(flight, model, build, stages_s)

    async def _succeed(
        self,
        flight: Flight,
        model: BuiltModel | None,
        build: BuildRecord,
        stages_s: dict[str, float],
    ) -> None:
        """Store the model, its owners and the ends of the jobs in one transaction."""

        def record(connection: Connection, cached: dict[LiveJob, bool]) -> dict[LiveJob, str]:
            ended = [
                job
                for job, is_cached in cached.items()
                if end_job(
                    connection,
                    job.id,
                    "succeeded",
                    stages_s=stages_s,
                    **_result(build, cached=is_cached),
                    **_effort(flight, job, tried=model is not None),
                )
            ]
            if ended and model:
                save_model(connection, model)
                save_build(connection, flight.spec.key, build)
            for job in ended:
                if not claim_model(connection, job.owner, build.model_id, (job.spec, build)):
                    raise Interrupted
            # The others were ended by a commit whose answer may never have reached us.
            others = {j: read_job(connection, j.id, OPERATOR).state for j in cached.keys() - ended}
            return dict.fromkeys(ended, "succeeded") | others

        flight.step("running", "store")
        leader = next(iter(flight.jobs), None) if model else None
        # More jobs may come aboard while the transaction runs.
        while flight.jobs:
            cached = {job: job.id != leader for job in flight.jobs.values()}
            for job, state in (await self._persist(record, cached)).items():
                if state == "cancelled":
                    self._end(job, "cancelled", _cancelled())
                    continue
                self._metrics.cache_hits.inc(cached[job])
                self._metrics.queued.observe(_effort(flight, job)["queued_s"])
                self._end(job, "succeeded", build.answer(cached=cached[job]))

    async def _fail(self, flight: Flight, refusal: Refusal) -> None:
        self._retire(flight)
        jobs, problem = list(flight.jobs.values()), refusal.problem().model_dump()
        # The try that killed the last worker has been counted already.
        tried = flight.attempts < MAX_ATTEMPTS

        def record(connection: Connection) -> None:
            for job in jobs:
                end_job(connection, job.id, "failed", error=problem, **_effort(flight, job, tried))

        while True:
            try:
                await self._persist(record)
                break
            except StorageFull:
                for job in jobs:
                    _settle(job, refusal)
                await asyncio.sleep(_OUTAGE_PAUSE_S)
        for job in jobs:
            self._end(job, "failed", refusal)

    async def _persist(self, change: Callable[..., Any], *args: Any) -> Any:
        """Write, and outlast an outage of the database."""
        while True:
            try:
                return await self._database.write(change, *args)
            except Unavailable:
                await asyncio.sleep(_OUTAGE_PAUSE_S)

    async def _find_build(self, spec: CompileSpec) -> BuildRecord | None:
        if not spec.use_cache:
            return None
        is_current = self._catalog.currency(spec.catalog)
        return await self._database.read(find_build, spec, is_current)

    def _end(self, job: LiveJob, state: JobState, outcome: bytes | Refusal) -> None:
        if flight := self.flight_of.pop(job.id, None):
            del flight.jobs[job.id]
            self._allowance.counts[job.owner] -= 1
            self._blobs.release(job.spec.blobs)
            self._metrics.jobs_ended.labels(state).inc()
            log("job ended", job=job.id, client=job.owner, state=state)
            _settle(job, outcome)
            flight.wake_watchers()

    def _retire(self, flight: Flight) -> None:
        """Let no more jobs aboard."""
        if self._flights.get(flight.key) is flight:
            del self._flights[flight.key]


def _cancelled() -> Refusal:
    return Conflict.of("job_cancelled", "The job was cancelled.")


def _settle(job: LiveJob, outcome: bytes | Refusal) -> None:
    if not job.outcome.done():
        job.outcome.set_result(outcome)


def _result(build: BuildRecord, *, cached: bool) -> dict[str, Any]:
    return {"build_id": build.id, "model_id": build.model_id, "cached": cached}


def _effort(flight: Flight, job: LiveJob, tried: bool = True) -> dict[str, Any]:
    queued_s = max(0, (flight.started_at or time.time()) - job.created_at)
    return {"attempts": flight.attempts + tried, "queued_s": queued_s}
