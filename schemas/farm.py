"""The farm's processes and clients."""

from typing import Literal

from schemas.base import Digest, Schema
from schemas.targets import Target

Role = Literal["viewer", "compiler", "admin"]
"""In rising order: each may do all that those before it may."""
DeviceState = Literal["starting", "ready", "draining", "dead"]
WorkerState = Literal["starting", "idle", "busy", "dead", "refused"]


class Identity(Schema):
    name: str
    role: Role


class Device(Schema):
    id: str
    state: DeviceState
    pid: int | None
    machine: str | None
    queue: int
    """Runs on the device or waiting for it. A draining device is done at 0."""
    models: list[Digest]
    """The caller's models that the device holds loaded."""


class DeviceList(Schema):
    devices: list[Device]


class Worker(Schema):
    """A compile slot."""

    id: str
    state: WorkerState
    """`refused` is a worker of another version, which gets no work."""
    pid: int | None
    """The process that does the compiling."""
    machine: str


class WorkerList(Schema):
    workers: list[Worker]


class TargetList(Schema):
    targets: list[Target]


class Health(Schema):
    status: Literal["ok"] = "ok"
