"""The unfinished jobs, in memory, and the compile that identical ones share."""

import asyncio
from dataclasses import dataclass, field

from schemas.jobs import JobState
from schemas.problems import Refusal
from service.farm.slots import Ticket
from service.spec import CompileSpec


@dataclass(eq=False)
class LiveJob:
    id: str
    owner: str
    spec: CompileSpec
    created_at: float
    outcome: asyncio.Future[bytes | Refusal] = field(default_factory=asyncio.Future)
    """The answer or the refusal, for whoever waits."""


@dataclass(eq=False)
class Flight:
    key: str
    spec: CompileSpec
    attempts: int = 0
    jobs: dict[str, LiveJob] = field(default_factory=dict)
    ticket: Ticket | None = None
    task: asyncio.Task[None] | None = None
    started_at: float | None = None
    """When the present try began. None while it waits for a slot."""
    steps: list[tuple[JobState, str | None]] = field(default_factory=lambda: [("queued", None)])
    """Every state and stage so far, so that a watcher misses none."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def state(self) -> JobState:
        return self.steps[-1][0]

    def step(self, state: JobState, stage: str | None = None) -> None:
        self.steps.append((state, stage))
        self.wake_watchers()

    def wake_watchers(self) -> None:
        self.changed.set()
        self.changed.clear()
