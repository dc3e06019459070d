"""Whether to ask the user for a token."""

from fastapi import APIRouter

from schemas.access import Access
from service.api.parameters import Core

router = APIRouter(tags=["health"])


@router.get("/access")
async def read_access(service: Core) -> Access:
    """Say whether requests need a token."""
    return Access(needs_token=not await service.gate.is_open())
