"""Outlines of stored graphs. None waits for a compile slot, so a busy farm still accepts jobs."""

import asyncio

from engines.catalog.isolation import Isolation
from service.errors import OverLimit, TooLarge
from service.farm.fork_server import start_fork_server
from service.lru import Lru
from service.settings import MIB, SMALL_BODY_BYTES, Settings
from service.store.files import BlobFiles
from service.work.outline import Outline, outline

_AT_ONCE = 2


class Outlines:
    def __init__(self, files: BlobFiles, settings: Settings) -> None:
        self._files = files
        self._memory = settings.compile_memory
        self._isolation = Isolation(settings.compile_timeout, before_start=start_fork_server)
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._known: Lru[str, Outline] = Lru(MIB)

    async def get(self, digest: str, size: int) -> Outline:
        if found := self._known.get(digest):
            return found
        if size <= SMALL_BODY_BYTES:
            found = await asyncio.to_thread(lambda: outline(self._files.fetch(digest).read_bytes()))
        else:
            async with self._room:
                found = self._known.get(digest) or await asyncio.to_thread(self._in_child, digest)
        self.remember(digest, found)
        return found

    def remember(self, digest: str, found: Outline) -> None:
        self._known.put(digest, found, 100 * (1 + len(found.blobs)))

    def _in_child(self, digest: str) -> Outline:
        file = self._files.fetch(digest), self._memory
        (found,) = self._isolation.map("service.work.outline:outline_files", [file])
        if not isinstance(found, Outline):
            message = (
                "The graph cannot be read within --compile-memory and --compile-timeout. "
                "Send its constants as blobs."
            )
            raise OverLimit.of("memory_limit", message)
        if found.names_a_file:
            message = f"A request that names a file may have {SMALL_BODY_BYTES:,} bytes."
            raise TooLarge.of("body_limit", message)
        return found
