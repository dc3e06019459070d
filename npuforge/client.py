"""The service, from Python."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from npuforge.connection import Connection
from npuforge.diagnosis import Answer, check_with_data
from npuforge.errors import Refused, Unreachable
from npuforge.model import Model
from npuforge.ops import Ops
from npuforge.sources import Source, with_request
from npuforge.uploads import OnUpload, Uploads

T = TypeVar("T")
DEFAULT_URL = "http://127.0.0.1:8000"
_UNFINISHED = ("queued", "running")
_RECONNECT_PAUSE_S = 0.2
_PAGE = 1000


class Job:
    """A compile that goes on whether or not anyone waits for it."""

    def __init__(self, connection: Connection, job_id: str) -> None:
        self.id = job_id
        self.with_data: Callable[[], Model] | None = None
        self._connection = connection
        self._path = f"/jobs/{quote(job_id, safe='')}"

    def status(self) -> Any:
        return self._connection.json("GET", self._path)

    def cancel(self) -> None:
        self._connection.request("DELETE", self._path)

    def events(self) -> Iterator[dict[str, Any]]:
        """The status at each stage, up to the job's end. It carries on if the service restarts."""
        while True:
            with (
                self._connection.stream("GET", f"{self._path}/events") as response,
                suppress(Unreachable),
                self._connection.reporting_loss(),
            ):
                for line in response.iter_lines():
                    if line.startswith("data:"):
                        yield (status := json.loads(line.removeprefix("data:")))
                        if status["state"] not in _UNFINISHED:
                            return
            time.sleep(_RECONNECT_PAUSE_S)

    def result(self, on_stage: Callable[[str], None] | None = None) -> Model:
        """Wait for the model. Raises Refused if the job failed or was cancelled."""
        for status in self.events():
            if on_stage and status["state"] in _UNFINISHED:
                on_stage(status["stage"] or status["state"])
        status = self.status()
        if status["state"] == "cancelled":
            raise Refused({"title": "The job was cancelled", "status": 409})
        if status["state"] == "failed":
            refusal = Refused(status["error"])
            if self.with_data and "missing_external_data" in refusal.codes:
                return self.with_data()
            raise refusal
        return Model(self._connection, status["result"])


class Client:
    """One service. A client may be shared between threads.

    `url` and `token` default to NPUFORGE_URL and NPUFORGE_TOKEN. A request that the service puts
    off, or that its restart cuts short, is tried again for up to `retry_s` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_s: float = 60,
        timeout: float | None = None,
        on_upload: OnUpload | None = None,
        on_stage: Callable[[str], None] | None = None,
    ) -> None:
        self.connection = Connection(
            url or os.environ.get("NPUFORGE_URL") or DEFAULT_URL,
            token or os.environ.get("NPUFORGE_TOKEN"),
            retry_s,
            timeout,
        )
        self.ops = Ops(self.connection)
        self._uploads = Uploads(self.connection, on_upload)
        self._on_stage = on_stage

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def compile(self, source: Source, /, **options: Any) -> Model:
        """Compile a file, a ModelProto or a graph. Any option is a keyword."""

        def send(request: dict[str, Any]) -> Model:
            if self._on_stage:
                return self._submit(request).result(self._on_stage)
            return Model(self.connection, self.connection.json("POST", "/compile", request))

        return self.send_source(source, options, send)

    def submit(self, source: Source, /, **options: Any) -> Job:
        """As `compile`, without waiting.

        Only a compile can tell that a model has external data. If it has, `result` of the job
        uploads that and submits the model again.
        """
        job = self.send_source(source, options, self._submit)
        job.with_data = lambda: self.compile(source, **options)
        return job

    def check(self, source: Source, /, **options: Any) -> Answer:
        """Everything that would not compile, or would fall back, without building."""
        send = partial(self.connection.json, "POST", "/check")
        return check_with_data(partial(self.send_source, source, options), send)

    def sweep(
        self, source: Source, vary: Mapping[str, Iterable[Any]] | None = None, /, **options: Any
    ) -> list[Answer]:
        """Compile for every combination of the values in `vary`, by default for every target."""
        lists = {name: [v] if isinstance(v, str) else list(v) for name, v in (vary or {}).items()}

        def send(request: dict[str, Any]) -> list[Answer]:
            return list(self.connection.json("POST", "/sweep", request | {"vary": lists})["rows"])

        return self.send_source(source, options, send)

    def send_source(
        self, source: Source, options: Mapping[str, Any], send: Callable[[dict[str, Any]], T]
    ) -> T:
        """Upload what the service lacks of a source, and `send` the request body that names it."""
        try:
            return with_request(source, options, self._uploads.store, send)
        except Refused as refusal:
            # The service may have dropped a file since it said that it had it.
            if refusal.codes.isdisjoint({"damaged_blob", "unknown_blob"}):
                raise
        return with_request(source, options, self._uploads.store, send)

    def upload(self, file: str | os.PathLike[str] | bytes) -> str:
        """Store a blob, such as weights that a graph names, and return its digest."""
        return self._uploads.store(file if isinstance(file, bytes) else Path(file))

    def upload_model(self, path: str | os.PathLike[str]) -> Model:
        """Bring back a file that `Model.save` wrote."""
        return Model(self.connection, self._uploads.post("/models", Path(path)))

    def model(self, model_id: str) -> Model:
        path = f"/models/{quote(model_id, safe='')}"
        return Model(self.connection, self.connection.json("GET", path))

    def job(self, job_id: str) -> Job:
        return Job(self.connection, job_id)

    def models(self, limit: int | None = None) -> list[dict[str, Any]]:
        return self._pages("models", limit)

    def blobs(self, limit: int | None = None) -> list[dict[str, Any]]:
        return self._pages("blobs", limit)

    def delete_blob(self, digest: str) -> None:
        """Give up a blob that none of your models needs, without waiting for it to expire."""
        self.connection.request("DELETE", f"/blobs/{quote(digest, safe='')}", repeatable=False)

    def jobs(self, state: str | None = None, limit: int | None = None) -> list[dict[str, Any]]:
        return self._pages("jobs", limit, state=state)

    def targets(self) -> list[dict[str, Any]]:
        return self._list("targets")

    def workers(self) -> list[dict[str, Any]]:
        return self._list("workers")

    def devices(self) -> list[dict[str, Any]]:
        return self._list("devices")

    def drain_device(self, device_id: str) -> Any:
        return self.connection.json("POST", f"/devices/{quote(device_id, safe='')}/drain")

    def restore_device(self, device_id: str) -> Any:
        return self.connection.json("POST", f"/devices/{quote(device_id, safe='')}/restore")

    def _list(self, things: str) -> list[dict[str, Any]]:
        return list(self.connection.json("GET", f"/{things}")[things])

    def _pages(self, things: str, limit: int | None, **params: Any) -> list[dict[str, Any]]:
        """Up to `limit` of a list that the service gives a page at a time; without it, all."""
        found: list[dict[str, Any]] = []
        while True:
            size = _PAGE if limit is None else min(_PAGE, limit - len(found))
            query = params | {"limit": size, "offset": len(found)}
            found += (page := self.connection.json("GET", f"/{things}", params=query)[things])
            if len(page) < size or len(found) == limit:
                return found

    def _submit(self, request: dict[str, Any]) -> Job:
        headers = {"Prefer": "respond-async"}
        accepted = self.connection.json(
            "POST", "/compile", request, headers=headers, repeatable=False
        )
        return self.job(accepted["job_id"])
