"""uvicorn's HTTP protocol, reading in large pieces and copying each only once."""

import asyncio
from typing import Any

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_BUFFER = memoryview(bytearray(1 << 20))
"""One serves all connections, since the parser copies what it keeps."""


class _Http(HttpToolsProtocol):
    def on_body(self, body: bytes) -> None:
        # Added to empty bytes, a piece stays the same object. Small ones need a bytearray.
        cycle: Any = self.cycle
        if not cycle.body and len(body) > HIGH_WATER_LIMIT:
            cycle.body = b""
        elif isinstance(cycle.body, bytes):
            cycle.body = bytearray(cycle.body)
        super().on_body(body)


class LargeReads(asyncio.BufferedProtocol):
    """It wraps rather than inherits, because uvloop gives any `Protocol` 250 KiB at a time."""

    def __init__(self, **settings: Any) -> None:
        self._http: Any = _Http(**settings)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._http.data_received(_BUFFER[:nbytes])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
