"""Jobs as clients see them: the stored row, overlaid with what is happening now."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from sqlalchemy import Row

from schemas.jobs import JobState, JobStatus
from service.farm.jobs import Jobs
from service.store.database import Database
from service.store.jobs import read_job, search_jobs
from service.store.models import read_build
from service.store.tokens import Caller

_HEARTBEAT_S = 15


class Progress:
    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._database = database
        self._jobs = jobs
        self._is_closed = False

    async def status(self, job_id: str, caller: Caller) -> JobStatus:
        return self._status(await self._row(job_id, caller))

    async def as_json(self, job_id: str, caller: Caller) -> bytes:
        """The Job, with its result spliced in."""
        row = await self._row(job_id, caller)
        result = b"null"
        if row.build_id:
            build = await self._database.read(read_build, row.build_id)
            result = build.answer(cached=row.cached)
        return b'%b,"result":%b}' % (self._status(row).model_dump_json().encode()[:-1], result)

    async def search(
        self, caller: Caller, state: JobState | None, limit: int, offset: int
    ) -> list[JobStatus]:
        running = [id for id, flight in self._jobs.flight_of.items() if flight.state == "running"]
        rows = await self._database.read(search_jobs, caller, state, running, limit, offset)
        return [self._status(await self._fresh(row, caller)) for row in rows]

    async def watch(self, job_id: str, caller: Caller) -> AsyncIterator[JobStatus | None]:
        """Each step of a job until its end, with None now and then while nothing happens."""
        status = await self.status(job_id, caller)
        told = 0
        while flight := self._jobs.flight_of.get(job_id):
            if self._is_closed:
                return
            if told == len(flight.steps):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_S):
                        await flight.changed.wait()
            if told == len(flight.steps):
                yield None
            while told < len(flight.steps):
                state, stage = flight.steps[told]
                told += 1
                yield status.model_copy(update={"state": state, "stage": stage})
        yield await self.status(job_id, caller)

    def close(self) -> None:
        """End the streams, which would otherwise keep a stopping server up."""
        self._is_closed = True
        for flight in self._jobs.flight_of.values():
            flight.wake_watchers()

    async def _row(self, job_id: str, caller: Caller) -> Row[Any]:
        return await self._fresh(await self._database.read(read_job, job_id, caller), caller)

    async def _fresh(self, row: Row[Any], caller: Caller) -> Row[Any]:
        """A job that ended since its row was read must not seem to be back in the queue."""
        if row.state == "queued" and row.id not in self._jobs.flight_of:
            return await self._database.read(read_job, row.id, caller)
        return row

    def _status(self, row: Row[Any]) -> JobStatus:
        fields = {name: row._mapping.get(name) for name in JobStatus.model_fields}
        fields |= {"job_id": row.id, "stages_s": row.stages_s or {}}
        if row.state == "queued" and (flight := self._jobs.flight_of.get(row.id)):
            fields["state"], fields["stage"] = flight.steps[-1]
            fields["attempts"] = flight.attempts + (flight.state == "running")
            if flight.started_at:
                fields["queued_s"] = max(0, flight.started_at - row.created_at)
        return JobStatus.model_validate(fields)
