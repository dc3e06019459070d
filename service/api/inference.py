"""The Open Inference Protocol (KServe v2), over the device pool."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Path, Request, Response

from schemas.inference import (
    DATATYPE_OF,
    HEADER_LENGTH,
    VERSION,
    InferAnswer,
    InferRequest,
    Liveness,
    ModelConfig,
    ModelMetadata,
    Readiness,
    RepositoryEntry,
    ServerMetadata,
    TensorConfig,
    TensorMetadata,
)
from schemas.problems import InvalidInputs, Unreadable
from schemas.report import Port
from service.api.openapi import BINARY, body, problems, reference
from service.api.parameters import Compiler, Core, Viewer, read_body
from service.errors import DamagedBlob, NotFound, QueueFull, TooLarge, Unavailable
from service.store.models import StoredModel
from service.work.inference import Inference, read_inference

public_router = APIRouter(prefix="/v2/health", tags=["inference protocol"])
router = APIRouter(prefix="/v2", tags=["inference protocol"])
_of_model = APIRouter(responses=problems(NotFound))

_MOST_LISTED = 10_000

Name = Annotated[str, Path(description="A model's id, or a name, for your newest of that name.")]


async def _named(name: Name, service: Core, caller: Viewer) -> StoredModel:
    return await service.models.get(
        await service.models.newest_called(name, caller) or name, caller
    )


async def _only_version(version: Annotated[str, Path(description="Always 1.")]) -> None:
    if version != VERSION:
        message = f"A model has only version {VERSION}. Reach an earlier build by its id."
        raise NotFound.of("unknown_version", message)


Named = Annotated[StoredModel, Depends(_named)]


@public_router.get("/live")
async def check_server_live() -> Liveness:
    """As /healthz."""
    return Liveness()


@public_router.get("/ready", responses=problems(Unavailable), response_model_exclude_none=True)
async def check_server_ready(service: Core) -> Readiness:
    """As /readyz."""
    await service.check_ready()
    return Readiness()


@router.get("")
async def describe_server(service: Core, caller: Viewer) -> ServerMetadata:
    """Name the server and the protocol's extensions that it has."""
    return ServerMetadata(version=service.catalog.compiler[:12])


@router.post("/repository/index")
async def index_repository(service: Core, caller: Viewer) -> list[RepositoryEntry]:
    """List the names of your models."""
    found = await service.models.search(caller, _MOST_LISTED, 0)
    return [RepositoryEntry(name=name) for name in dict.fromkeys(entry.name for entry in found)]


@_of_model.get("")
async def describe_model(name: Name, model: Named) -> ModelMetadata:
    """Give a model's inputs and outputs."""
    inputs, outputs = _ports(model)
    return ModelMetadata(name=name, inputs=inputs, outputs=outputs)


@_of_model.get("/config")
async def describe_model_as_triton(name: Name, model: Named) -> ModelConfig:
    """Give a model's inputs and outputs in the form of Triton's configuration."""
    defaults = {port.name for port in model.summary.inputs if port.optional}
    inputs, outputs = (
        [
            TensorConfig(
                name=port.name,
                data_type="TYPE_" + port.datatype.replace("BYTES", "STRING"),
                dims=port.shape,
                optional=port.name in defaults,
            )
            for port in ports
        ]
        for ports in _ports(model)
    )
    return ModelConfig(name=name, input=inputs, output=outputs)


@_of_model.get("/ready")
async def check_model_ready(name: Name, model: Named) -> Readiness:
    """Answers 200 for any model that you have, since a device loads it on its first run."""
    return Readiness(name=name)


@_of_model.post(
    "/infer",
    response_model=InferAnswer,
    responses={200: {"content": BINARY}}
    | problems(Unreadable, DamagedBlob, TooLarge, InvalidInputs, QueueFull, Unavailable),
    openapi_extra=body({"application/json": {"schema": reference(InferRequest)}} | BINARY),
)
async def infer(
    name: Name,
    request: Request,
    service: Core,
    caller: Compiler,
    model: Named,
    json_length: Annotated[
        int | None, Header(alias=HEADER_LENGTH, ge=0, description="Where binary data starts.")
    ] = None,
    content_encoding: Annotated[Literal["identity", "gzip", "deflate"], Header()] = "identity",
) -> Response:
    """Run a model on the simulator."""
    with service.blobs.holding(model.blobs):
        inference = Inference(
            name,
            model.id,
            [port.name for port in model.summary.outputs],
            await read_body(request),
            json_length,
            content_encoding != "identity",
            service.settings.max_body,
        )
        intake = partial(read_inference, inference=inference)
        answer, length = await service.runs.run(model, intake, caller)
    if length is None:
        return Response(answer, media_type="application/json")
    return Response(answer, 200, {HEADER_LENGTH: str(length)}, "application/octet-stream")


def _ports(model: StoredModel) -> tuple[list[TensorMetadata], list[TensorMetadata]]:
    gears = model.summary.gears
    inputs = zip(*(gear.inputs for gear in gears), strict=True)
    outputs = zip(*(gear.outputs for gear in gears), strict=True)
    return list(map(_in_all_gears, inputs)), list(map(_in_all_gears, outputs))


def _in_all_gears(ports: Sequence[Port]) -> TensorMetadata:
    shapes = [[None] if port.shape is None else port.shape for port in ports]
    sizes = [set(dims) for dims in zip(*shapes, strict=False)]
    shape = [-1 if len(each) > 1 or None in each else each.pop() or 0 for each in sizes]
    name, dtype = ports[0].name, ports[0].dtype
    return TensorMetadata(name=name, datatype=DATATYPE_OF.get(dtype, dtype.upper()), shape=shape)


router.include_router(_of_model, prefix="/models/{name}")
router.include_router(
    _of_model,
    prefix="/models/{name}/versions/{version}",
    dependencies=[Depends(_only_version)],
    generate_unique_id_function=lambda route: f"{route.name}_at_version",
)
