"""Plain HTTP requests, blocking or awaited. Apart, since a command that only streams need not load httpx."""

import contextlib
import ssl
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from box_client import errors
from box_client.transport import CONNECT_TIMEOUT, Request, Transport, probe_when_silent, requiring_utf8

# Some proxies close a connection that is idle for 5 s, and a request must not race with that.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)


class BlockingHttp:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.client = httpx.Client(**_options(transport))

    def exchange(self, request: Request) -> Generator[bytes]:
        with (
            _translating_errors(self._transport),
            self.client.stream(
                request.method,
                request.route,
                params=request.parameters(),
                content=request.body(),
                extensions={"trace": _on_event},
            ) as response,
        ):
            if not response.is_success:
                raise self._transport.refusal(response.read())
            yield from response.iter_bytes()

    def visit(self, arguments: dict[str, Any]) -> httpx.Response:
        with _translating_errors(self._transport):
            return self.client.send(_for_a_box(self.client, arguments, _on_event))


class AsyncHttp:
    def __init__(self, transport: Transport, carrier: httpx.AsyncBaseTransport | None) -> None:
        self._transport = transport
        self.client = httpx.AsyncClient(**_options(transport), transport=carrier)

    async def exchange(self, request: Request) -> AsyncGenerator[bytes]:
        with _translating_errors(self._transport):
            body = request.body()
            if isinstance(body, Iterable) and not isinstance(body, bytes):
                body = _each(body)
            async with self.client.stream(
                request.method,
                request.route,
                params=request.parameters(),
                content=body,
                extensions={"trace": _on_async_event},
            ) as response:
                if not response.is_success:
                    raise self._transport.refusal(await response.aread())
                async for data in response.aiter_bytes():
                    yield data

    async def visit(self, arguments: dict[str, Any]) -> httpx.Response:
        with _translating_errors(self._transport):
            return await self.client.send(_for_a_box(self.client, arguments, _on_async_event))


def _for_a_box(
    client: httpx.Client | httpx.AsyncClient, arguments: dict[str, Any], trace: object
) -> httpx.Request:
    try:
        request = client.build_request(**arguments, extensions={"trace": trace})
    except httpx.InvalidURL as error:
        raise errors.Invalid(f"That is not a path: {error}") from None
    if "authorization" not in arguments["headers"]:
        del request.headers["authorization"]
    return request


def _options(transport: Transport) -> dict[str, Any]:
    url = transport.endpoint.url
    return {
        "base_url": url,
        "headers": transport.headers,
        "timeout": httpx.Timeout(None, connect=CONNECT_TIMEOUT),
        "limits": LIMITS,
        # Every box answers from the service's address, so one box's cookies would be sent to them all.
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        # The system's authorities, as for WebSockets. Loading them is slow, and plain HTTP needs none.
        "verify": url.lower().startswith("https") and ssl.create_default_context(),
        "trust_env": transport.may_use_proxy,
    }


@contextlib.contextmanager
def _translating_errors(transport: Transport) -> Iterator[None]:
    try:
        with requiring_utf8():
            yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise transport.not_running(error) from None
    except httpx.LocalProtocolError as error:
        raise errors.Invalid(f"That is not a valid request: {error}") from None
    except httpx.RequestError as error:
        is_late = isinstance(error, httpx.TimeoutException)
        cause = "it timed out" if is_late else str(error) or "the connection was lost"
        raise errors.Unreachable(f"The answer from {transport.endpoint.url} broke off: {cause}") from None


def _on_event(event: str, details: dict[str, Any]) -> None:
    # httpx takes socket options only on a transport of one's own, and then ignores proxy variables.
    if event.endswith(".connect_tcp.complete"):
        probe_when_silent(details["return_value"].get_extra_info("socket"))


async def _on_async_event(event: str, details: dict[str, Any]) -> None:
    _on_event(event, details)


async def _each(pieces: Iterable[bytes]) -> AsyncGenerator[bytes]:
    for piece in pieces:
        yield piece
