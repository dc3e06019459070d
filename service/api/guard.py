"""What every request passes before a route sees it, and before its body is read."""

import asyncio
import logging
import re
import secrets
import socket
import time
from collections.abc import Sequence
from ipaddress import ip_address

from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schemas.problems import Refusal
from service.api.problems import refusal_response
from service.core import Service
from service.errors import Forbidden, NotFound, Stalled, TooLarge
from service.logs import log, logger, request_id
from service.settings import is_loopback

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:/\[\]@]+))(?::\d*)?")
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}
_PROBES = {"/healthz", "/readyz", "/metrics"}


def _hostname(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority)
    return (match[1] or match[2]) if match else ""


class Guard:
    def __init__(self, app: ASGIApp, service: Service, public: Sequence[BaseRoute]) -> None:
        self._app = app
        self._service = service
        self._public = public
        settings = service.settings
        self._is_exposed = not is_loopback(settings.host)
        self._allowed = {_hostname(host.lower()) or host.lower() for host in settings.allowed_host}
        self._own_names = self._allowed | {"localhost", "127.0.0.1", settings.host.lower()}
        if self._is_exposed:
            self._own_names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        id = headers.get(b"x-request-id", "")
        request_id.set(id := id if _REQUEST_ID.fullmatch(id) else secrets.token_hex(8))
        state = scope.setdefault("state", {})

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = (b"x-request-id", id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *marks]
            await send(message)

        try:
            self._check_site(headers.get(b"host", "").lower(), headers.get(b"origin"))
            if "\0" in scope["path"] or b"%00" in scope["query_string"]:
                # PostgreSQL would fail on it.
                raise NotFound.of("not_found", "No name or id holds a NUL character.")
            if not self._is_public(scope):
                state["caller"] = await self._service.gate.identify(_bearer_token(headers))
        except Refusal as refusal:
            await refusal_response(refusal)(scope, receive, send_marked)
        else:
            try:
                await self._app(scope, self._limited(scope, headers, receive), send_marked)
            except Exception:
                logger.exception("a request failed")
        self._record(scope, status, time.perf_counter() - started)

    def _check_site(self, host: str, origin: str | None) -> None:
        """A web page can reach us under a name of its own, or post to us from its own site."""
        name = _hostname(host)
        if name not in self._own_names and not self._is_own_address(name):
            message = f"This service is not known as '{host}'. --allowed-host admits a name."
            raise Forbidden.of("foreign_host", message)
        if origin is not None:
            site = origin.lower().partition("://")[2]
            if site != host and _hostname(site) not in self._allowed:
                message = f"Pages from '{origin}' may not use this service (--allowed-host)."
                raise Forbidden.of("foreign_origin", message)

    def _is_own_address(self, name: str) -> bool:
        try:
            # Unlike a name, an address cannot be pointed at us by someone else.
            return ip_address(name).is_loopback or self._is_exposed
        except ValueError:
            return False

    def _is_public(self, scope: Scope) -> bool:
        if scope["method"] not in ("GET", "HEAD"):
            return False
        return scope["path"] == "/openapi.json" or any(
            route.matches(scope)[0] is Match.FULL for route in self._public
        )

    def _limited(self, scope: Scope, headers: dict[bytes, str], receive: Receive) -> Receive:
        """Bound the body's size, and the silences in it."""
        settings = self._service.settings
        declared, received, is_complete = int(headers.get(b"content-length", 0)), 0, False

        def check_size(size: int) -> None:
            is_upload = scope["state"].get("is_upload")
            limit = settings.max_upload if is_upload else settings.max_body
            if size > limit:
                flag = "--max-upload" if is_upload else "--max-body; send tensors as blobs"
                raise TooLarge.of("body_limit", f"A body may have up to {limit:,} bytes ({flag}).")

        async def receive_limited() -> Message:
            nonlocal received, is_complete
            if is_complete:
                return await receive()
            check_size(declared)
            try:
                async with asyncio.timeout(settings.stall_timeout):
                    message = await receive()
            except TimeoutError:
                text = f"Nothing arrived for {settings.stall_timeout:g} seconds (--stall-timeout)."
                raise Stalled.of("stalled", text) from None
            received += len(message.get("body", b""))
            is_complete = not message.get("more_body")
            check_size(received)
            return message

        return receive_limited

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = getattr(scope.get("route"), "path", "none")
        self._service.metrics.requests.labels(method, route, status).observe(seconds)
        caller = scope["state"].get("caller")
        log(
            "request",
            logging.DEBUG if route in _PROBES else logging.INFO,
            method=scope["method"],
            path=scope["path"],
            status=status,
            ms=round(seconds * 1000, 2),
            client=caller and caller.name,
        )


def _bearer_token(headers: dict[bytes, str]) -> str | None:
    scheme, _, token = headers.get(b"authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
