"""Built models as standard ONNX, and the JSON Schema of graph JSON."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from schemas.exports import ExportRequest
from schemas.json_schema import graph_json_schema
from service.api.downloads import Download
from service.api.openapi import BINARY, problems
from service.api.parameters import Core, Model, Viewer
from service.errors import BadRange, DamagedBlob, NotFound, QueueFull, StorageFull
from service.work.model_files import save_onnx

router = APIRouter(prefix="/models/{model_id}/onnx", tags=["models"])
public_router = APIRouter(tags=["compile"])

Export = Annotated[ExportRequest, Query()]
_ANSWERS: dict[int | str, dict[str, Any]] = {200: {"content": BINARY}} | problems(
    NotFound, DamagedBlob, BadRange, QueueFull, StorageFull
)


@router.get("", response_class=Response, responses=_ANSWERS)
async def export_onnx(service: Core, caller: Viewer, model: Model, request: Export) -> Response:
    """Download a build as standard ONNX, with each node's engine in its metadata.

    Over 2 GB it is refused with `needs_data_file`. Then name a `data_file`, and fetch /onnx/data.
    """
    return await _download(service, caller, model, request, data=False)


@router.get("/data", response_class=Response, responses=_ANSWERS)
async def export_onnx_data(
    service: Core, caller: Viewer, model: Model, request: Export
) -> Response:
    """Download the data file of an export. Give the same parameters as for the export."""
    return await _download(service, caller, model, request, data=True)


@public_router.get("/schemas/graph.json")
async def read_graph_schema() -> dict[str, Any]:
    """The JSON Schema of graph JSON, for editors."""
    return graph_json_schema()


async def _download(
    service: Core, caller: Viewer, model: Model, request: ExportRequest, *, data: bool
) -> Response:
    work = partial(
        save_onnx, model=model.parcel, request=request, data=data, is_upload=not model.spec
    )
    key = f"{model.id} onnx {data} {request.model_dump_json()}"
    path = await service.model_files.export(key, work, caller, model.blobs)
    name = f"{model.id[:12]}.onnx"
    name = (request.data_file or f"{name}.data") if data else name
    return Download(path, name)
