"""Models as files: made for download, and verified on upload, by a reader."""

import asyncio
from collections.abc import AsyncIterable, Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from schemas.library import Blob, ModelRecord
from schemas.problems import UnknownBlob
from schemas.report import ModelSummary
from service.errors import DamagedBlob
from service.farm.workers import Workers
from service.lru import Lru
from service.ops import Ops
from service.store.blobs import EXPORTS, Blobs
from service.store.models import Models, StoredModel
from service.store.tokens import Caller
from service.work.model_files import export_model, import_model
from service.work.workshop import Workshop


class ModelFiles:
    def __init__(self, blobs: Blobs, models: Models, readers: Workers, ops: Ops) -> None:
        self._ops = ops
        self._blobs = blobs
        self._models = models
        self._readers = readers
        self._made: Lru[str, Blob] = Lru(10_000)

    async def upload(self, chunks: AsyncIterable[bytes], caller: Caller, size: int) -> ModelRecord:
        async with self._blobs.on_approval(chunks, caller, size) as blob:
            work = partial(import_model, digest=blob.digest)
            model, python_ops = await self._readers.call(work, caller, [blob.digest])
            await self._ops.require_known(python_ops)
            await self._models.add(model, caller)
        return ModelRecord(model_id=model.id, model=ModelSummary.model_validate_json(model.summary))

    async def download(self, model: StoredModel, caller: Caller) -> Path:
        work = partial(export_model, model=model.parcel)
        return await self.export(model.id, work, caller, model.blobs)

    async def export(
        self, key: str, work: Callable[[Workshop], Blob], caller: Caller, blobs: Collection[str]
    ) -> Path:
        """The file that `work` saves. It is made once for each `key`, and kept like an upload."""
        if blob := self._made.get(key):
            with suppress(UnknownBlob, DamagedBlob):
                return await self._fetch(blob, rehash=True)
        blob = await self._readers.call(work, caller, blobs)
        self._made.put(key, blob, 1)
        return await self._fetch(blob, rehash=False)

    async def _fetch(self, blob: Blob, *, rehash: bool) -> Path:
        await self._blobs.claim(blob, EXPORTS)
        return await asyncio.to_thread(self._blobs.files.fetch, blob.digest, rehash=rehash)
