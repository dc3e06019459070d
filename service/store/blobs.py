"""Who may read which blob, how much a client keeps, and when a blob goes."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from blake3 import blake3
from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    bindparam,
    delete,
    exists,
    false,
    func,
    select,
    true,
)

from schemas.library import Blob
from schemas.problems import Refusal, UnknownBlob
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
_LEAVING = ":leaving"
"""Takes over a blob's last claim until its file is gone, so that a failure to remove it shows."""

_QUERY_BATCH = 10_000
_IS_LIVE = blob_claims.c.owner != _LEAVING
_SIZES = select(blob_claims.c.digest, blob_claims.c.size).where(_IS_LIVE)
_OF_ANYONE = _SIZES.where(blob_claims.c.digest.in_(bindparam("digests")))
_OF_OWNER = _OF_ANYONE.where(blob_claims.c.owner == bindparam("owner"))
_USED_BY_A_MODEL = exists().where(
    model_blobs.c.owner == blob_claims.c.owner, model_blobs.c.digest == blob_claims.c.digest
)


def readable_sizes(
    connection: Connection, caller: Caller, digests: Collection[str]
) -> dict[str, int]:
    """The sizes of those of the blobs that the caller may read."""
    query = _OF_ANYONE if caller.role == "admin" else _OF_OWNER
    ordered = list(digests)
    sizes: dict[str, int] = {}
    for start in range(0, len(ordered), _QUERY_BATCH):
        wanted = {"owner": caller.name, "digests": ordered[start : start + _QUERY_BATCH]}
        sizes.update((row.digest, row.size) for row in connection.execute(query, wanted))
    return sizes


def require_readable(
    connection: Connection, caller: Caller, digests: Collection[str]
) -> dict[str, int]:
    sizes = readable_sizes(connection, caller, digests)
    if missing := sorted(set(digests) - sizes.keys()):
        raise UnknownBlob(*(unknown_blob(digest).faults[0] for digest in missing))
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
        """Store a stream. The blob is on disk when this returns, and a failure leaves nothing."""
        return (await self._receive(chunks, caller, declared_size))[0]

    @asynccontextmanager
    async def on_approval(
        self, chunks: AsyncIterable[bytes], caller: Caller, declared_size: int
    ) -> AsyncIterator[Blob]:
        """As `receive`, but the caller keeps the blob only if the block does not raise."""
        blob, is_new = await self._receive(chunks, caller, declared_size)
        received_at = time.time()
        try:
            with self.holding([blob.digest]):
                yield blob
        except Exception:
            if is_new:
                await self._drop_unused(caller.name, blob.digest, untouched_since=received_at)
            raise

    async def save(self, content: bytes, caller: Caller) -> Blob:
        """Store a few bytes that are already in memory."""
        blob = Blob(digest=blake3(content).hexdigest(), size=len(content))
        await self._add(
            blob, caller, lambda: self.files.has(blob.digest) or self.files.save([content])
        )
        return blob

    async def claim(self, blob: Blob, caller: Caller) -> bool:
        """Record that the caller has shown, or been given, these bytes. True if that is news."""

        def claim_within_quota(connection: Connection) -> bool:
            is_new = not readable_sizes(connection, Caller(caller.name, "viewer"), [blob.digest])
            claim_blobs(connection, caller.name, {blob.digest: blob.size})
            if is_new and self._counted_bytes(connection, caller) > self._quota:
                raise self._over_quota()
            return is_new

        return await self._database.write(claim_within_quota)

    async def check_quota(self, caller: Caller) -> None:
        if self._quota and await self._database.read(self._counted_bytes, caller) > self._quota:
            raise self._over_quota()

    async def readable(self, digests: Collection[str], caller: Caller) -> dict[str, int]:
        return await self._database.read(readable_sizes, caller, digests) if digests else {}

    async def require(self, digests: Collection[str], caller: Caller) -> dict[str, int]:
        return await self._database.read(require_readable, caller, digests)

    async def find(self, digest: str, caller: Caller) -> Blob:
        sizes = await self.readable([digest], caller)
        if not sizes or not await asyncio.to_thread(self.files.has, digest):
            raise unknown_blob(digest)
        return Blob(digest=digest, size=sizes[digest])

    async def search(self, caller: Caller, size: int | None, limit: int, offset: int) -> list[Blob]:
        of_a_client = blob_claims.c.owner.not_in([EXPORTS.name, PERMANENT.name])
        query = _SIZES.where(caller.sees(blob_claims), of_a_client)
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
        if not await self._drop_unused(caller.name, digest, untouched_since=time.time()):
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
            await self._drop_unused(row.owner, row.digest, untouched_since=deadline)
        longest_silence_s = max(self._settings.stall_timeout, self._settings.compile_timeout)
        await asyncio.to_thread(self.files.remove_drafts, 2 * longest_silence_s)

    async def _receive(
        self, chunks: AsyncIterable[bytes], caller: Caller, declared_size: int
    ) -> tuple[Blob, bool]:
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
            return blob, await self._add(blob, caller, partial(self.files.commit, draft))
        finally:
            await asyncio.to_thread(draft.close)

    async def _add(self, blob: Blob, caller: Caller, store: Callable[[], object]) -> bool:
        async with self._lock(blob.digest):
            # The claim comes first, so that a crash leaves no file that nobody would remove.
            is_new = await self.claim(blob, caller)
            try:
                await asyncio.to_thread(store)
            except Exception:
                if is_new:
                    await self._drop_claim(caller.name, blob.digest, true)
                raise
        return is_new

    async def _drop_unused(self, owner: str, digest: str, untouched_since: float) -> bool:
        def is_unused() -> ColumnElement[bool]:
            if digest in self._held:
                return false()
            return (blob_claims.c.touched_at <= untouched_since) & ~_USED_BY_A_MODEL

        async with self._lock(digest):
            return await self._drop_claim(owner, digest, is_unused)

    async def _drop_claim(
        self, owner: str, digest: str, condition: Callable[[], ColumnElement[bool]]
    ) -> bool:
        """Call it under the digest's lock. The condition is made inside the transaction."""
        same_blob = blob_claims.c.digest == digest

        def claim_of(name: str) -> Delete:
            return delete(blob_claims).where(blob_claims.c.owner == name, same_blob)

        def drop(connection: Connection) -> tuple[bool, bool]:
            if not connection.execute(claim_of(owner).where(condition())).rowcount:
                return False, False
            if connection.scalar(select(exists().where(same_blob, _IS_LIVE))):
                return True, False
            marker = {"owner": _LEAVING, "digest": digest, "size": 0, "touched_at": 0}
            upsert(connection, blob_claims, [marker])
            return True, True

        dropped, was_last = await self._database.write(drop)
        if was_last:
            with suppress(Refusal):  # The next sweep tries again.
                await asyncio.to_thread(self.files.remove, digest)
                await self._database.write(lambda c: c.execute(claim_of(_LEAVING)))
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
            "Delete models that you no longer need, and then their blobs: `npuforge blobs prune`."
        )
        return TooLarge.of("storage_limit", message)

    def _lock(self, digest: str) -> asyncio.Lock:
        return self._locks.setdefault(digest, asyncio.Lock())
