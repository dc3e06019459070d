"""Jobs."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from schemas.jobs import Job, JobList, JobState, JobStatus
from service.api.openapi import problems
from service.api.parameters import Compiler, Core, Limit, Offset, Viewer, json_response
from service.errors import Conflict, NotFound

router = APIRouter(prefix="/jobs", tags=["jobs"])

_EVENTS = "text/event-stream"


@router.get("")
async def list_jobs(
    service: Core,
    caller: Viewer,
    state: JobState | None = None,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> JobList:
    """List your jobs, without their results."""
    return JobList(jobs=await service.progress.search(caller, state, limit, offset))


@router.get("/{job_id}", response_model=Job, responses=problems(NotFound))
async def read_job(job_id: str, service: Core, caller: Viewer) -> Response:
    """Report a job's progress or outcome."""
    return json_response(await service.progress.as_json(job_id, caller))


@router.delete("/{job_id}", responses=problems(NotFound, Conflict))
async def cancel_job(job_id: str, service: Core, caller: Compiler) -> JobStatus:
    """Cancel a job. Its compile goes on if another job waits for the same one."""
    await service.jobs.cancel(job_id, caller)
    return await service.progress.status(job_id, caller)


@router.get(
    "/{job_id}/events",
    response_class=Response,
    responses={200: {"content": {_EVENTS: {"schema": {"type": "string"}}}}} | problems(NotFound),
)
async def watch_job(job_id: str, service: Core, caller: Viewer) -> Response:
    """Stream a JobStatus for each stage, and one for the job's end, as server-sent events."""
    await service.progress.status(job_id, caller)

    async def events() -> AsyncIterator[str]:
        async for status in service.progress.watch(job_id, caller):
            yield f"data: {status.model_dump_json()}\n\n" if status else ": waiting\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), headers=headers, media_type=_EVENTS)
