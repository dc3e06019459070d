"""Who may read which blob, how much a client keeps, and when a blob goes."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterable, Collection, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from blake3 import blake3
from sqlalchemy import Connection, delete, exists, func, select

from schemas.library import Blob
from schemas.problems import Refusal
from service.errors import Conflict, TooLarge
from service.settings import Settings
from service.store.database import Database, upsert
from service.store.files import BlobFiles, unknown_blob
from service.store.tables import blob_claims, model_blobs, model_claims, models
from service.store.tokens import Caller
from service.store.upload import write_draft

EXPORTS = Caller(":exports", "compiler")
"""Owns the files that were made for download. No token can have such a name."""
PERMANENT = Caller(":permanent", "compiler")
"""Owns the service's own files, which never expire."""

_QUERY_BATCH = 10_000
_USED_BY_A_MODEL = exists().where(
    model_blobs.c.owner == blob_claims.c.owner, model_blobs.c.digest == blob_claims.c.digest
)


def readable_sizes(
    connection: Connection, caller: Caller, digests: Collection[str]
) -> dict[str, int]:
    """The sizes of those of the blobs that the caller may read."""
    query = select(blob_claims.c.digest, blob_claims.c.size).where(caller.sees(blob_claims))
    ordered = list(digests)
    sizes: dict[str, int] = {}
    for start in range(0, len(ordered), _QUERY_BATCH):
        wanted = blob_claims.c.digest.in_(ordered[start : start + _QUERY_BATCH])
        sizes.update((row.digest, row.size) for row in connection.execute(query.where(wanted)))
    return sizes


def claim_blobs(connection: Connection, owner: str, sizes: dict[str, int]) -> None:
    row = {"owner": owner, "touched_at": time.time()}
    rows = [row | {"digest": digest, "size": size} for digest, size in sizes.items()]
    upsert(connection, blob_claims, rows, "touched_at")


def _used_bytes(connection: Connection, owner: str) -> int:
    in_blobs = select(func.sum(blob_claims.c.size)).where(blob_claims.c.owner == owner)
    in_models = select(func.sum(models.c.size)).where(
        models.c.id == model_claims.c.model_id, model_claims.c.owner == owner
    )
    return sum(int(connection.scalar(query) or 0) for query in (in_blobs, in_models))


