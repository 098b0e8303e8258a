"""Carries requests to the service, and turns every failure into a BoxError."""

import contextlib
import functools
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec

from box_client import errors, local
from box_client.base_types import ErrorBody

if TYPE_CHECKING:
    import httpx

    from box_client.http import AsyncHttp, BlockingHttp

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview
Content = bytes | Iterable[bytes] | AsyncIterable[bytes]

CONNECT_TIMEOUT = 10
PIECE = 256 * 1024
# An answer may take any time: a first create builds images, and a command runs for as long as it likes.
# So the kernel probes a silent connection, and gives up on a dead one after a minute.
PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Request(NamedTuple):
    method: str
    route: str
    query: dict[str, Any]
    content: Content | None = None

    def parameters(self) -> dict[str, Any]:
        return {key: _as_text(value) for key, value in self.query.items() if value is not None}

    def body(self) -> Content | None:
        content = self.content
        if isinstance(content, str | Bytes):
            return as_bytes(content)
        if not isinstance(content, Iterable):
            return content
        if hasattr(content, "read"):  # Iterating a file goes by lines.
            return iter(lambda: as_bytes(content.read(PIECE)), b"")
        return map(as_bytes, content)


class Transport:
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

    def decode(self, body: bytes | bytearray, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            raise errors.Unreachable(
                f"What answers at {self.endpoint.url} is not Box. Check BOX_URL."
            ) from None

    def refusal(self, body: bytes | bytearray) -> errors.BoxError:
        refusal = self.decode(body, ErrorBody)
        return errors.from_code(refusal.error, refusal.message)

    def not_running(self, cause: Exception) -> errors.Unreachable:
        return errors.Unreachable(
            f"The service is not running at {self.endpoint.url} ({cause}). {local.NOT_RUNNING}"
        )


class BlockingTransport(Transport):
    def __init__(self, endpoint: local.Endpoint) -> None:
        super().__init__(endpoint)
        # By process id: a forked child that used its parent's connections would get its parent's answers.
        self._pools: dict[int, BlockingHttp] = {}

    def exchange(self, request: Request) -> Generator[bytes]:
        """The answer's body, as it arrives."""
        return self._http.exchange(request)

    def visit(self, arguments: dict[str, Any]) -> "httpx.Response":
        return self._http.visit(arguments)

    def close(self) -> None:
        self._http.client.close()

    @property
    def _http(self) -> "BlockingHttp":
        from box_client.http import BlockingHttp

        return self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), BlockingHttp(self))


class AsyncTransport(Transport):
    def __init__(self, endpoint: local.Endpoint, carrier: "httpx.AsyncBaseTransport | None" = None) -> None:
        super().__init__(endpoint)
        self._carrier = carrier

    def exchange(self, request: Request) -> AsyncGenerator[bytes]:
        return self._http.exchange(request)

    async def visit(self, arguments: dict[str, Any]) -> "httpx.Response":
        return await self._http.visit(arguments)

    async def close(self) -> None:
        await self._http.client.aclose()

    @functools.cached_property
    def _http(self) -> "AsyncHttp":
        from box_client.http import AsyncHttp

        return AsyncHttp(self, self._carrier)


@contextlib.contextmanager
def requiring_utf8() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise errors.Invalid("Names, commands and paths must be valid UTF-8.") from None


@requiring_utf8()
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


def probe_when_silent(connection: Any) -> None:
    with contextlib.suppress(OSError):  # It has closed already, which the next use reports.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in PROBES.items():
            if hasattr(socket, name):  # Systems differ in their names.
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
