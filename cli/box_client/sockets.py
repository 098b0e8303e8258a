"""A WebSocket to the service, blocking or awaited."""

import abc
import contextlib
import json
import logging
import selectors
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


class Socket(abc.ABC):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._is_closed = False

    async def open(self, route: str, greeting: str, request: str | None = None) -> Event:
        """Sends the request, and returns the service's event of the type `greeting`."""
        try:
            await self._connect(
                f"ws{self._transport.endpoint.url.removeprefix('http')}{route}",
                additional_headers=self._transport.headers,
                compression=None,
                proxy=True if self._transport.may_use_proxy else None,
                ping_interval=None,  # A reader may stall for as long as it likes.
                open_timeout=OPEN_TIMEOUT,
                close_timeout=1,
                max_size=MAX_MESSAGE,
            )
        except InvalidStatus as refusal:
            raise self._transport.refusal(refusal.response.body) from None
        except (OSError, WebSocketException) as error:
            raise self._transport.not_running(error) from None
        try:
            if request is not None:
                await self.send(request)
            while (message := await self.receive()) is not None:
                if isinstance(message, dict) and message["type"] == greeting:
                    return message
            raise errors.Unreachable("The connection to the service was lost before it answered.")
        except BaseException:
            self.close()
            raise

    async def receive(self) -> bytes | Event | None:
        """None once it has closed. An error event is raised."""
        try:
            message = await self._receive()
        except ConnectionClosed:
            return None
        if isinstance(message, bytes):
            return message
        event: Event = json.loads(message)
        if event["type"] == "error":
            raise errors.from_code(event["error"], event["message"])
        return event

    async def send(self, message: str | bytes) -> bool:
        """Returns False once it has closed."""
        if self._is_closed:
            return False
        try:
            await self._send(message)
        except ConnectionClosed:
            return False
        return True

    async def tell(self, **event: object) -> bool:
        return await self.send(json.dumps(event))

    async def write(self, data: str | Bytes, prefix: bytes = b"") -> bool:
        data = as_bytes(data)
        for start in range(0, len(data), MAX_PIECE):
            if not await self.send(prefix + data[start : start + MAX_PIECE]):
                return False
        return True

    def close(self) -> None:
        """Does not wait for the peer."""
        self._is_closed = True
        self._drop()

    @abc.abstractmethod
    def _drop(self) -> None: ...

    @abc.abstractmethod
    async def _connect(self, url: str, **options: Any) -> None: ...

    @abc.abstractmethod
    async def _receive(self) -> str | bytes: ...

    @abc.abstractmethod
    async def _send(self, message: str | bytes) -> None: ...


class BlockingSocket(Socket):
    def _drop(self) -> None:
        self._connection.close_socket()

    async def _connect(self, url: str, **options: Any) -> None:
        from websockets.sync.client import connect

        self._connection = connect(url, logger=_SILENT, **options).__enter__()
        probe_when_silent(self._connection.socket)

    async def _receive(self) -> str | bytes:
        return self._connection.recv()

    async def _send(self, message: str | bytes) -> None:
        # The library receives nothing while a send blocks, which would deadlock with a peer that echoes.
        while not self._has_room():
            pass
        self._connection.send(message)

    def _has_room(self) -> bool:
        with contextlib.suppress(ValueError, OSError), selectors.DefaultSelector() as selector:
            selector.register(self._connection.socket, selectors.EVENT_WRITE)
            return bool(selector.select(timeout=1))
        return True  # It has closed, which sending reports.


class AsyncSocket(Socket):
    def _drop(self) -> None:
        self._connection.transport.abort()

    async def _connect(self, url: str, **options: Any) -> None:
        from websockets.asyncio.client import connect

        # With no buffer of its own, closing loses nothing that was sent.
        self._connection = await connect(url, write_limit=0, **options)
        probe_when_silent(self._connection.transport.get_extra_info("socket"))

    async def _receive(self) -> str | bytes:
        return await self._connection.recv()

    async def _send(self, message: str | bytes) -> None:
        await self._connection.send(message)