class Blobs:
    def __init__(self, database: Database, files: BlobFiles, settings: Settings) -> None:
        self.files = files
        self._database = database
        self._settings = settings
        self._held: Counter[str] = Counter()
        # A file and its claims change together, under the lock of their digest.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def receive(
        self, chunks: AsyncIterable[bytes], caller: Caller, declared_size: int = 0
    ) -> Blob:
        """Store a stream. The blob is on disk when this returns, and a failure leaves no file."""
        room = await self._room_for_upload(caller)

        def check_size(size: int) -> None:
            if room is not None and size > room:
                raise self._over_quota()

        check_size(declared_size)
        await asyncio.to_thread(self.files.require_room, declared_size)
        draft = await asyncio.to_thread(self.files.draft)
        try:
            await write_draft(chunks, draft, check_size)
            blob = draft.blob
            async with self._lock(blob.digest):
                # The claim comes first, so that a crash leaves no file that nobody would remove.
                await self.claim(blob, caller)
                return await asyncio.to_thread(self.files.commit, draft)
        finally:
            await asyncio.to_thread(draft.close)

    async def save(self, content: bytes, caller: Caller) -> Blob:
        """Store a few bytes that are already in memory."""
        blob = Blob(digest=blake3(content).hexdigest(), size=len(content))

        def store() -> None:
            if not self.files.has(blob.digest):
                self.files.save([content])

        async with self._lock(blob.digest):
            await self.claim(blob, caller)
            await asyncio.to_thread(store)
        return blob

    async def claim(self, blob: Blob, caller: Caller) -> None:
        """Record that the caller has shown, or been given, these bytes."""

        def claim_within_quota(connection: Connection) -> None:
            before = self._counted_bytes(connection, caller)
            claim_blobs(connection, caller.name, {blob.digest: blob.size})
            if self._counted_bytes(connection, caller) > max(before, self._quota):
                raise self._over_quota()

        await self._database.write(claim_within_quota)

    async def check_quota(self, caller: Caller) -> None:
        if self._quota and await self._database.read(self._counted_bytes, caller) > self._quota:
            raise self._over_quota()

    async def readable(self, digests: Collection[str], caller: Caller) -> dict[str, int]:
        return await self._database.read(readable_sizes, caller, digests) if digests else {}

    async def find(self, digest: str, caller: Caller) -> Blob:
        sizes = await self.readable([digest], caller)
        if not sizes or not await asyncio.to_thread(self.files.has, digest):
            raise unknown_blob(digest)
        return Blob(digest=digest, size=sizes[digest])

    async def search(self, caller: Caller, size: int | None, limit: int, offset: int) -> list[Blob]:
        query = select(blob_claims.c.digest, blob_claims.c.size).where(caller.sees(blob_claims))
        if size is not None:
            query = query.where(blob_claims.c.size == size)
        query = query.distinct().order_by(blob_claims.c.digest).limit(limit).offset(offset)
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        return [Blob(digest=row.digest, size=row.size) for row in rows]

    def hold(self, digests: Collection[str]) -> None:
        """Keep blobs for work in flight, until `release`."""
        self._held.update(digests)

    def release(self, digests: Collection[str]) -> None:
        for digest in digests:
            self._held[digest] -= 1
            if not self._held[digest]:
                del self._held[digest]

    @contextmanager
    def holding(self, digests: Collection[str]) -> Iterator[None]:
        self.hold(digests)
        try:
            yield
        finally:
            self.release(digests)

    async def delete(self, digest: str, caller: Caller) -> None:
        """Drop the caller's own claim."""
        if not await self.readable([digest], Caller(caller.name, "viewer")):
            raise unknown_blob(digest)
        if not await self._drop_claim(caller.name, digest, untouched_since=time.time()):
            message = "A model of yours, or work in flight, needs this blob. Delete that first."
            raise Conflict.of("blob_in_use", message)

    async def sweep(self) -> None:
        deadline = time.time() - self._settings.upload_ttl
        query = select(blob_claims.c.owner, blob_claims.c.digest).where(
            blob_claims.c.touched_at <= deadline,
            blob_claims.c.owner != PERMANENT.name,
            ~_USED_BY_A_MODEL,
        )
        for row in await self._database.read(lambda connection: connection.execute(query).all()):
            await self._drop_claim(row.owner, row.digest, untouched_since=deadline)
        longest_silence_s = max(self._settings.stall_timeout, self._settings.compile_timeout)
        await asyncio.to_thread(self.files.remove_drafts, 2 * longest_silence_s)

    async def _drop_claim(self, owner: str, digest: str, untouched_since: float) -> bool:
        def drop(connection: Connection) -> tuple[bool, bool]:
            if digest in self._held:
                return False, False
            same_blob = blob_claims.c.digest == digest
            unused = blob_claims.c.touched_at <= untouched_since, ~_USED_BY_A_MODEL
            result = connection.execute(
                delete(blob_claims).where(blob_claims.c.owner == owner, same_blob, *unused)
            )
            return bool(result.rowcount), not connection.scalar(select(exists().where(same_blob)))

        async with self._lock(digest):
            dropped, was_last = await self._database.write(drop)
            if was_last:
                await asyncio.to_thread(self.files.remove, digest)
        return dropped

    @property
    def _quota(self) -> int:
        return self._settings.max_storage or 0

    def _counted_bytes(self, connection: Connection, caller: Caller) -> int:
        is_limited = self._quota and caller not in (EXPORTS, PERMANENT)
        return _used_bytes(connection, caller.name) if is_limited else 0

    async def _room_for_upload(self, caller: Caller) -> int | None:
        """An upload may turn out to be a blob that the caller has, which takes no more room."""
        if not self._quota:
            return None

        def measure(connection: Connection) -> int:
            largest = select(func.max(blob_claims.c.size)).where(blob_claims.c.owner == caller.name)
            left = self._quota - self._counted_bytes(connection, caller)
            return max(left, connection.scalar(largest) or 0)

        return await self._database.read(measure)

    def _over_quota(self) -> Refusal:
        message = (
            f"You may keep {self._quota:,} bytes in blobs and models (--max-storage). "
            "Delete models that you no longer need, and then their blobs."
        )
        return TooLarge.of("storage_limit", message)

    def _lock(self, digest: str) -> asyncio.Lock:
        return self._locks.setdefault(digest, asyncio.Lock())
