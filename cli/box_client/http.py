"""Plain HTTP requests, blocking or awaited. Apart, since a command that only streams need not load httpx."""

import contextlib
import ssl
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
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


class AsyncHttp:
    def __init__(self, transport: Transport, carrier: httpx.AsyncBaseTransport | None) -> None:
        self._transport = transport
        self.client = httpx.AsyncClient(**_options(transport), transport=carrier)

    async def exchange(self, request: Request) -> AsyncGenerator[bytes]:
        async def on_event(event: str, details: dict[str, Any]) -> None:
            _on_event(event, details)

        with _translating_errors(self._transport):
            body = request.body()
            if isinstance(body, Iterable) and not isinstance(body, bytes):
                body = _each(body)
            async with self.client.stream(
                request.method,
                request.route,
                params=request.parameters(),
                content=body,
                extensions={"trace": on_event},
            ) as response:
                if not response.is_success:
                    raise self._transport.refusal(await response.aread())
                async for data in response.aiter_bytes():
                    yield data


def _options(transport: Transport) -> dict[str, Any]:
    url = transport.endpoint.url
    return {
        "base_url": url,
        "headers": transport.headers,
        "timeout": httpx.Timeout(None, connect=CONNECT_TIMEOUT),
        "limits": LIMITS,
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
    except httpx.TransportError as error:
        cause = str(error) or "the connection was lost"
        raise errors.Unreachable(f"The answer from {transport.endpoint.url} broke off: {cause}") from None


def _on_event(event: str, details: dict[str, Any]) -> None:
    # httpx takes socket options only on a transport of one's own, and then ignores proxy variables.
    if event.endswith(".connect_tcp.complete"):
        probe_when_silent(details["return_value"].get_extra_info("socket"))


async def _each(pieces: Iterable[bytes]) -> AsyncGenerator[bytes]:
    for piece in pieces:
        yield piece
