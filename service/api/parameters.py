"""What routes ask for in their signatures."""

import re
from collections.abc import AsyncIterator
from typing import Annotated, TypeVar

from fastapi import Depends, Path, Query, Request, Response
from pydantic import BaseModel, ValidationError

from schemas.documents import parse_json
from schemas.problems import Unreadable, validation_faults
from service.core import Service
from service.errors import InvalidRequest, TooLarge
from service.farm.messages import joined
from service.settings import SMALL_BODY_BYTES
from service.store.models import StoredModel
from service.store.tokens import Caller

Document = TypeVar("Document", bound=BaseModel)
_BLOB_FIELD = re.compile(rb'"blob"\s*:\s*"([0-9a-f]{64})"')


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _viewer(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _compiler(request: Request) -> Caller:
    caller = await _viewer(request)
    caller.require("compiler")
    return caller


async def _admin(request: Request) -> Caller:
    caller = await _viewer(request)
    caller.require("admin")
    return caller


Core = Annotated[Service, Depends(_service)]
Viewer = Annotated[Caller, Depends(_viewer)]
Compiler = Annotated[Caller, Depends(_compiler)]
Admin = Annotated[Caller, Depends(_admin)]

Limit = Annotated[int, Query(ge=1, le=10_000, description="How many to list.")]
Offset = Annotated[int, Query(ge=0, lt=2**31, description="How many to skip.")]
Gear = Annotated[int | None, Query(ge=0, description="A gear's index; by default, the largest.")]


async def _model(model_id: Annotated[str, Path()], request: Request) -> StoredModel:
    return await (await _service(request)).models.get(model_id, await _viewer(request))


Model = Annotated[StoredModel, Depends(_model)]
"""The model that the path names, if the caller may see it. List it after the caller's role."""


def upload_stream(request: Request) -> AsyncIterator[bytes]:
    """A body that goes straight to disk, and so falls under the limit for files."""
    request.state.is_upload = True
    return request.stream()


def raw_upload(request: Request) -> AsyncIterator[bytes]:
    """A body that is a file's own bytes. Any wrapping would be stored as a part of the file."""
    is_encoded = request.headers.get("content-encoding", "identity").lower() != "identity"
    if is_encoded or media_type(request) == "multipart/form-data":
        message = "Send the file as it is, in no form and no encoding: curl --data-binary @FILE."
        raise Unreadable.of("invalid_encoding", message)
    return upload_stream(request)


async def read_body(request: Request) -> bytes:
    """For a worker or a device to parse. A large one is put together off the event loop."""
    return await joined([chunk async for chunk in request.stream()])


async def read_document(
    request: Request, schema: type[Document], if_empty: bytes = b""
) -> Document:
    """As graph JSON is read: whatever the content type, with a byte-order mark or without."""
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > SMALL_BODY_BYTES:
            message = f"This body may have {SMALL_BODY_BYTES:,} bytes."
            raise TooLarge.of("body_limit", message)
    try:
        document = schema.model_validate(parse_json(bytes(content) or if_empty))
        document.model_dump_json()  # What cannot be written back would spoil every listing.
    except ValidationError as error:
        raise InvalidRequest(*validation_faults(error)) from None
    except ValueError:
        message = "The JSON is nested too deeply."
        raise Unreadable.of("invalid_json", message) from None
    return document


def named_blobs(content: bytes) -> set[str]:
    """The digests that the tensors of a JSON body name, found without parsing it."""
    content = content.replace(b"\0", b"")  # Which leaves the ASCII of UTF-16.
    if b'"blob"' not in content:  # Many times as fast as the pattern, on a large body.
        return set()
    return {digest.decode() for digest in _BLOB_FIELD.findall(content)}


def declared_size(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def json_response(content: bytes) -> Response:
    """JSON that a worker wrote goes out as it is."""
    return Response(content, media_type="application/json")
