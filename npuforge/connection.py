"""HTTP to one service: its token, its errors, and trying again where that is safe."""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx

from npuforge.documents import to_json
from npuforge.errors import NpuforgeError, Refused, Unreachable

Content = bytes | Callable[[], Iterable[bytes]]
"""A body, or a function that streams it afresh for each try."""

_LONGEST_PAUSE_S = 5


class Connection:
    def __init__(self, url: str, token: str | None, retry_s: float, timeout: float | None) -> None:
        self.url = url if "://" in url else f"http://{url}"
        self.retry_s = retry_s
        self._was_reached = False
        if token and not token.strip().isprintable():
            # httpx would refuse it too, with the token in its message.
            raise NpuforgeError("The token holds a line break or another control character.")
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers={b"Authorization": f"Bearer {token.strip()}".encode()} if token else {},
                timeout=httpx.Timeout(timeout, connect=10),
                # Loading the certificates takes longer than a cached compile.
                verify=not self.url.startswith("http://"),
                trust_env=httpx.URL(self.url).host not in ("localhost", "127.0.0.1", "::1"),
            )
        except httpx.InvalidURL as error:
            raise Unreachable(f"'{url}' is not a URL: {error}.") from None

    def close(self) -> None:
        self._http.close()

    def json(self, method: str, path: str, body: Any = None, **request: Any) -> Any:
        """Send JSON, if there is a `body`, and read JSON."""
        if body is not None:
            headers = {"Content-Type": "application/json"} | request.get("headers", {})
            request |= {"content": to_json(body), "headers": headers}
        response = self.request(method, path, **request)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise Unreachable(f"What answers at {self.url} is not npuforge.") from None

    def request(self, method: str, path: str, **request: Any) -> httpx.Response:
        return self._send(method, path, stream=False, **request)

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        response = self._send(method, path, stream=True, **request)
        with closing(response), self.reporting_loss():
            yield response

    @contextmanager
    def reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _send(
        self,
        method: str,
        path: str,
        *,
        stream: bool,
        content: Content | None = None,
        params: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        repeatable: bool = True,
        into: bytearray | None = None,
    ) -> httpx.Response:
        """A request that is not `repeatable` is sent again only if it surely had no effect.

        A large answer is best read `into` a buffer, where it is held only once.
        """
        params = {name: value for name, value in (params or {}).items() if value is not None}
        give_up_at, pause_s = None, 0.1
        while True:
            body = content() if callable(content) else content
            request = self._http.build_request(
                method, path, content=body, params=params, headers=headers
            )
            failure: Exception
            try:
                response = self._http.send(request, stream=stream or into is not None)
                self._was_reached = True
                if response.is_success:
                    if into is not None:
                        into.clear()
                        for piece in response.iter_bytes():
                            into += piece
                    return response
                response.read()
            except httpx.TransportError as error:
                failure = self._unreachable(error)
                was_lost = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
                never_left = isinstance(error, httpx.ConnectError)
                # A service that was there may be restarting. One that never was is a wrong URL.
                may_retry = was_lost and self._was_reached and (repeatable or never_left)
            else:
                failure = refusal = Refused(_problem(response))
                asked = response.headers.get("Retry-After", "")
                # For a device, the service has done the waiting already.
                may_retry = asked.isdecimal() and "no_healthy_device" not in refusal.codes
                pause_s = max(pause_s, int(asked) if may_retry else 0)
            give_up_at = give_up_at or time.monotonic() + self.retry_s
            if not may_retry or time.monotonic() + pause_s > give_up_at:
                raise failure
            time.sleep(pause_s * random.uniform(1, 1.2))
            pause_s = min(pause_s * 1.5, _LONGEST_PAUSE_S)

    def _unreachable(self, error: httpx.TransportError) -> Unreachable:
        return Unreachable(f"The service at {self.url} cannot be reached: {error}")


def _problem(response: httpx.Response) -> dict[str, Any]:
    if response.content and response.headers.get("Content-Type") == "application/problem+json":
        problem: dict[str, Any] = response.json()
        return problem
    return {
        "title": f"{response.status_code} {response.reason_phrase}",
        "status": response.status_code,
    }
