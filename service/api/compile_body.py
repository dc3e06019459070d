"""The forms that a request to compile can take."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from schemas.documents import parse_json
from schemas.graph import Graph
from schemas.problems import Unreadable
from schemas.requests import StoredRequest
from service.api.openapi import body, reference
from service.api.parameters import declared_size, media_type, upload_stream
from service.compiles import validate_request
from service.errors import InvalidRequest, TooLarge
from service.settings import SMALL_BODY_BYTES
from service.store.blobs import Blobs
from service.store.tokens import Caller

_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": ["model"],
    "properties": {
        "model": _FILE | {"description": "ONNX, or graph JSON if its name ends in .json."},
        "options": {"type": "string", "description": "The Options, as JSON."},
        "external_data": {"type": "array", "items": _FILE, "description": "Named by location."},
    },
}
COMPILE_BODY = body(
    {
        "application/json": {"schema": {"anyOf": [reference(Graph), reference(StoredRequest)]}},
        "multipart/form-data": {"schema": _FORM},
    }
)


async def read_compile_request(
    request: Request, blobs: Blobs, caller: Caller
) -> bytes | StoredRequest:
    """A small JSON body as it is. Anything larger is stored as it arrives, and named."""
    if media_type(request) == "multipart/form-data":
        return await _read_form(request, blobs, caller)
    stream, start = request.stream(), b""
    async for chunk in stream:
        start += chunk
        if len(start) > SMALL_BODY_BYTES:
            blob = await blobs.receive(_chain(start, stream), caller, declared_size(request))
            return StoredRequest(graph=blob.digest)
    return start


async def _chain(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for chunk in rest:
        yield chunk


async def _read_form(request: Request, blobs: Blobs, caller: Caller) -> StoredRequest:
    fields: dict[str, Any] = {"external_data": {}}
    seen = set()
    form = _Form(request)
    while (part := await form.next_part()) is not None:
        name, filename = part
        if name not in ("model", "options", "external_data") or name in seen:
            message = (
                f"The form takes 'model' and 'options' once, and 'external_data', not '{name}'."
            )
            raise InvalidRequest.of("invalid_field", message)
        if name == "external_data":
            fields[name][filename] = (await blobs.receive(form.content(), caller)).digest
            continue
        seen.add(name)
        if name == "model":
            kind = "graph" if filename.lower().endswith(".json") else "onnx"
            fields[kind] = (await blobs.receive(form.content(), caller)).digest
        elif text := (await _read_field(form)).strip():
            fields[name] = await asyncio.to_thread(_parse_options, text)
    if "model" not in seen:
        raise InvalidRequest.of("invalid_field", "The form needs the file 'model'.")
    return validate_request(fields)


def _parse_options(text: bytes) -> Any:
    try:
        return parse_json(text)
    except Unreadable as refusal:
        raise Unreadable.of("invalid_json", f"In the field 'options': {refusal}") from None


async def _read_field(form: "_Form") -> bytes:
    text = b""
    async for chunk in form.content():
        if len(text := text + chunk) > SMALL_BODY_BYTES:
            raise TooLarge.of("body_limit", f"'options' may have {SMALL_BODY_BYTES:,} bytes.")
    return text


class _Form:
    """A multipart body, read part by part. Starlette's would first copy each file to disk."""

    def __init__(self, request: Request) -> None:
        self._stream = upload_stream(request)
        self._events: deque[tuple[str, bytes]] = deque()
        boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
        if not boundary:
            raise Unreadable.of("invalid_form", "The form's Content-Type names no boundary.")
        marks = "header_end", "headers_finished", "part_end", "end"
        pieces = "header_field", "header_value", "part_data"
        callbacks: Any = {f"on_{event}": self._recorder(event) for event in marks + pieces}
        try:
            self._parser = MultipartParser(boundary, callbacks)
        except FormParserError as error:
            raise Unreadable.of("invalid_form", f"The form does not parse: {error}") from None

    async def next_part(self) -> tuple[str, str] | None:
        """The next part's name and file name. Read its `content` before asking for another."""
        header, disposition = {"header_field": b"", "header_value": b""}, b""
        while True:
            event, data = await self._next_event()
            if event == "end":
                return None
            if event == "headers_finished":
                options = parse_options_header(disposition)[1]
                name, filename = options.get(b"name", b""), options.get(b"filename", b"")
                return name.decode(errors="replace"), filename.decode(errors="replace")
            if event == "header_end":
                if header["header_field"].lower() == b"content-disposition":
                    disposition = header["header_value"]
                header = dict.fromkeys(header, b"")
            else:
                header[event] += data

    async def content(self) -> AsyncIterator[bytes]:
        while (event := await self._next_event())[0] != "part_end":
            yield event[1]

    async def _next_event(self) -> tuple[str, bytes]:
        while not self._events:
            if (chunk := await anext(self._stream, None)) is None:
                raise Unreadable.of("invalid_form", "The form ends before its last boundary.")
            try:
                self._parser.write(chunk)
            except FormParserError as error:
                raise Unreadable.of("invalid_form", f"The form does not parse: {error}") from None
        return self._events.popleft()

    def _recorder(self, event: str) -> Any:
        return lambda data=b"", start=0, end=0: self._events.append((event, data[start:end]))
