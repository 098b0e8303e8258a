"""An SSH channel as awaitable reads and writes, with back-pressure both ways."""

import asyncio
from collections import deque
from typing import Any

import asyncssh

MAX_UNREAD = 256 * 1024


class Pipe(asyncssh.SSHTCPSession[bytes]):
    def __init__(self) -> None:
        self.channel: Any = None
        self.opened = asyncio.Event()
        self.closed = asyncio.Event()
        self._unread: deque[bytes] = deque()
        self._unread_size = 0
        self._at_end = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    async def read(self) -> bytes:
        """Empty at the end. What arrived before the channel closed can still be read."""
        while not self._unread and not self._at_end:
            self._readable.clear()
            await self._readable.wait()
        data = b"".join(self._unread)
        self._unread.clear()
        self._unread_size = 0
        if not self.closed.is_set():
            self.channel.resume_reading()
        return data

    async def write(self, data: bytes, *, is_stderr: bool = False) -> None:
        """Raises BrokenPipeError once the channel has closed."""
        if data:
            self.channel.write(data, asyncssh.EXTENDED_DATA_STDERR if is_stderr else None)
            await self._writable.wait()

    def connection_made(self, chan: Any) -> None:
        self.channel = chan

    def session_started(self) -> None:
        self.opened.set()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        if data:
            self._unread.append(data)
            self._unread_size += len(data)
            self._readable.set()
        if self._unread_size > MAX_UNREAD:
            self.channel.pause_reading()

    def eof_received(self) -> bool:
        self._at_end = True
        self._readable.set()
        return True  # The other direction stays open.

    def connection_lost(self, exc: Exception | None) -> None:
        self.eof_received()
        self._writable.set()
        self.closed.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
