"""Why a model falls back, why it is slow, and why it is wrong."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from schemas.accuracy import TuneRequest, Tuning, Verification, VerifyRequest
from schemas.comparison import BuildDiff, GateReport, Gates, Sweep, SweepRequest
from schemas.diagnosis import CheckReport, Explanation, NodeExplanation, NoSource
from schemas.problems import InvalidGraph, InvalidInputs, UnknownBlob, Unreadable
from schemas.requests import StoredRequest
from service.api.compile_body import COMPILE_BODY, read_compile_request
from service.api.openapi import json_body, problems
from service.api.parameters import (
    Compiler,
    Core,
    Model,
    Viewer,
    json_response,
    named_blobs,
    read_body,
    read_document,
)
from service.core import Service
from service.errors import NotFound, QueueFull, TooLarge
from service.spec import CompileSpec
from service.store.models import StoredModel
from service.store.tokens import Caller
from service.sweeps import sweep
from service.work import diagnosing
from service.work.views import gates_as_json
from service.work.workshop import Workshop

router = APIRouter(tags=["diagnosis"])

_SOURCED = problems(NotFound, NoSource, QueueFull)
_RUNS = _SOURCED | problems(Unreadable, TooLarge, InvalidInputs)
Savings = Annotated[bool, Query(description="Build with other options, to find what they save.")]


def _spec(model: StoredModel) -> CompileSpec:
    if model.spec is None:
        raise NoSource.for_a_file()
    return model.spec


async def _answer(
    service: Service,
    caller: Caller,
    work: Callable[[Workshop], str],
    spec: CompileSpec | None = None,
    blobs: Iterable[str] = (),
) -> Response:
    """A worker's answer. It sees the files, and the custom ops, that `spec` was compiled with."""
    readable, catalog = {*blobs, *(spec.blobs if spec else ())}, spec.catalog if spec else None
    return json_response((await service.workers.call(work, caller, readable, catalog)).encode())


@router.post(
    "/check",
    response_model=CheckReport,
    responses=problems(Unreadable, UnknownBlob, TooLarge, InvalidGraph, QueueFull),
    openapi_extra=COMPILE_BODY,
)
async def check_model(request: Request, service: Core, caller: Compiler) -> Response:
    """List all that would not compile, or would fall back, without building."""
    wanted = await read_compile_request(request, service.blobs, caller)
    spec = await service.compiles.specify(wanted, caller)
    return await _answer(service, caller, partial(diagnosing.check, spec=spec), spec)


@router.post(
    "/sweep",
    responses=problems(Unreadable, UnknownBlob, TooLarge, InvalidGraph, QueueFull),
    openapi_extra=json_body(SweepRequest),
)
async def sweep_model(request: Request, service: Core, caller: Compiler) -> Sweep:
    """Compile one model for every combination of targets and options, in parallel."""
    return await sweep(service, await read_document(request, SweepRequest), caller)


@router.get("/models/{model_id}/request", response_model_exclude_none=True, responses=_SOURCED)
async def read_request(caller: Viewer, model: Model) -> StoredRequest:
    """Show the request that a model was built from, in a form that /compile takes."""
    spec = _spec(model)
    kind = "onnx" if spec.source.format == "onnx" else "graph"
    fields = {"external_data": spec.source.external_data, "options": spec.options}
    return StoredRequest.model_validate({kind: spec.source.digest} | fields)


@router.get("/models/{model_id}/explain", response_model=Explanation, responses=_SOURCED)
async def explain_model(
    service: Core, caller: Viewer, model: Model, savings: Savings = True
) -> Response:
    """Group the fallbacks by cause, each with its cost and its fix."""
    work = partial(diagnosing.explain, spec=_spec(model), node=None, savings=savings)
    return await _answer(service, caller, work, model.spec)


@router.get("/models/{model_id}/explain/node", response_model=NodeExplanation, responses=_SOURCED)
async def explain_node(
    name: str, service: Core, caller: Viewer, model: Model, savings: Savings = True
) -> Response:
    """Say why a node runs on its engine, and why it was not fused."""
    work = partial(diagnosing.explain, spec=_spec(model), node=name, savings=savings)
    return await _answer(service, caller, work, model.spec)


@router.post(
    "/models/{model_id}/verify",
    response_model=Verification,
    responses=_RUNS,
    openapi_extra=json_body(VerifyRequest),
)
async def verify_model(
    request: Request,
    service: Core,
    caller: Compiler,
    model: Model,
    source: Annotated[
        str | None, Query(description="Another model, whose graph this one should equal.")
    ] = None,
) -> Response:
    """Run a model beside its unoptimised graph, and name the first tensor that drifts."""
    spec = _spec(model if source is None else await service.models.get(source, caller))
    content = await read_body(request)
    tensors = await service.blobs.readable(named_blobs(content), caller)
    work = partial(diagnosing.verify, model=model.parcel, spec=spec, body=content)
    return await _answer(service, caller, work, spec, [*model.blobs, *tensors])


@router.post(
    "/models/{model_id}/tune-precision",
    response_model=Tuning,
    responses=_RUNS,
    openapi_extra=json_body(TuneRequest),
)
async def tune_precision(
    request: Request, service: Core, caller: Compiler, model: Model
) -> Response:
    """Find a small set of nodes to keep in fp32, and answer with the options that do so."""
    spec, content = _spec(model), await read_body(request)
    tensors = await service.blobs.readable(named_blobs(content), caller)
    limit_s = service.settings.compile_timeout / 2
    work = partial(diagnosing.tune_precision, spec=spec, body=content, time_limit_s=limit_s)
    return await _answer(service, caller, work, spec, tensors)


@router.get(
    "/models/{model_id}/diff/{other_id}", response_model=BuildDiff, responses=problems(NotFound)
)
async def diff_models(other_id: str, service: Core, caller: Viewer, model: Model) -> Response:
    """Show what changes from one build to another: options, figures and nodes."""
    both = model, await service.models.get(other_id, caller)
    work = partial(diagnosing.diff, models=[(each.parcel, each.spec) for each in both])
    blobs = [digest for each in both if each.spec for digest in each.spec.blobs]
    return await _answer(service, caller, work, blobs=blobs)


@router.get("/models/{model_id}/gates", response_model=GateReport, responses=problems(NotFound))
async def apply_gates(
    gates: Annotated[Gates, Query()], service: Core, caller: Viewer, model: Model
) -> Response:
    """Hold a model to limits on its engines, latency and arena, and name the offenders."""
    work = partial(gates_as_json, model=model.parcel, gates=gates)
    catalog = model.spec.catalog if model.spec else None
    return json_response(await service.readers.call(work, caller, catalog=catalog))
