"""A stored model's summary and report, for any of its gears."""

import asyncio
from dataclasses import replace
from functools import partial

import msgspec
from sqlalchemy import Connection

from schemas.report import ModelSummary
from service.core import Service
from service.errors import NotFound
from service.spec import BuildRecord, report_of
from service.store.models import StoredModel, read_build, read_gear_rows
from service.store.tokens import Caller
from service.work.views import summarize_gear


class _Head(msgspec.Struct):
    model_id: str
    cached: bool


async def summary(
    service: Service, model: StoredModel, gear: int | None, caller: Caller
) -> ModelSummary:
    if gear is None:
        return model.summary
    work = partial(summarize_gear, model=model.parcel, gear=gear)
    return await service.readers.call(work, caller)


async def report(
    service: Service, model: StoredModel, gear: int | None, caller: Caller, *, cached: bool = True
) -> bytes:
    """The CompileReport as JSON."""
    if model.build_id is None:
        raise NotFound.of("no_report", "The model was uploaded, so it has no compile report.")
    figures = await summary(service, model, gear, caller)
    build_id = model.build_id

    def read(connection: Connection) -> BuildRecord:
        build = read_build(connection, build_id)
        if gear is None or len(figures.gears) == 1:
            return build
        rows = read_gear_rows(connection, build_id, gear)
        return replace(build, report=report_of(rows, figures.model_dump_json().encode()))

    build = await service.database.read(read)
    return build.answer(cached=cached)


async def for_gear(service: Service, answer: bytes, gear: int | None, caller: Caller) -> bytes:
    """A compile's answer, made to describe a gear other than the largest."""
    if gear is None:
        return answer
    head = await asyncio.to_thread(msgspec.json.Decoder(_Head).decode, answer)
    model = await service.models.get(head.model_id, caller)
    return await report(service, model, gear, caller, cached=head.cached)
