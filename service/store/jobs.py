"""The rows of jobs."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    delete,
    insert,
    select,
    update,
)

from schemas.jobs import JobState
from service.errors import NotFound
from service.spec import CompileSpec
from service.store.tables import jobs, models
from service.store.tokens import Caller

_INSERT = insert(jobs)
_UPDATE_UNFINISHED = update(jobs).where(jobs.c.id == bindparam("job"), jobs.c.state == "queued")
_STATUS: Select[Any] = select(
    *(column for column in jobs.c if column.name != "spec"), models.c.name, models.c.target
).outerjoin_from(jobs, models, jobs.c.model_id == models.c.id)


def add_job(
    connection: Connection, job_id: str, owner: str, spec: CompileSpec, created_at: float
) -> None:
    row = {"id": job_id, "owner": owner, "spec": spec.stored(), "created_at": created_at}
    connection.execute(_INSERT, row | {"state": "queued", "attempts": 0})


def count_attempts(connection: Connection, job_ids: Sequence[str], attempts: int) -> None:
    for job_id in job_ids:
        connection.execute(_UPDATE_UNFINISHED, {"job": job_id, "attempts": attempts})


def end_job(connection: Connection, job_id: str, state: JobState, **outcome: Any) -> bool:
    """False if the job had ended already."""
    values = {"job": job_id, "state": state, "finished_at": time.time(), **outcome}
    return bool(connection.execute(_UPDATE_UNFINISHED, values).rowcount)


def read_job(connection: Connection, job_id: str, caller: Caller) -> Row[Any]:
    row = connection.execute(_STATUS.where(jobs.c.id == job_id, caller.sees(jobs))).first()
    if row is None:
        raise NotFound.of("unknown_job", f"There is no job '{job_id}'.")
    return row


def search_jobs(
    connection: Connection,
    caller: Caller,
    state: JobState | None,
    running: Sequence[str],
    limit: int,
    offset: int,
) -> Sequence[Row[Any]]:
    conditions: list[ColumnElement[bool]] = [caller.sees(jobs)]
    if state:
        is_running = jobs.c.id.in_(running)
        conditions += [is_running] if state == "running" else [jobs.c.state == state, ~is_running]
    query = _STATUS.where(*conditions).order_by(jobs.c.created_at.desc())
    return connection.execute(query.limit(limit).offset(offset)).all()


def unfinished_jobs(connection: Connection) -> Sequence[Row[Any]]:
    query = select(jobs).where(jobs.c.state == "queued").order_by(jobs.c.created_at)
    return connection.execute(query).all()


def remove_jobs(connection: Connection, finished_before: float) -> None:
    connection.execute(delete(jobs).where(jobs.c.finished_at < finished_before))
