"""Blobs as files named by their digest: in a folder, or in S3 with the folder as a cache."""

import errno
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from blake3 import blake3

from schemas.library import Blob
from schemas.problems import Refusal, UnknownBlob
from service.errors import CannotStart, DamagedBlob, StorageFull
from service.logs import logger
from service.settings import MachineSettings
from service.store.bucket import Bucket

DRAFT_LIFETIME_S = 86400
"""A draft that nobody has written to for so long was left by a process that was killed."""
_IN_USE_S = 60
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def unknown_blob(digest: str) -> Refusal:
    return UnknownBlob.of("unknown_blob", f"There is no blob {digest}. Upload it to /blobs.")


def _storage_full() -> Refusal:
    message = "The service's disk is full. Nothing was stored; ask its operator to make room."
    return StorageFull.of("storage_full", message)


@contextmanager
def _reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise _storage_full() from error


class Draft:
    """A blob that is being written. It has no name until `BlobFiles.commit` gives it one."""

    def __init__(self, folder: Path) -> None:
        with _reporting_a_full_disk():
            descriptor, name = tempfile.mkstemp(dir=folder)
        self.path = Path(name)
        self.size = 0
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._hash = blake3()

    @property
    def blob(self) -> Blob:
        return Blob(digest=self._hash.hexdigest(), size=self.size)

    def write(self, chunks: Iterable[bytes | memoryview]) -> None:
        with _reporting_a_full_disk():
            for chunk in chunks:
                if not (rest := memoryview(chunk)).nbytes:
                    continue
                rest = rest.cast("B")
                self._hash.update(rest)
                self.size += len(rest)
                while rest:
                    rest = rest[self._file.write(rest) :]

    def flush(self) -> None:
        with _reporting_a_full_disk():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)


