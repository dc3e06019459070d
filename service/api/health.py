"""Probes."""

from fastapi import APIRouter

from schemas.farm import Health
from service.api.openapi import problems
from service.api.parameters import Core
from service.errors import Unavailable

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def check_health() -> Health:
    """Answers as long as requests are accepted."""
    return Health()


@router.get("/readyz", responses=problems(Unavailable))
async def check_ready(service: Core) -> Health:
    """Answers 200 only if the database, the blob store and a compile worker are all there."""
    await service.check_ready()
    return Health()
