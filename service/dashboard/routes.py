"""The dashboard's files. They hold nothing of any client, so they need no token."""

from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3
from fastapi import APIRouter, Request, Response

from service.errors import NotFound

_STATIC = Path(__file__).parent / "static"
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


@dataclass(frozen=True, slots=True)
class _Asset:
    content: bytes
    media_type: str

    def answer(self, request: Request) -> Response:
        tag = f'"{blake3(self.content).hexdigest(16)}"'
        headers = {
            "Content-Security-Policy": _POLICY,
            "Referrer-Policy": "no-referrer",
            # Browsers ask each time, so that an upgrade never mixes old modules with new.
            "Cache-Control": "no-cache",
            "ETag": tag,
        }
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(self.content, headers=headers, media_type=self.media_type)


# Read once, so that no path from a request ever reaches the file system.
_ASSETS = {
    path.relative_to(_STATIC).as_posix(): _Asset(path.read_bytes(), _MEDIA_TYPES[path.suffix])
    for path in _STATIC.rglob("*")
    if path.suffix in _MEDIA_TYPES
}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
@router.api_route("/docs", methods=["GET", "HEAD"])
async def read_page(request: Request) -> Response:
    return _ASSETS["index.html"].answer(request)


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
async def read_asset(name: str, request: Request) -> Response:
    if name not in _ASSETS:
        raise NotFound.of("not_found", f"The dashboard has no file '{name}'.")
    return _ASSETS[name].answer(request)
