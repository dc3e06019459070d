"""From a request to compile, in any of its forms, to an answer or a job."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Any

from blake3 import blake3
from pydantic import ValidationError

from schemas.documents import parse_json
from schemas.graph import Source
from schemas.problems import Refusal, validation_faults
from schemas.requests import StoredRequest
from service.errors import InvalidRequest
from service.farm.catalog import Catalog
from service.farm.jobs import Jobs
from service.lru import Lru
from service.metrics import Metrics
from service.outlines import Outlines
from service.settings import MIB
from service.spec import CatalogManifest, CompileSpec, digest_of
from service.store.blobs import Blobs
from service.store.models import Models
from service.store.tokens import Caller
from service.work.outline import outline


@dataclass(frozen=True, slots=True)
class _Remembered:
    model_id: str
    answer: bytes
    catalog: CatalogManifest
    removals: int


class Compiles:
    def __init__(
        self,
        blobs: Blobs,
        models: Models,
        outlines: Outlines,
        jobs: Jobs,
        catalog: Catalog,
        metrics: Metrics,
    ) -> None:
        self._blobs = blobs
        self._models = models
        self._outlines = outlines
        self._jobs = jobs
        self._catalog = catalog
        self._metrics = metrics
        self._answers: Lru[tuple[Caller, bytes], _Remembered] = Lru(64 * MIB)

    async def specify(self, request: bytes | StoredRequest, caller: Caller) -> CompileSpec:
        """What a request asks for. Bytes are a small JSON body; a graph among them is stored."""
        if isinstance(request, bytes):
            found = await asyncio.to_thread(outline, request)
            if found.names_a_file:
                return await self.specify(validate_request(parse_json(request)), caller)
            digest = (await self._blobs.save(request, caller)).digest
            self._outlines.remember(digest, found)
            request = StoredRequest(graph=digest)

        digest = request.onnx or request.graph or ""
        named = {digest, *request.external_data.values()}
        sizes = await self._blobs.require(named, caller)

        content, use_cache = digest, True
        if request.graph:
            found = await self._outlines.get(digest, sizes[digest])
            content, use_cache = found.key, found.use_cache
            named.update(await self._blobs.readable(found.blobs, caller))
        source = Source(
            format="json" if request.graph else "onnx",
            digest=digest,
            external_data=request.external_data,
        )
        options = {name: value for name, value in request.options.items() if name != "use_cache"}
        return CompileSpec(
            source=source,
            options=request.options,
            key=digest_of(source.format, content, source.external_data, options),
            use_cache=request.options.get("use_cache", use_cache) is True,
            blobs=sorted(named),
            catalog=self._catalog.manifest,
        )

    async def answer(self, request: bytes | StoredRequest, caller: Caller) -> bytes:
        """The CompileReport as JSON. A client's repeated request is answered from memory."""
        text = request if isinstance(request, bytes) else ascii(request).encode()
        key, removals = (caller, blake3(text).digest()), self._models.removals
        known = self._answers.get(key)
        if known and known.catalog is self._catalog.manifest and known.removals == removals:
            self._models.renew(caller, known.model_id)
            self._metrics.cache_hits.inc()
            return known.answer

        spec = await self.specify(request, caller)
        if build := await self._jobs.reuse(spec, caller):
            answer = build.answer(cached=True)
            known = _Remembered(build.model_id, answer, spec.catalog, removals)
            self._answers.put(key, known, len(answer))
            return answer
        return await self.compile(spec, caller)

    async def compile(self, spec: CompileSpec, caller: Caller) -> bytes:
        """Submit a job and wait for its CompileReport."""
        job = await self._jobs.submit(spec, caller)
        outcome = await job.outcome
        if isinstance(outcome, Refusal):
            # Other waiters may hold the same instance.
            raise type(outcome)(*outcome.faults)
        return outcome

    async def submit(self, request: bytes | StoredRequest, caller: Caller) -> str:
        """The id of a job, which has already succeeded if the build was there."""
        spec, job_id = await self.specify(request, caller), secrets.token_hex(16)
        if await self._jobs.reuse(spec, caller, job_id):
            return job_id
        return (await self._jobs.submit(spec, caller)).id


def validate_request(fields: Any) -> StoredRequest:
    try:
        return StoredRequest.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequest(*validation_faults(error)) from None
