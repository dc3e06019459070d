"""Builds held against one another, and against limits."""

from typing import Annotated, Any

from pydantic import Field

from schemas.base import Digest, Schema
from schemas.problems import Fault, Problem
from schemas.requests import StoredRequest


class Change(Schema):
    name: str
    before: Any
    after: Any


class NodeState(Schema):
    """A node in one build. One that needs no task has no engine."""

    engine: str | None = None
    kernel: str | None = None
    dtype: str | None = None
    time_us: float = 0
    """Its even share of its kernels' time."""


class NodeChange(Schema):
    node: str
    before: NodeState | None
    """Null where the build has no such node."""
    after: NodeState | None


class BuildDiff(Schema):
    before: Digest
    after: Digest
    options: list[Change]
    """Those that differ, where both builds' options are known."""
    figures: list[Change]
    nodes: list[NodeChange]
    """Those whose engine, kernel, type or time differs, the largest change in time first."""


class SweepRequest(StoredRequest):
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Values by option; `dims.batch` names one entry of an option. Every combination is built.
    By default every target, or every precision where `options` name the target."""


class SweepRow(Schema):
    """One combination: its figures, or why it was refused."""

    values: dict[str, Any]
    model_id: Digest | None = None
    latency_us: float | None = None
    arena_bytes: int | None = None
    weight_bytes: int | None = None
    kernels: int | None = None
    fallback_nodes: int | None = None
    error: Problem | None = None


class Sweep(Schema):
    rows: list[SweepRow]


class Gates(Schema):
    """Limits that a build must keep, in every gear."""

    forbid: list[str] = []
    """Engines that may run no node."""
    max_latency_us: Annotated[float, Field(ge=0)] | None = None
    max_arena_bytes: Annotated[int, Field(ge=0)] | None = None


class GateReport(Schema):
    passed: bool
    violations: list[Fault]
    """Coded `forbidden_engine` (one for each node), `max_latency` or `max_arena`."""
