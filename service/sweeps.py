"""A sweep is ordinary compiles, so it has their cache, their fair turns and the whole farm."""

import asyncio
from typing import Any

import msgspec

from engines.diagnosis.sweep import Combination, combinations, row_of, tabulate
from schemas.comparison import Sweep, SweepRequest, SweepRow
from schemas.problems import Refusal
from schemas.report import FALLBACK_ENGINES, ModelSummary
from service.core import Service
from service.errors import TryLater
from service.store.tokens import Caller


class _Row(msgspec.Struct, gc=False):
    engine: str | None


class _Report(msgspec.Struct):
    """The little of a CompileReport that a sweep shows."""

    model_id: str
    assignments: list[_Row]
    model: dict[str, Any]


async def sweep(service: Service, request: SweepRequest, caller: Caller) -> Sweep:
    tried = combinations(request.options, request.vary, service.catalog.targets)
    room = asyncio.Semaphore(service.settings.max_queued)

    async def build(combination: Combination) -> SweepRow | Refusal:
        wanted = request.model_copy(update={"options": combination.options, "vary": {}})
        try:
            async with room:
                report = await service.compiles.answer(wanted, caller)
        except TryLater:
            raise
        except Refusal as refusal:
            return refusal
        built = await asyncio.to_thread(msgspec.json.Decoder(_Report).decode, report)
        fallbacks = sum(row.engine in FALLBACK_ENGINES for row in built.assignments)
        return row_of(combination, built.model_id, ModelSummary(**built.model), fallbacks)

    return tabulate(tried, await asyncio.gather(*map(build, tried)))
