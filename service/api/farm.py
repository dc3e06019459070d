"""The farm: its targets, workers, devices and figures."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from schemas.farm import Device, DeviceList, Identity, TargetList, WorkerList
from service.api.openapi import problems
from service.api.parameters import Admin, Core, Viewer
from service.errors import NotFound

router = APIRouter(tags=["farm"])


@router.get("/whoami")
async def identify(caller: Viewer) -> Identity:
    """Say whose token this is."""
    return Identity(name=caller.name, role=caller.role)


@router.get("/targets")
async def list_targets(service: Core, caller: Viewer) -> TargetList:
    """List the chips that a model can be built for."""
    return TargetList(targets=list(service.catalog.targets.values()))


@router.get("/workers")
async def list_workers(service: Core, caller: Viewer) -> WorkerList:
    """List the compile slots."""
    return WorkerList(workers=service.workers.slots.describe())


@router.get("/devices")
async def list_devices(service: Core, caller: Viewer) -> DeviceList:
    """List the simulated devices."""
    visible = await service.models.visible(service.devices.loaded_models(), caller)
    return DeviceList(devices=service.devices.describe(visible))


@router.post("/devices/{device_id}/drain", responses=problems(NotFound))
async def drain_device(device_id: str, service: Core, caller: Admin) -> Device:
    """Let a device finish the run that it is on, and give it no other."""
    return await service.devices.set_drained(device_id, True)


@router.post("/devices/{device_id}/restore", responses=problems(NotFound))
async def restore_device(device_id: str, service: Core, caller: Admin) -> Device:
    """Put a drained device back into service."""
    return await service.devices.set_drained(device_id, False)


@router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(service: Core, caller: Viewer) -> Response:
    """Report counts and timings as Prometheus text."""
    return Response(service.report_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
