"""`npuforge serve`: the service behind an HTTP server."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import SIGINT, SIGTERM, signal
from types import FrameType
from typing import cast

import uvicorn
import uvloop

from service.api.app import create_app
from service.api.protocol import LargeReads
from service.core import Service, open_service
from service.errors import CannotStart
from service.heap import reuse_large_buffers
from service.logs import start_logging
from service.settings import Settings

Announce = Callable[[str, bool, str | None], None]
"""Is told the service's URL, whether it needs tokens, and the first token if one was made."""


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        super().__init__(
            uvicorn.Config(
                create_app(service),
                http=cast(type[asyncio.Protocol], LargeReads),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,
                # By then those who wait for a compile have been turned away with a reason.
                timeout_graceful_shutdown=int(service.settings.drain_timeout) + 2,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn's own, this does not raise the signal again: the drain is yet to come."""
        for number in SIGINT, SIGTERM:
            signal(number, self.handle_exit)
        yield

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.jobs.is_stopping = True
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.begin_to_stop()
        await super().shutdown(sockets)


def serve(settings: Settings, token: str | None, announce: Announce) -> None:
    start_logging(settings.log_level)
    reuse_large_buffers()
    uvloop.run(_serve(settings, token, announce))


async def _serve(settings: Settings, token: str | None, announce: Announce) -> None:
    with _bind(settings) as listener:
        async with open_service(settings, token) as service:
            server = _Server(service)
            first_token = await service.gate.make_first_token()
            with server.capture_signals():
                listener.listen(server.config.backlog)
                host, port = listener.getsockname()[:2]
                url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
                announce(url, not await service.gate.is_open(), first_token)
                await server.serve([listener])


def _bind(settings: Settings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        place = f"{settings.host}, port {settings.port}"
        raise CannotStart(f"Cannot listen on {place}: {error.strerror}.") from None
    return listener
