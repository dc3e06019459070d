"""A file as an answer, whole or by range."""

from pathlib import Path

from fastapi.responses import FileResponse
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from service.api.problems import refusal_response
from service.errors import BadRange


class Download(FileResponse):
    chunk_size = 1 << 20

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, media_type="application/octet-stream", filename=name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Starlette refuses a bad range itself, in plain text."""
        refused: list[Message] = []

        async def send_unless_refused(message: Message) -> None:
            if refused or message.get("status", 200) >= 400:
                refused.append(message)
            else:
                await send(message)

        await super().__call__(scope, receive, send_unless_refused)
        if refused:
            message = "The Range header is malformed, or lies beyond the file's end."
            size = Headers(raw=refused[0]["headers"]).get("Content-Range")
            headers = {"Content-Range": size} if size else {}
            await refusal_response(BadRange.of("invalid_range", message), headers)(
                scope, receive, send
            )
