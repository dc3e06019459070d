"""A compile as a job that can be watched and cancelled."""

from datetime import datetime
from typing import Literal

from schemas.base import Digest, Schema
from schemas.problems import Problem
from schemas.report import CompileReport

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobStatus(Schema):
    job_id: str
    owner: str
    state: JobState
    stage: str | None = None
    """What a running job is doing."""
    attempts: int
    """The tries so far. One that a restart of the service cut short is not counted."""
    created_at: datetime
    finished_at: datetime | None = None
    queued_s: float | None = None
    """From submission to the start of the last try."""
    stages_s: dict[str, float] = {}
    """The time in each stage of a compile that succeeded."""
    model_id: Digest | None = None
    name: str | None = None
    """The model's, once it is built and until it is deleted. So is `target`."""
    target: str | None = None
    cached: bool | None = None
    """Whether a job that succeeded got another's build."""
    error: Problem | None = None


class Job(JobStatus):
    result: CompileReport | None = None


class JobList(Schema):
    jobs: list[JobStatus]
    """Newest first."""
