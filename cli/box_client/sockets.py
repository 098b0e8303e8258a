"""A WebSocket to the service, blocking or awaited."""

import abc
import contextlib
import json
import logging
import selectors
from collections.abc import Iterator
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from box_client import errors
from box_client.transport import Bytes, Transport, as_bytes, probe_when_silent

# Small enough to fit in a socket that has room at all.
MAX_PIECE = 32 * 1024
MAX_MESSAGE = 16 << 20
# Longer than for connecting alone: it includes the answer of a service that may be busy.
OPEN_TIMEOUT = 30

# The library prints a traceback if a message arrives while its socket is being dropped.
_SILENT = logging.Logger("box_client.sockets", logging.CRITICAL)

Event = dict[str, Any]
# None once the socket has closed.
Message = bytes | Event | None


class Socket(abc.ABC):
    """All that does not wait. Each of the two kinds adds the same `open`, `receive`, `send` and `write`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._is_closed = False

    def close(self) -> None:
        """Does not wait for the peer."""
        self._is_closed = True
        self._drop()

    @abc.abstractmethod
    def _drop(self) -> None: ...

    def _options(self, route: str) -> dict[str, Any]:
        return {
            "uri": f"ws{self._transport.endpoint.url.removeprefix('http')}{route}",
            "additional_headers": self._transport.headers,
            "compression": None,
            "proxy": True if self._transport.may_use_proxy else None,
            "ping_interval": None,  # A reader may stall for as long as it likes.
            "open_timeout": OPEN_TIMEOUT,
            "close_timeout": 1,
            "max_size": MAX_MESSAGE,
        }

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as refusal:
            raise self._transport.refusal(refusal.response.body) from None
        except (OSError, WebSocketException) as error:
            raise self._transport.not_running(error) from None

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


class BlockingSocket(Socket):
    def open(self, route: str, greeting: str, request: str | None) -> Event:
        """Sends the request, and returns the service's event of the type `greeting`."""
        from websockets.sync.client import connect

        with self._translating_errors():
            self._connection = connect(**self._options(route), logger=_SILENT).__enter__()
        with self._closing_on_failure():
            probe_when_silent(self._connection.socket)
            if request is not None:
                self.send(request)
            while not (event := _as_greeting(self.receive(), greeting)):
                pass
            return event

    def receive(self) -> Message:
        """An error event is raised."""
        with contextlib.suppress(ConnectionClosed):
            return _decode(self._connection.recv())
        return None

    def send(self, message: str | bytes) -> bool:
        """Returns False once it has closed."""
        if not self._is_closed:
            # The library receives nothing while a send blocks, which would deadlock with a peer that echoes.
            while not self._has_room():
                pass
            with contextlib.suppress(ConnectionClosed):
                self._connection.send(message)
                return True
        return False

    def tell(self, **event: object) -> None:
        self.send(json.dumps(event))

    def write(self, data: str | Bytes, prefix: bytes = b"") -> bool:
        return all(self.send(piece) for piece in _pieces(data, prefix))

    def _has_room(self) -> bool:
        with contextlib.suppress(ValueError, OSError), selectors.DefaultSelector() as selector:
            selector.register(self._connection.socket, selectors.EVENT_WRITE)
            return bool(selector.select(timeout=1))
        return True  # It has closed, which sending reports.

    def _drop(self) -> None:
        self._connection.close_socket()


class AsyncSocket(Socket):
    async def open(self, route: str, greeting: str, request: str | None) -> Event:
        from websockets.asyncio.client import connect

        with self._translating_errors():
            # With no buffer of its own, closing loses nothing that was sent.
            self._connection = await connect(**self._options(route), write_limit=0)
        with self._closing_on_failure():
            probe_when_silent(self._connection.transport.get_extra_info("socket"))
            if request is not None:
                await self.send(request)
            while not (event := _as_greeting(await self.receive(), greeting)):
                pass
            return event

    async def receive(self) -> Message:
        with contextlib.suppress(ConnectionClosed):
            return _decode(await self._connection.recv())
        return None

    async def send(self, message: str | bytes) -> bool:
        if not self._is_closed:
            with contextlib.suppress(ConnectionClosed):
                await self._connection.send(message)
                return True
        return False

    async def tell(self, **event: object) -> None:
        await self.send(json.dumps(event))

    async def write(self, data: str | Bytes, prefix: bytes = b"") -> bool:
        for piece in _pieces(data, prefix):
            if not await self.send(piece):
                return False
        return True

    def _drop(self) -> None:
        self._connection.transport.abort()


def _decode(message: str | bytes) -> bytes | Event:
    if isinstance(message, bytes):
        return message
    event: Event = json.loads(message)
    if event["type"] == "error":
        raise errors.from_code(event["error"], event["message"])
    return event


def _as_greeting(message: Message, greeting: str) -> Event | None:
    if message is None:
        raise errors.Unreachable("The connection to the service was lost before it answered.")
    return message if isinstance(message, dict) and message["type"] == greeting else None


def _pieces(data: str | Bytes, prefix: bytes) -> Iterator[bytes]:
    whole = as_bytes(data)
    return (prefix + whole[start : start + MAX_PIECE] for start in range(0, len(whole), MAX_PIECE))
