"""Getting files to the service, if it lacks them."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from npuforge.errors import Refused
from npuforge.sources import File

if TYPE_CHECKING:
    from npuforge.connection import Connection, Content

OnUpload = Callable[[str, int, int], None]
"""Is told a file's name, the bytes sent so far, and its size."""

_CHUNK_BYTES = 1 << 20
_QUICKLY_HASHED_BYTES = 1 << 20
_CLOCK_TICK_NS = 2_000_000_000


def digest_of(file: File) -> str:
    if isinstance(file, bytes):
        return blake3(file).hexdigest()
    return blake3(max_threads=blake3.AUTO).update_mmap(file).hexdigest()


class Uploads:
    def __init__(self, connection: "Connection", on_upload: OnUpload | None) -> None:
        self._connection = connection
        self._on_upload = on_upload
        self._digests: dict[tuple[int, ...], str] = {}

    def store(self, file: File) -> str:
        """The digest of a file that the service now has."""
        identity = _identity(file)
        digest = self._digests.get(identity) if identity else None
        if digest is None and self._may_be_there(_size(file)):
            digest = digest_of(file)
        if digest is None or not self._is_there(digest):
            digest = str(self.post("/blobs", file)["digest"])
        if identity:
            self._digests[identity] = digest
        return digest

    def post(self, path: str, file: File) -> Any:
        content: Content = file if isinstance(file, bytes) else lambda: self._read(file)
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(_size(file))}
        return self._connection.json("POST", path, content=content, headers=headers)

    def _may_be_there(self, size: int) -> bool:
        """The service hashes what it receives, so a file that is surely new is not hashed here."""
        return size <= _QUICKLY_HASHED_BYTES or bool(
            self._connection.json("GET", "/blobs", params={"size": size, "limit": 1})["blobs"]
        )

    def _is_there(self, digest: str) -> bool:
        try:
            self._connection.request("HEAD", f"/blobs/{digest}")
        except Refused:
            # An answer to HEAD cannot say why. If it is more than absence, the upload's will.
            return False
        return True

    def _read(self, path: Path) -> Iterator[bytes]:
        size = _size(path)
        with path.open("rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
                if self._on_upload:
                    self._on_upload(path.name, file.tell(), size)


def _size(file: File) -> int:
    return len(file) if isinstance(file, bytes) else file.stat().st_size


def _identity(file: File) -> tuple[int, ...] | None:
    """Changes with the file. None for one so fresh that a further change might not show."""
    if isinstance(file, bytes):
        return None
    status = file.stat()
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _CLOCK_TICK_NS:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
