"""The catalog of ops and engines."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse

from engines.catalog.store import InvalidOp, OpConflict, UnknownOp
from schemas.ops import (
    CatalogChange,
    CheckAnswer,
    CheckRequest,
    EngineList,
    GraphOp,
    OpDetail,
    OpList,
    OpPlaced,
    Rollback,
)
from schemas.problems import Unreadable
from service.api.openapi import json_body, problems
from service.api.parameters import Admin, Core, Gear, Model, Viewer, read_document
from service.errors import NotFound, TooLarge
from service.op_listing import Filter
from service.work.ops import check_node
from service.work.views import kernels_as_text

router = APIRouter(tags=["ops"])

Name = Annotated[str, Path(pattern=r"^[^\x00]+$", description="`Name`, or `domain::Name`.")]
_UNREAD = problems(Unreadable, TooLarge)


@router.get("/ops", response_model=OpList, responses={304: {"description": "The ETag holds"}})
async def list_ops(
    service: Core,
    caller: Viewer,
    engine: Annotated[str | None, Query(description="Has a kernel on this engine.")] = None,
    library: Annotated[str | None, Query(description="Such as basic or transformer.")] = None,
    target: Annotated[str | None, Query(description="Has a kernel for this chip.")] = None,
    type: Annotated[str | None, Query(description="Takes data of this type.")] = None,
    name: Annotated[str | None, Query(description="Part of its name, in any case.")] = None,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """List the built-in and custom ops of one generation. One kernel must pass all the filters."""
    wanted = Filter(engine, library, target, type, name)
    tag, content = await service.ops.search(wanted, if_none_match)
    headers = {"ETag": tag, "Cache-Control": "no-cache"}
    if content is None:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type="application/json")


@router.post("/ops/check", responses=_UNREAD, openapi_extra=json_body(CheckRequest))
async def check_op(request: Request, service: Core, caller: Viewer) -> CheckAnswer:
    """Say whether a node with these types, shapes and attributes is supported, and why not."""
    work = partial(check_node, request=await read_document(request, CheckRequest))
    return await service.readers.call(work, caller)


@router.post("/ops/refresh")
async def refresh_ops(service: Core, caller: Admin) -> CatalogChange:
    """Load the plug-ins that have changed. One that fails keeps its last good version."""
    return await service.ops.refresh()


@router.get("/ops/{name}", responses=problems(UnknownOp))
async def read_op(name: Name, service: Core, caller: Viewer) -> OpDetail:
    """Show an op's prototype, its kernels with their constraints, and its versions."""
    return await service.ops.read(name)


@router.put(
    "/ops/{name}",
    responses=_UNREAD | problems(OpConflict, InvalidOp),
    openapi_extra=json_body(GraphOp),
)
async def define_op(name: Name, request: Request, service: Core, caller: Admin) -> OpPlaced:
    """Define an op by a graph of other ops."""
    return await service.ops.put(name, await read_document(request, GraphOp))


@router.delete("/ops/{name}", responses=problems(UnknownOp, OpConflict))
async def delete_op(name: Name, service: Core, caller: Admin) -> CatalogChange:
    """Take an op that is defined by a graph out of service. Built models go on running."""
    return await service.ops.delete(name)


@router.post(
    "/ops/{name}/rollback",
    responses=_UNREAD | problems(UnknownOp, OpConflict, InvalidOp),
    openapi_extra=json_body(Rollback),
)
async def roll_back_op(name: Name, request: Request, service: Core, caller: Admin) -> OpPlaced:
    """Put an earlier version into service. A Python op stays so until its file changes."""
    return await service.ops.roll_back(
        name, (await read_document(request, Rollback, b"{}")).version
    )


@router.get("/engines")
async def list_engines(service: Core, caller: Viewer) -> EngineList:
    """List the engines with their builders, cheapest first, and the kernel libraries."""
    return await service.ops.engines()


@router.get(
    "/models/{model_id}/kernels", response_class=PlainTextResponse, responses=problems(NotFound)
)
async def read_kernels(service: Core, caller: Viewer, model: Model, gear: Gear = None) -> str:
    """Print a model's kernel graph, with each port classed as in, out or internal."""
    work = partial(kernels_as_text, model=model.parcel, gear=gear)
    return await service.readers.call(work, caller)
