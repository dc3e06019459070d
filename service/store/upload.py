"""Receiving, writing and flushing a large body, all three at once."""

import asyncio
from collections.abc import AsyncIterable, Callable
from concurrent.futures import Future, ThreadPoolExecutor

from service.store.files import Draft

_BATCH_BYTES = 2 << 20
_FLUSH_BYTES = 8 << 20


async def write_draft(
    chunks: AsyncIterable[bytes], draft: Draft, check_size: Callable[[int], None]
) -> None:
    """One thread hashes and writes a batch while the next arrives, and another flushes behind it.

    So little is left to flush when the body ends.
    """
    threads = ThreadPoolExecutor(2, "upload")
    writing: Future[None] = threads.submit(lambda: None)
    flushing = writing
    batch: list[bytes] = []
    received = written = flushed = 0
    try:
        async for chunk in chunks:
            batch.append(chunk)
            received += len(chunk)
            if received - written < _BATCH_BYTES:
                continue
            check_size(received)
            await _finish(writing)
            if flushing.done() and written - flushed >= _FLUSH_BYTES:
                flushing.result()
                flushing, flushed = threads.submit(draft.flush), written
            writing, batch, written = threads.submit(draft.write, batch), [], received
        check_size(received)
        await _finish(writing)
        await _finish(threads.submit(draft.write, batch))
        await _finish(flushing)
    finally:
        await asyncio.to_thread(threads.shutdown)


async def _finish(work: Future[None]) -> None:
    if not work.done():
        await asyncio.wrap_future(work)
    work.result()
