"""Bytes both ways over a socket, or over TLS on one."""

import asyncio
import contextlib
import socket
import ssl
import struct
import time
from asyncio import FIRST_COMPLETED
from collections.abc import Callable, Coroutine
from typing import Protocol

BUFFER_SIZE = 128 * 1024


class Stream(Protocol):
    async def read(self) -> bytes:
        """Empty at the end."""

    async def write(self, data: bytes) -> None: ...

    async def finish(self) -> None:
        """Says that nothing more will be written. Never fails."""


class SocketStream:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.bytes_read = self.bytes_written = 0
        self.moved_bytes_at = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._unread = b""

    async def read(self) -> bytes:
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        await asyncio.sleep(0)  # A socket that always has more must not hold up the others.
        data = await self._loop.sock_recv(self.socket, BUFFER_SIZE)
        self.bytes_read += len(data)
        self.moved_bytes_at = time.monotonic()
        return data

    async def has_more(
        self, *, before: float | None = None, unless: asyncio.Future[None] | None = None
    ) -> bool:
        """Waits for something to read, and can give up. Cancelling a `read` instead could lose bytes."""
        readable = self._loop.create_future()
        if not self._unread:
            self._loop.add_reader(
                self.socket.fileno(), lambda: None if readable.done() else readable.set_result(None)
            )
            try:
                timeout = None if before is None else max(before - time.monotonic(), 0)
                await asyncio.wait(
                    {readable, unless or readable}, timeout=timeout, return_when=FIRST_COMPLETED
                )
            finally:
                self._loop.remove_reader(self.socket.fileno())
        return (bool(self._unread) or readable.done()) and not (unless and unless.done())

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def write(self, data: bytes) -> None:
        self.moved_bytes_at = time.monotonic()
        await self._loop.sock_sendall(self.socket, data)
        self.bytes_written += len(data)

    async def finish(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def reset_on_close(self, reset: bool) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


class GatedStream(SocketStream):
    """Sends nothing once its gate has shut."""

    def __init__(self, connection: socket.socket, is_open: Callable[[], bool]) -> None:
        super().__init__(connection)
        self._is_open = is_open

    def require_open(self) -> None:
        if not self._is_open():
            self.reset_on_close(True)
            raise ConnectionAbortedError("the box may not run on this host")

    async def write(self, data: bytes) -> None:
        self.require_open()
        await super().write(data)


class TlsStream:
    """One task may read while another writes. Unlike asyncio's, it can start from bytes already read."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """A client of `server_name`, or without one a server."""
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)

    async def shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return await self._flush()
            except ssl.SSLWantReadError:
                await self._flush()
                await self._fill()

    async def read(self) -> bytes:
        while True:
            try:
                return self._tls.read(BUFFER_SIZE)
            except ssl.SSLWantReadError:
                await self._fill()
            except (ssl.SSLZeroReturnError, ssl.SSLEOFError):  # Many peers close without a word.
                return b""

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._tls.unwrap()
        with contextlib.suppress(OSError):
            await self._flush()
        await self._inner.finish()

    async def _fill(self) -> None:
        if data := await self._inner.read():
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    async def _flush(self) -> None:
        if data := self._outgoing.read():
            await self._inner.write(data)


async def pump(source: Stream, sink: Stream) -> None:
    while data := await source.read():
        try:
            await sink.write(data)
        except (BrokenPipeError, ConnectionResetError):
            return  # The other direction still has the sink's last words to deliver.
    await sink.finish()


async def together(*work: Coroutine[None, None, None]) -> None:
    """Until all have ended, or one fails."""
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
