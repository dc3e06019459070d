"""POST /compile."""

from fastapi import APIRouter, Request, Response

from schemas.jobs import Job
from schemas.problems import InvalidGraph, UnknownBlob, Unreadable
from schemas.report import CompileReport
from service import reports
from service.api.compile_body import COMPILE_BODY, read_compile_request
from service.api.openapi import problems
from service.api.parameters import Compiler, Core, Gear, json_response
from service.errors import InvalidRequest, QueueFull, StorageFull, TooLarge

router = APIRouter(tags=["compile"])

_PREFER = {"name": "Prefer", "in": "header", "schema": {"type": "string"}}


@router.post(
    "/compile",
    response_model=CompileReport,
    responses={202: {"model": Job, "description": "The job is accepted"}}
    | problems(Unreadable, UnknownBlob, TooLarge, InvalidGraph, QueueFull, StorageFull),
    openapi_extra=COMPILE_BODY | {"parameters": [_PREFER]},
)
async def compile_model(
    request: Request, service: Core, caller: Compiler, gear: Gear = None
) -> Response:
    """Compile a graph or an ONNX model. With `Prefer: respond-async`, answer with a job at once."""
    wanted = await read_compile_request(request, service.blobs, caller)
    if "respond-async" not in ",".join(request.headers.getlist("prefer")).lower():
        answer = await service.compiles.answer(wanted, caller)
        return json_response(await reports.for_gear(service, answer, gear, caller))
    if gear is not None:
        message = "A job describes the largest gear. Ask /models/{id}/report?gear=N when it ends."
        raise InvalidRequest.of("invalid_field", message)
    job_id = await service.compiles.submit(wanted, caller)
    headers = {"Location": f"/jobs/{job_id}", "Preference-Applied": "respond-async"}
    job = await service.progress.as_json(job_id, caller)
    return Response(job, 202, headers, "application/json")
