"""Carries requests to the service, and turns every failure into a BoxError."""

import abc
import contextlib
import functools
import os
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec

from box_client import errors, local, types

if TYPE_CHECKING:
    import httpx

    from box_client.http import AsyncHttp, BlockingHttp
    from box_client.sockets import Socket

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview
Content = bytes | Iterable[bytes] | AsyncIterable[bytes]

CONNECT_TIMEOUT = 10
PIECE = 256 * 1024
# An answer may take any time: a first create builds images, and a command runs for as long as it likes.
# So the kernel probes a silent connection, and gives up on a dead one after a minute.
PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Answer(NamedTuple):
    is_success: bool
    body: AsyncIterable[bytes]


class Transport(abc.ABC):
    def __init__(self, endpoint: local.Endpoint) -> None:
        try:
            parts = urlsplit(endpoint.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise errors.Invalid(f"{endpoint.url!r} is not a URL. Give one like http://HOST:7070.") from None
        if not (endpoint.token.isascii() and endpoint.token.isprintable() and endpoint.token):
            raise errors.Unauthorized("That is not a token. `box token create NAME` makes one.")
        self.endpoint = endpoint
        self.host = parts.hostname
        self.may_use_proxy = self.host not in ("localhost", "127.0.0.1", "::1")
        self.headers = {"Authorization": f"Bearer {endpoint.token}"}

    async def json(self, method: str, route: str, kind: type[T], body: object = None, /, **query: Any) -> T:
        with self.translating_errors():
            return msgspec.json.decode(await self.send(method, route, body, **query), type=kind)

    async def send(self, method: str, route: str, body: object = None, /, **query: Any) -> bytes:
        with self.translating_errors():
            content = None if body is None else encode_request(body)
        return b"".join([data async for data in self.exchange(method, route, content, **query)])

    async def upload(self, route: str, content: Content, /, **query: Any) -> bytes:
        return b"".join([data async for data in self.exchange("PUT", route, content, **query)])

    async def exchange(
        self, method: str, route: str, content: Content | None = None, /, **query: Any
    ) -> AsyncGenerator[bytes]:
        """The answer's body, as it arrives."""
        with self.translating_errors():
            given = {key: _as_text(value) for key, value in query.items() if value is not None}
            async with self._http.request(method, route, _as_body(content), given) as (is_success, body):
                if not is_success:
                    raise self.refusal(b"".join([data async for data in body]))
                async for data in body:
                    yield data

    def refusal(self, body: bytes | bytearray) -> errors.BoxError:
        with self.translating_errors():
            refusal = msgspec.json.decode(body, type=types.ErrorBody)
        return errors.from_code(refusal.error, refusal.message)

    def not_running(self, cause: Exception) -> errors.Unreachable:
        return errors.Unreachable(
            f"The service is not running at {self.endpoint.url} ({cause}). {local.NOT_RUNNING}"
        )

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        url = self.endpoint.url
        try:
            yield
        except msgspec.DecodeError:
            raise errors.Unreachable(f"What answers at {url} is not Box. Check BOX_URL.") from None
        except UnicodeError:
            raise errors.Invalid("Names, commands and paths must be valid UTF-8.") from None

    @property
    @abc.abstractmethod
    def _http(self) -> "BlockingHttp | AsyncHttp": ...

    @abc.abstractmethod
    def socket(self) -> "Socket":
        """A WebSocket that is not open yet. Most programs never need that library loaded."""

    @abc.abstractmethod
    async def pause(self, seconds: float) -> None: ...

    @abc.abstractmethod
    async def close(self) -> None: ...


class BlockingTransport(Transport):
    @functools.cached_property
    def _http(self) -> "BlockingHttp":
        from box_client.http import BlockingHttp

        return BlockingHttp(self)

    def socket(self) -> "Socket":
        from box_client.sockets import BlockingSocket

        return BlockingSocket(self)

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self._http.client.close()


class AsyncTransport(Transport):
    def __init__(self, endpoint: local.Endpoint, carrier: "httpx.AsyncBaseTransport | None" = None) -> None:
        super().__init__(endpoint)
        self._carrier = carrier

    @functools.cached_property
    def _http(self) -> "AsyncHttp":
        from box_client.http import AsyncHttp

        return AsyncHttp(self, self._carrier)

    def socket(self) -> "Socket":
        from box_client.sockets import AsyncSocket

        return AsyncSocket(self)

    async def pause(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.client.aclose()


def encode_request(request: object) -> bytes:
    """Bytes and paths stand for text. Left to itself, the encoder would turn bytes into base64."""
    kept = (bytes, bytearray, memoryview)
    return msgspec.json.encode(_as_text(msgspec.to_builtins(request, builtin_types=kept, enc_hook=os.fspath)))


def as_bytes(data: str | Bytes) -> bytes:
    return data.encode() if isinstance(data, str) else b"".join([data])  # bytes() takes numbers too.


def _as_text(value: object) -> object:
    if isinstance(value, dict):
        return {_as_text(key): _as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(each) for each in value]
    return str(value, "utf-8") if isinstance(value, Bytes) else value


def _as_body(content: str | Bytes | Content | None) -> Content | None:
    if isinstance(content, str | Bytes):
        return as_bytes(content)
    if not isinstance(content, Iterable):
        return content
    if hasattr(content, "read"):  # Iterating a file goes by lines.
        return iter(lambda: as_bytes(content.read(PIECE)), b"")
    return map(as_bytes, content)


def probe_when_silent(connection: Any) -> None:
    with contextlib.suppress(OSError):  # It has closed already, which the next use reports.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in PROBES.items():
            if hasattr(socket, name):  # Systems differ in their names.
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
