"""What the simulator executes, as users read it."""

from typing import Literal

from schemas.base import Schema

BufferKind = Literal["input", "output", "weight", "internal", "workspace"]


class BufferView(Schema):
    name: str
    kind: BufferKind
    offset: int | None
    """Its place in the arena. Null outside the arena, and where it is sized at run time."""
    size: int | None
    """In bytes. Null where it is sized at run time."""
    layout: str
    """ND, NC1HWC0 or FRACTAL_NZ. The size includes the layout's padding."""


class TaskView(Schema):
    kernel: str
    engine: str
    stream: int
    partition: int
    after: list[int]
    """The tasks of other streams that this one waits for."""
    reads: list[int]
    writes: list[int]
    in_place: list[tuple[int, int]]
    """Pairs of a buffer that is read and the one that is written over it."""
    ops: list[str]
    bodies: list["PlanView"]


class PlanView(Schema):
    arena_bytes: int
    buffers: list[BufferView]
    tasks: list[TaskView]
    """In launch order."""


class ModelPlan(Schema):
    submodels: list[PlanView]
