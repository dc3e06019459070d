"""Uploaded files."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from schemas.library import Blob, BlobList
from schemas.problems import UnknownBlob, Unreadable
from service.api.openapi import BINARY, body, problems
from service.api.parameters import (
    Compiler,
    Core,
    Limit,
    Offset,
    Viewer,
    declared_size,
    raw_upload,
)
from service.errors import Conflict, Stalled, StorageFull, TooLarge

router = APIRouter(tags=["blobs"])


@router.post(
    "/blobs",
    responses=problems(Unreadable, Stalled, TooLarge, StorageFull),
    openapi_extra=body(BINARY),
)
async def upload_blob(request: Request, service: Core, caller: Compiler) -> Blob:
    """Store the body, and answer with its digest once it is on disk."""
    return await service.blobs.receive(raw_upload(request), caller, declared_size(request))


@router.get("/blobs")
async def list_blobs(
    service: Core,
    caller: Viewer,
    size: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> BlobList:
    """List your blobs. If none has a file's `size`, the file needs no hashing before its upload."""
    return BlobList(blobs=await service.blobs.search(caller, size, limit, offset))


@router.head("/blobs/{digest}", responses=problems(UnknownBlob), response_model=None)
async def find_blob(digest: str, service: Core, caller: Viewer) -> None:
    """Say whether you have uploaded these bytes."""
    await service.blobs.find(digest, caller)


@router.delete("/blobs/{digest}", status_code=204, responses=problems(UnknownBlob, Conflict))
async def delete_blob(digest: str, service: Core, caller: Compiler) -> None:
    """Give up a blob that none of your models needs, without waiting for it to expire."""
    await service.blobs.delete(digest, caller)
