"""Built models."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from schemas.library import ModelList, ModelRecord
from schemas.plan import ModelPlan
from schemas.problems import InvalidInputs, InvalidModel, Unreadable
from schemas.report import CompileReport
from schemas.requests import RunAnswer, RunRequest
from service import reports
from service.api.downloads import Download
from service.api.openapi import BINARY, body, problems, reference
from service.api.parameters import (
    Compiler,
    Core,
    Gear,
    Limit,
    Model,
    Offset,
    Viewer,
    declared_size,
    json_response,
    media_type,
    named_blobs,
    raw_upload,
    read_body,
)
from service.errors import (
    BadRange,
    DamagedBlob,
    NotFound,
    QueueFull,
    StorageFull,
    TooLarge,
    Unavailable,
)
from service.work.bodies import read_json, read_safetensors
from service.work.views import plan_as_json

router = APIRouter(prefix="/models", tags=["models"])

_OCTETS = "application/octet-stream"
_UNKNOWN = problems(NotFound)


@router.get("")
async def list_models(
    service: Core, caller: Viewer, limit: Limit = 1000, offset: Offset = 0
) -> ModelList:
    """List your models. An admin sees each model once for each of its owners."""
    return ModelList(models=await service.models.search(caller, limit, offset))


@router.post(
    "",
    responses=problems(Unreadable, InvalidModel, TooLarge, StorageFull),
    openapi_extra=body(BINARY),
)
async def upload_model(request: Request, service: Core, caller: Compiler) -> ModelRecord:
    """Verify and keep a model file."""
    return await service.model_files.upload(raw_upload(request), caller, declared_size(request))


@router.get("/{model_id}", responses=_UNKNOWN)
async def read_model(service: Core, caller: Viewer, model: Model, gear: Gear = None) -> ModelRecord:
    """Summarise a model."""
    summary = await reports.summary(service, model, gear, caller)
    return ModelRecord(model_id=model.id, model=summary)


@router.delete("/{model_id}", status_code=204, responses=_UNKNOWN)
async def delete_model(
    model_id: str,
    service: Core,
    caller: Compiler,
    owner: Annotated[str | None, Query(description="For an admin: whose claim to drop.")] = None,
) -> None:
    """Drop your claim on a model. It goes with its last owner, and runs in flight finish."""
    await service.models.delete(model_id, caller, owner)


@router.get("/{model_id}/report", response_model=CompileReport, responses=_UNKNOWN)
async def read_report(service: Core, caller: Viewer, model: Model, gear: Gear = None) -> Response:
    """Repeat the answer to the compile that made a model."""
    return json_response(await reports.report(service, model, gear, caller))


@router.get("/{model_id}/plan", response_model=ModelPlan, responses=_UNKNOWN)
async def read_plan(service: Core, caller: Viewer, model: Model, gear: Gear = None) -> Response:
    """Show what the simulator executes."""
    work = partial(plan_as_json, model=model.parcel, gear=gear)
    return json_response(await service.readers.call(work, caller))


@router.get(
    "/{model_id}/file",
    response_class=Response,
    responses={200: {"content": BINARY}} | problems(NotFound, DamagedBlob, BadRange),
)
async def download_model(service: Core, caller: Viewer, model: Model) -> Response:
    """Download a model as one self-contained file."""
    path = await service.model_files.download(model, caller)
    return Download(path, f"{model.id[:12]}.npuf")


@router.post(
    "/{model_id}/run",
    response_model=RunAnswer,
    responses={200: {"content": BINARY}}
    | problems(Unreadable, NotFound, DamagedBlob, TooLarge, InvalidInputs, QueueFull, Unavailable),
    openapi_extra=body({"application/json": {"schema": reference(RunRequest)}} | BINARY),
)
async def run_model(request: Request, service: Core, caller: Compiler, model: Model) -> Response:
    """Run a model on the simulator. A safetensors body is answered in kind."""
    with service.blobs.holding(model.blobs):
        content = await read_body(request)
        if media_type(request) == _OCTETS:
            intake, answer_type, blobs = partial(read_safetensors, body=content), _OCTETS, {}
        else:
            intake, answer_type = partial(read_json, body=content), "application/json"
            blobs = await service.blobs.readable(named_blobs(content), caller)
        answer, devices, latency_us = await service.runs.run(model, intake, caller, blobs)
    headers = {"Npuforge-Devices": ",".join(devices), "Npuforge-Latency-Us": repr(latency_us)}
    return Response(answer, headers=headers, media_type=answer_type)
