"""An object store such as S3, set up by its usual variables (AWS_ENDPOINT_URL and so on)."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import from_url

from service.errors import StorageFull, Unavailable
from service.logs import logger

_NO_ROOM = ("507 Insufficient Storage", "QuotaExceeded", "StorageFull")


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        logger.error("the blob store failed: %s", str(error).partition("\n")[0])
        if any(sign in str(error) for sign in _NO_ROOM):
            raise StorageFull.of("storage_full", "The service's blob store is full.") from error
        raise Unavailable.of("store_unavailable", "The blob store does not answer.") from error


class Bucket:
    def __init__(self, url: str) -> None:
        with _reporting_failures():
            self._store = from_url(
                url,
                # Plain HTTP is used only where the operator's endpoint starts with http://.
                client_options={"timeout": timedelta(hours=1), "allow_http": True},
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
            )

    def check(self) -> None:
        with _reporting_failures():
            obstore.list_with_delimiter(self._store, "none")

    def put(self, name: str, path: Path) -> None:
        with _reporting_failures():
            obstore.put(self._store, name, path, chunk_size=16 << 20, max_concurrency=4)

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
