"""Where a model's estimated time goes."""

from functools import partial

from fastapi import APIRouter, Response

from schemas.profile import Profile
from service.api.openapi import problems
from service.api.parameters import Core, Gear, Model, Viewer, json_response
from service.errors import NotFound
from service.work.views import profile_as_json, trace_as_json

router = APIRouter(prefix="/models", tags=["models"], responses=problems(NotFound))


@router.get("/{model_id}/profile", response_model=Profile)
async def read_profile(service: Core, caller: Viewer, model: Model, gear: Gear = None) -> Response:
    """Show each kernel's time, what bounds it, its use of its unit, and the user's nodes."""
    work = partial(profile_as_json, model=model.parcel, gear=gear)
    return json_response(await service.readers.call(work, caller))


@router.get("/{model_id}/trace", response_model=dict[str, object])
async def read_trace(service: Core, caller: Viewer, model: Model, gear: Gear = None) -> Response:
    """Download the profile in Chrome's trace event format, which Perfetto opens."""
    work = partial(trace_as_json, model=model.parcel, gear=gear)
    response = json_response(await service.readers.call(work, caller))
    response.headers["Content-Disposition"] = f'attachment; filename="{model.id[:12]}.trace.json"'
    return response
