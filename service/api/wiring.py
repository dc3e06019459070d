"""The graph that a model was built from."""

from functools import partial

from fastapi import APIRouter, Response

from schemas.wiring import Wiring
from service.api.openapi import problems
from service.api.parameters import Core, Model, Viewer, json_response
from service.errors import NotFound
from service.work.views import wiring_as_json

router = APIRouter(prefix="/models", tags=["models"])


@router.get("/{model_id}/graph", response_model=Wiring, responses=problems(NotFound))
async def read_graph(service: Core, caller: Viewer, model: Model) -> Response | Wiring:
    """Show which tensors connect the nodes of your graph."""
    if model.spec is None:
        return Wiring(nodes=None)
    work = partial(wiring_as_json, source=model.spec.source)
    return json_response(await service.readers.call(work, caller, model.spec.blobs))