class BlobFiles:
    """Beside each file lies a seal: its size and change time when its digest was last checked.

    A file that no longer fits its seal is hashed again before anyone reads it. In a cache, the
    seal's own time is that of the file's last use.
    """

    def __init__(self, settings: MachineSettings) -> None:
        self._settings = settings
        store = urlsplit(settings.store or "")
        if store.scheme not in ("", "file", "s3"):
            raise CannotStart("--store takes s3://bucket/prefix, or a folder.")
        self._is_cache = store.scheme == "s3"
        if settings.store and not self._is_cache:
            self._folder = Path(unquote(store.path) if store.scheme else settings.store).absolute()
        else:
            self._folder = settings.data_dir.absolute() / ("cache" if self._is_cache else "blobs")
        self._room_until_trim = 0
        self._drafts = self._folder / "drafts"
        self._drafts.mkdir(parents=True, exist_ok=True)

    @cached_property
    def _bucket(self) -> Bucket:
        return Bucket(self._settings.store or "")

    def check(self) -> None:
        """Raise unless the store answers."""
        if self._is_cache:
            self._bucket.check()

    def check_at_start(self) -> None:
        try:
            self.check()
        except Refusal as refusal:
            cause = str(refusal.__cause__).partition("\n")[0]
            raise CannotStart(f"The blob store cannot be used: {cause}") from None

    def require_room(self, size: int) -> None:
        if shutil.disk_usage(self._folder).free - size < self._settings.min_free_disk:
            raise _storage_full()

    def draft(self) -> Draft:
        return Draft(self._drafts)

    def commit(self, draft: Draft) -> Blob:
        """Store a draft for good. It replaces a damaged file of the same name."""
        blob = draft.blob
        if self._is_cache:
            self._bucket.put(blob.digest, draft.path)
        self._install(draft)
        return blob

    def save(self, chunks: Iterable[bytes | memoryview]) -> Blob:
        self.require_room(0)
        draft = self.draft()
        try:
            draft.write(chunks)
            return self.commit(draft)
        finally:
            draft.close()

    def has(self, digest: str) -> bool:
        if self._is_cache:
            return self._bucket.has(digest)
        try:
            self.fetch(digest)
        except (UnknownBlob, DamagedBlob):
            return False
        return True

    def fetch(self, digest: str, *, rehash: bool = False) -> Path:
        """The path of an intact copy. `rehash` also finds damage that left the seal fitting."""
        path = self._folder / digest
        if (stamp := self.stamp(digest)) is not None:
            if not rehash and self._is_sealed(digest):
                if self._is_cache:
                    with suppress(OSError):
                        os.utime(self._seal_path(digest))
                return path
            if blake3(max_threads=blake3.AUTO).update_mmap(path).hexdigest() == digest:
                self._seal(digest, stamp)
                return path
            self._remove_file(digest)
            if not self._is_cache:
                raise self._damaged(digest)
        if not self._is_cache:
            raise unknown_blob(digest)
        self._download(digest)
        return path

    def map(self, digest: str, *, rehash: bool = False) -> memoryview:
        with self.fetch(digest, rehash=rehash).open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return memoryview(b"")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def stamp(self, digest: str) -> str | None:
        """Changes whenever the local file is written to or replaced."""
        try:
            status = (self._folder / digest).stat()
        except FileNotFoundError:
            return None
        return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"

    def remove(self, digest: str) -> None:
        if self._is_cache:
            self._bucket.remove(digest)
        self._remove_file(digest)

    def remove_drafts(self, older_than_s: float) -> None:
        """Clear away what killed processes left."""
        for path in self._drafts.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime <= time.time() - older_than_s:
                    path.unlink()

    def _download(self, digest: str) -> None:
        draft = self.draft()
        try:
            draft.write(self._bucket.get(digest))
            if draft.blob.digest != digest:
                self._bucket.remove(digest)
                raise self._damaged(digest)
            self._install(draft)
        except FileNotFoundError:
            raise unknown_blob(digest) from None
        finally:
            draft.close()

    def _install(self, draft: Draft) -> None:
        digest = draft.blob.digest
        draft.flush()
        with _reporting_a_full_disk():
            draft.path.replace(self._folder / digest)
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        self._seal(digest, self.stamp(digest) or "")
        self._room_until_trim -= draft.size
        if self._is_cache and self._room_until_trim <= 0:
            # A trim lists every copy, so a process adds a hundredth of the cache between two.
            self._room_until_trim = self._settings.blob_cache // 100
            self._trim_cache()

    def _trim_cache(self) -> None:
        """Drop the copies that were used longest ago, but none that may be about to be opened."""
        self.remove_drafts(DRAFT_LIFETIME_S)
        copies = []
        for path in self._folder.glob("?" * 64):
            with suppress(FileNotFoundError):
                status, seal = path.stat(), self._seal_path(path.name)
                used_at = (seal.stat() if seal.exists() else status).st_mtime
                copies.append((used_at, status.st_size, path.name))
        excess = sum(size for _, size, _ in copies) - self._settings.blob_cache
        for used_at, size, digest in sorted(copies):
            if excess > 0 and used_at < time.time() - _IN_USE_S:
                self._remove_file(digest)
                excess -= size

    def _seal_path(self, digest: str) -> Path:
        return self._folder / f"{digest}.seal"

    def _seal(self, digest: str, stamp: str) -> None:
        # A seal that is lost costs only another hash.
        with suppress(OSError):
            self._seal_path(digest).write_text(stamp)

    def _is_sealed(self, digest: str) -> bool:
        try:
            return self._seal_path(digest).read_text(errors="replace") == self.stamp(digest)
        except FileNotFoundError:
            return False

    def _remove_file(self, digest: str) -> None:
        (self._folder / digest).unlink(missing_ok=True)
        self._seal_path(digest).unlink(missing_ok=True)

    def _damaged(self, digest: str) -> Refusal:
        logger.error("blob %s no longer has its digest, and was removed", digest)
        message = f"The stored blob {digest} was damaged, and has been removed. Upload it again."
        return DamagedBlob.of("damaged_blob", message)
