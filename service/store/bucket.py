"""An S3 bucket, set up by its usual variables (AWS_ENDPOINT_URL and so on)."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url

from service.errors import StorageFull, Unavailable
from service.logs import logger

_NO_ROOM = ("507 Insufficient Storage", "QuotaExceeded", "StorageFull")
_SILENCE_S = 15
_PART_UPLOAD_S = 300
"""The store is silent for as long as a part is being sent."""
_PART_BYTES = 16 << 20
_MOST_PARTS = 10_000


@contextmanager
def _reporting_failures(*, also: type[Exception] = BaseError) -> Iterator[None]:
    try:
        yield
    except (BaseError, also) as error:
        logger.error("the blob store failed: %s", str(error).partition("\n")[0])
        if any(sign in str(error) for sign in _NO_ROOM):
            raise StorageFull.of("storage_full", "The service's blob store is full.") from error
        raise Unavailable.of("store_unavailable", "The blob store does not answer.") from error


def _open(url: str, silence_s: int) -> ObjectStore:
    with _reporting_failures():
        return from_url(
            url,
            client_options={
                "timeout": timedelta(days=1),
                "read_timeout": timedelta(seconds=silence_s),
                # Plain HTTP is used only where the operator's endpoint starts with http://.
                "allow_http": True,
            },
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=silence_s)},
        )


class Bucket:
    def __init__(self, url: str) -> None:
        self._store = _open(url, _SILENCE_S)
        self._uploads = _open(url, _PART_UPLOAD_S)

    def check(self) -> None:
        with _reporting_failures():
            obstore.list_with_delimiter(self._store, "none")

    def put(self, name: str, path: Path) -> None:
        part_bytes = max(_PART_BYTES, -(-path.stat().st_size // _MOST_PARTS))
        # For a write, "not found" means the bucket.
        with _reporting_failures(also=FileNotFoundError):
            obstore.put(self._uploads, name, path, chunk_size=part_bytes, max_concurrency=4)

    def get(self, name: str) -> Iterator[memoryview]:
        """Raises FileNotFoundError for an object that is not there."""
        with _reporting_failures():
            for chunk in obstore.get(self._store, name).stream():
                yield memoryview(chunk)

    def has(self, name: str) -> bool:
        with _reporting_failures(), suppress(FileNotFoundError):
            obstore.head(self._store, name)
            return True
        return False

    def remove(self, name: str) -> None:
        with _reporting_failures(), suppress(FileNotFoundError):
            obstore.delete(self._store, name)
