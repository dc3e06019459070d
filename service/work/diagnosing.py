"""The work of a compile slot that answers a diagnosis. Each gives its answer as JSON."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from schemas.accuracy import TuneRequest, VerifyRequest
from schemas.base import Schema
from schemas.documents import parse_json
from schemas.problems import validation_faults
from service.errors import InvalidRequest
from service.spec import CompileSpec
from service.work.workshop import ModelParcel, Workshop

if TYPE_CHECKING:
    from engines.diagnosis.subject import Subject

Request = TypeVar("Request", bound=Schema)


def check(workshop: Workshop, spec: CompileSpec) -> str:
    from engines.diagnosis.check import check

    return check(_subject(workshop, spec)).model_dump_json()


def explain(workshop: Workshop, spec: CompileSpec, node: str | None, savings: bool) -> str:
    from engines.diagnosis.explain import explain

    return explain(_subject(workshop, spec), node, savings=savings).model_dump_json()


def verify(workshop: Workshop, model: ModelParcel, spec: CompileSpec, body: bytes) -> str:
    from engines.diagnosis.verify import verify

    subject = replace(_subject(workshop, spec), blobs=workshop.weights)
    return verify(workshop.program(model), subject, _read(VerifyRequest, body)).model_dump_json()


def tune_precision(workshop: Workshop, spec: CompileSpec, body: bytes, time_limit_s: float) -> str:
    from engines.diagnosis.tuning import tune_precision

    subject = replace(_subject(workshop, spec), blobs=workshop.weights)
    return tune_precision(subject, _read(TuneRequest, body), time_limit_s).model_dump_json()


def diff(workshop: Workshop, models: list[tuple[ModelParcel, CompileSpec | None]]) -> str:
    from engines.diagnosis.diff import Side, diff

    sides = [
        Side(model.id, workshop.program(model), _subject(workshop, spec) if spec else None)
        for model, spec in models
    ]
    return diff(*sides).model_dump_json()


def _subject(workshop: Workshop, spec: CompileSpec) -> "Subject":
    from engines.diagnosis.subject import Subject

    return Subject(spec.source, spec.options, workshop.blobs, workshop.toolchain)


def _read(schema: type[Request], body: bytes) -> Request:
    try:
        return schema.model_validate(parse_json(body) if body.strip() else {})
    except ValidationError as error:
        raise InvalidRequest(*validation_faults(error)) from None
