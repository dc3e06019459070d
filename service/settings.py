"""What an operator can set. Each field is a flag, and a variable with the prefix NPUFORGE_."""

import os
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, DirectoryPath, Field, NonNegativeInt, PositiveFloat, PositiveInt

from schemas.base import Schema
from schemas.limits import Limits

MIB = 1 << 20
GIB = 1 << 30
SMALL_BODY_BYTES = MIB // 2
"""The API process parses no larger document, since parsing holds the interpreter's lock."""
Port = Annotated[int, Field(ge=0, le=65535)]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class FolderSettings(Schema):
    data_dir: Path = Path("npuforge-data")
    """The folder for the database and the blobs; with a remote store, for copies of blobs."""


class DatabaseSettings(FolderSettings):
    database: str | None = None
    """A postgresql:// or sqlite:/// URL. By default, SQLite in the data folder."""


class LogSettings(Schema):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe messages that are logged."""


class TlsSettings(Schema):
    tls_dir: Path | None = None
    """The folder from `npuforge certs`. A scheduler that is not on loopback needs it."""


class MachineSettings(LogSettings, TlsSettings, FolderSettings):
    """For a machine that compiles or runs models."""

    store: str | None = None
    """An s3://bucket/prefix URL or a shared folder, for blobs. By default, the data folder."""
    scheduler: str | None = None
    """The address of `npuforge scheduler`, for a farm of several machines."""
    workers: NonNegativeInt = min(os.cpu_count() or 1, 8)
    """How many compiles run at once on this machine."""
    devices: Annotated[int, Field(ge=0, le=32768)] = 2
    """How many devices this machine simulates."""
    device_threads: PositiveInt = 1
    """BLAS threads for each device."""
    compile_memory: ByteSize = ByteSize(8 * GIB)
    """The memory that a compile may take, mapped weights apart."""
    device_memory: ByteSize = ByteSize(16 * GIB)
    """The memory that a device may take, mapped weights apart."""
    device_cache: ByteSize = ByteSize(4 * GIB)
    """How much a device keeps in loaded models."""
    blob_cache: ByteSize = ByteSize(32 * GIB)
    """How much this machine keeps in copies of a remote store's blobs."""
    min_free_disk: ByteSize = ByteSize(64 * MIB)
    """Uploads are refused where they would leave less, so that the database can go on."""
    drain_timeout: PositiveFloat = 30
    """Seconds that work in flight gets to finish after a SIGTERM."""


class ListenSettings(Schema):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Port = 8000
    """The port to listen on; 0 takes a free one."""


class Settings(Limits, MachineSettings, DatabaseSettings, ListenSettings):
    """For the API server."""

    allowed_host: list[str] = []
    """A further name by which clients or a proxy reach the service. May be repeated."""
    readers: PositiveInt = 2
    """How many processes beside the API server describe, export and import built models."""
    targets: DirectoryPath | None = None
    """A folder of TOML files that describe further chips."""
    plugins: Path | None = None
    """A folder of Python files that define custom ops and engines."""
    plugin_timeout: PositiveFloat = 10
    """Seconds that the import of a plug-in may take."""
    compile_timeout: PositiveFloat = 600
    """Seconds that a compile may take."""
    run_timeout: PositiveFloat = 600
    """Seconds that a run may take on a device."""
    device_wait: PositiveFloat = 10
    """Seconds that a run waits for a healthy device."""
    stall_timeout: PositiveFloat = 60
    """Seconds of silence after which an upload is given up."""
    max_upload: ByteSize = ByteSize(64 * GIB)
    """The largest file that can be uploaded."""
    max_body: ByteSize = ByteSize(GIB)
    """The largest graph JSON or run request."""
    max_queued: PositiveInt = 1000
    """How many unfinished jobs a client may have, and how many unfinished runs."""
    max_storage: ByteSize | None = None
    """How much a client may keep in blobs and models. By default, there is no limit."""
    upload_ttl: PositiveFloat = 86400
    """Seconds that a blob is kept when no model or job refers to it."""
    job_ttl: PositiveFloat = 7 * 86400
    """Seconds that the record of a finished job is kept."""
    model_ttl: PositiveFloat | None = None
    """Seconds that a model is kept after its last use. By default, until it is deleted."""

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})


class WorkerSettings(MachineSettings):
    host: str = "127.0.0.1"
    """This machine's address, as the scheduler reaches it."""
    server_id: Annotated[int, Field(ge=0, le=32767)] | None = None
    """The N in this machine's device ids, 0:N:0 and so on. By default, the lowest free one."""


class SchedulerSettings(LogSettings, TlsSettings, ListenSettings):
    port: Port = 8786
    """The port to listen on; 0 takes a free one."""
